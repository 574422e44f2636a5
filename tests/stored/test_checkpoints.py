import errno
import os
import shutil
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from qg_jax.errors import TrainingError, UserError
from qg_jax.stored.checkpoints import Checkpoints, Progress, TrainState
from tests.runs import contents, steps_in


def state(seed):
    return TrainState({"w": np.random.default_rng(seed).random(4000, np.float32)}, ())


def save(checkpoints, step, best):
    checkpoints.save(state(step), Progress(0.1, step=step, best_step=best))
    checkpoints.wait()


@pytest.fixture
def folder(tmp_path):
    """Step 1 is the best, and 3 the latest."""
    checkpoints = Checkpoints(tmp_path / "stage")
    for step in (1, 2, 3):
        save(checkpoints, step, best=1)
    return checkpoints.folder


def largest(path):
    return max((p for p in path.rglob("*") if p.is_file()), key=os.path.getsize)


def flip_a_bit(path):
    data = bytearray(largest(path).read_bytes())
    data[len(data) // 2] ^= 1
    largest(path).write_bytes(data)


def edit_the_rate(path):
    header = path / "progress" / "metadata"
    header.write_text(header.read_text().replace("0.1", "0.7"))


def full_disk(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_the_two_latest_stay_with_the_best_of_each(folder):
    checkpoints = Checkpoints(folder)
    checkpoints.latest(state(0))
    kept = []
    for step, best in ((3, 1), (4, 1), (5, 5), (5, 5), (6, 5), (7, 5)):
        save(checkpoints, step, best)
        kept.append(steps_in(folder))
    assert kept == [[1, 2, 3], [1, 3, 4], [1, 4, 5], [1, 4, 5], [5, 6], [5, 6, 7]]


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        edit_the_rate,
        lambda path: largest(path).write_bytes(b""),
        lambda path: shutil.rmtree(path / "state"),
        lambda path: (path / "progress" / "metadata").write_text("[]"),
    ],
)
def test_a_damaged_latest_checkpoint_is_set_aside(folder, damage, caplog):
    damage(folder / "3")
    found, progress = Checkpoints(folder).latest(state(0))
    assert progress.step == 2 and (found.params["w"] == state(2).params["w"]).all()
    assert f"{folder / '3'} is damaged" in caplog.text
    assert sorted(path.name for path in folder.iterdir()) == ["1", "2", "3.damaged-1"]


def test_a_save_returns_before_its_writing_ends_and_keeps_a_copy(folder, monkeypatch):
    released, checkpoints, saved = threading.Event(), Checkpoints(folder), state(4)
    checkpoints.latest(state(0))
    monkeypatch.setattr("qg_jax.stored.checkpoints.flush_tree", lambda _: released.wait(60))
    checkpoints.save(saved, Progress(0.1, step=4, best_step=1))
    saved.params["w"][:] = 0
    assert 2 in steps_in(folder), "nothing may be deleted before the new one is on the disk"
    released.set()
    checkpoints.wait()
    assert steps_in(folder) == [1, 3, 4]
    assert (checkpoints.load(4, state(0))[0].params["w"] == state(4).params["w"]).all()


def test_a_leader_that_is_not_jaxs_first_process_saves_its_arrays(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("jax.process_index", lambda *_: 2)
        for step in (1, 2, 3):
            save(Checkpoints(tmp_path), step, best=step)
        assert Checkpoints(tmp_path).latest(state(0))[1].step == 3
    assert (Checkpoints(tmp_path).load(3, state(0))[0].params["w"] == state(3).params["w"]).all()


def test_the_best_so_far_is_found_past_damage_and_nothing_moves(folder):
    flip_a_bit(folder / "3")
    before, best = contents(folder), Checkpoints(folder).best()
    assert best.step == 1 and (best.params["w"] == state(1).params["w"]).all()
    assert contents(folder) == before


def test_saving_goes_on_beside_damaged_checkpoints(folder):
    flip_a_bit(folder / "3")
    (folder / "2" / "_CHECKPOINT_METADATA").write_text("{")
    checkpoints = Checkpoints(folder)
    checkpoints.latest(state(0))
    for step in (3, 4):
        save(checkpoints, step, best=1)
    assert sorted(path.name for path in folder.iterdir()) == ["1", "3", "3.damaged-1", "4"]


def test_a_damaged_best_checkpoint_is_reported_and_nothing_moves(folder):
    flip_a_bit(folder / "1")
    before = contents(folder)
    with pytest.raises(UserError, match="stage/1 is damaged"):
        Checkpoints(folder).latest(state(0))
    assert contents(folder) == before


@pytest.mark.parametrize("step", [3, 4])
@pytest.mark.parametrize(
    ("name", "stand_in", "message"),
    [
        ("shutil.disk_usage", lambda _: SimpleNamespace(total=10**9, free=9), "the disk is full"),
        ("os.fsync", full_disk, "No space left"),
    ],
)
def test_a_full_disk_loses_no_checkpoint(folder, monkeypatch, step, name, stand_in, message):
    before = contents(folder)
    monkeypatch.setattr(name, stand_in)
    with pytest.raises(TrainingError, match=f"{message}.*Earlier ones are kept"):
        save(Checkpoints(folder), step, best=step)
    assert contents(folder) == before


def test_a_checkpoint_does_not_load_into_another_architecture(folder):
    w = np.ones(4000)
    for params in ({"w": w[:4]}, {"v": w}, {"w": w, "v": w}):
        with pytest.raises(UserError, match="another architecture"):
            Checkpoints(folder).latest(TrainState(params, ()))
    assert steps_in(folder) == [1, 2, 3]
