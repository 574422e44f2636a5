"""The JSON Lines log of a stage's curves, and workdirs from before it."""

import errno
import json
import os
import shutil
from contextlib import closing

from qg_jax.stored.workdir import Workdir
from qg_jax.training.curves import Curves, read_curves


def log(workdir, steps, loss):
    with closing(Curves(workdir, "xent", "xent", steps[0])) as curves:
        for step in steps:
            curves.scalars(step, {"loss": loss})


def test_a_resumed_log_has_each_step_once_and_no_cut_line(tmp_path):
    log(workdir := Workdir(tmp_path), range(1, 6), 9.0)
    workdir.curves("xent").write_bytes(workdir.curves("xent").read_bytes()[:-4])
    log(workdir, range(3, 5), 2.0)
    lines = [*map(json.loads, workdir.curves("xent").read_text().splitlines())]
    assert lines == [{"step": n, "loss": loss} for n, loss in enumerate([9, 9, 2, 2], 1)]


def test_a_workdir_with_only_tensorboards_files_is_read_and_resumed(finished):
    workdir = Workdir(finished)
    wanted = read_curves(workdir, "xent")
    shutil.rmtree(finished / "curves")
    (events,) = (finished / "tensorboard" / "xent").iterdir()
    events.write_bytes(events.read_bytes()[:-9])
    found = read_curves(workdir, "xent")
    assert found.keys() == wanted.keys() and list(found["dev_bleu4"]) == [20, 40, 60]
    assert found["loss"] == wanted["loss"]
    log(workdir, range(61, 63), 0.5)
    assert read_curves(workdir, "xent")["loss"] == wanted["loss"] | {61: 0.5, 62: 0.5}


def test_a_stage_that_starts_anew_keeps_its_earlier_curves(tmp_path):
    log(workdir := Workdir(tmp_path), range(1, 6), 9.0)
    before = workdir.curves("xent").read_text()
    log(workdir, range(1, 3), 2.0)
    assert read_curves(workdir, "xent") == {"loss": {1: 2, 2: 2}}
    assert (tmp_path / "earlier" / "1" / "xent.jsonl").read_text() == before


def test_curves_that_cannot_be_written_do_not_stop_training(tmp_path, monkeypatch, caplog):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    curves = Curves(Workdir(tmp_path), "xent", "xent", 1)
    monkeypatch.setattr(curves._events, "scalars", full_disk)
    for step in range(50):
        curves.scalars(step, {"loss": 1.0})
    assert caplog.text.count("No space left on device") == 1
