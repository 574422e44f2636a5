"""What `train` prints for a person, and for a pipe."""

import json
import sys

from qg_jax.cli.summary import Trained, summary
from tests.runs import ROOT, metrics_of

KEPT = metrics_of(ROOT / "docs" / "runs" / "sta_rl")


def shown(folder, *questions, protocol="per_example", run=(), **scores):
    (folder / "metrics.json").write_text(json.dumps({"run": KEPT["run"] | dict(run)}))
    rows = [{"context": context, "question": question} for context, question in questions]
    return summary(Trained({"test": KEPT["test"], "questions": rows, **scores}, folder, protocol))


def test_a_terminal_gets_the_summary_and_a_pipe_gets_json(cli, tiny, finished, monkeypatch):
    printed = json.loads(cli(*tiny, f"--workdir={finished}")[1])
    assert list(printed) == ["dev", "test", "questions"]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    status, out, _ = cli(*tiny, f"--workdir={finished}")
    assert status == 0 and f"BLEU-4 {printed['test']['per_example']['bleu4']:.2f}" in out
    assert "After SCST" in out and "Before training" not in out and str(finished / "model") in out
    assert printed["questions"][0]["context"] in " ".join(out.split())


def test_it_has_the_runs_scores_speeds_and_caveats(tmp_path):
    stage = {"step": 1500, "examples": 9000, "seconds": 50.0, "compile_seconds": 20.0}
    run = {
        "stages": {"xent": stage, "scst": stage | {"seconds": 20.0}},
        "dev_bleu4_by_stage": {"xent": 17.0, "scst": 18.0},
        "best": {"stage": "scst", "step": 1200},
        "data_caveats": ["A file is rebuilt."],
    }
    before = {"grouped": {"bleu4": 3.0}}
    text = " ".join(shown(tmp_path, protocol="grouped", run=run, dev_before=before).split())
    assert "Before training 3.00 After cross-entropy 17.00 1,500 300.0 20 s" in text
    assert "After SCST 18.00 1,500 20 s" in text and "step 1,200 of SCST" in text
    assert f"BLEU-4 {KEPT['test']['grouped']['bleu4']:.2f}" in text
    assert "Note: A file is rebuilt." in text


def test_questions_read_as_prose(tmp_path):
    text = shown(
        tmp_path,
        ("Shah Jahan built the Taj Mahal.", "what was shah jahan 's -lrb- tomb -rrb- ?"),
        ("The Pacific is deep. Leaves float on it.", "do leaves float on the pacific ?"),
        ("Nothing.", ""),
    )
    asked = [line.partition("> ")[2] for line in text.splitlines() if "> " in line]
    wanted = "What was Shah Jahan's (tomb)?", "Do leaves float on the Pacific?", "(no question)"
    assert asked == list(wanted)


def test_no_control_character_reaches_the_terminal(tmp_path):
    odd = "a\x1b[2J\x07\x9b\u202e\ud800b\r\nc"
    (folder := tmp_path / "run\x1b").mkdir()
    text = shown(folder, (odd + 500 * " long", odd), run={"data_caveats": [odd]})
    assert all(map(str.isprintable, text.split("\n"))) and text.lower().count("a[2jb c") == 3
    assert text.count("long") < 100
