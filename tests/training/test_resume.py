"""However real processes are stopped, the same command ends with the same weights."""

import signal

from qg_jax.stored.checkpoints import Checkpoints
from tests.runs import metrics_of, outcome, python, steps_in


def assert_same_end(workdir, original):
    ours, wanted = metrics_of(workdir), metrics_of(original)
    for name in ("final_weights_sha256", "best"):
        assert ours["run"][name] == wanted["run"][name]
    assert ours["test"] == wanted["test"]


def test_every_kind_of_stop_resumes_bit_for_bit(tiny, original, tmp_path):
    command = *tiny, f"--workdir={tmp_path}"

    def interrupted(*how):
        status, out, error = outcome(python("-m", "tests.interrupted", *how, *command))
        assert out == "" and "Traceback" not in error
        return status

    def limited():
        return outcome(python("-m", "qg_jax.main", *command, "--stop_after_minutes=1e-6"))[0]

    assert interrupted("SIGTERM", "step", "xent", 20) == 143  # Just before an evaluation.
    assert interrupted("SIGINT", "step", "xent", 35) == 130
    assert interrupted("SIGKILL", "save", "xent", 40) == -signal.SIGKILL
    assert interrupted("SIGKILL", "prune", "xent", 60) == -signal.SIGKILL
    assert interrupted("SIGTERM", "step", "scst", 2) == 143
    assert limited() == 0
    assert interrupted("SIGKILL", "save", "scst", 6) == -signal.SIGKILL
    status, _, error = outcome(python("-m", "qg_jax.main", *command))
    assert status == 0, error
    resumes = [tuple(entry.values()) for entry in metrics_of(tmp_path)["run"]["resumed_from"]]
    assert resumes == [
        ("xent", 20),
        ("xent", 35),
        ("xent", 35),
        ("scst", 2),
        ("scst", 3),
        ("scst", 4),
    ]
    assert_same_end(tmp_path, original)


def test_timed_checkpoints_change_nothing_and_a_damaged_one_is_passed_over(
    cli, tiny, original, tmp_path, monkeypatch
):
    saved, save = [], Checkpoints.save

    def saving(self, state, progress):
        saved.append(progress.step)
        if saved == [1, 2, 3, 4]:
            self.wait()
            raise KeyboardInterrupt
        if progress.step < 5 or progress.step == progress.evaluated_step:
            save(self, state, progress)

    monkeypatch.setattr(Checkpoints, "save", saving)
    command = *tiny, f"--workdir={tmp_path}", "--config.checkpoint_minutes=1e-9"
    assert cli(*command)[0] == 130
    assert steps_in(tmp_path / "checkpoints" / "xent") == [2, 3]
    (tmp_path / "checkpoints" / "xent" / "3" / "progress" / "metadata").write_text("")
    status, _, error = cli(*command)
    assert status == 0 and "xent/3 is damaged" in error and "Resuming xent from step 2" in error
    assert_same_end(tmp_path, original)
