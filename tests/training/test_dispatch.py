"""Training as an accelerator does it, several steps to a dispatch, forced on a CPU."""

import dataclasses
import signal
import threading
import time

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from qg_jax.data.buckets import Shape, make_buckets
from qg_jax.data.grouping import Grouping, loads
from qg_jax.data.order import TrainingOrder
from qg_jax.errors import Stopped
from qg_jax.evaluation.predict import search_size
from qg_jax.runtime import compiler, devices, tuning
from qg_jax.settings import Settings
from qg_jax.stored.workdir import Workdir
from qg_jax.training.curves import read_curves
from qg_jax.training.optimizer import FlatLayout
from qg_jax.training.step import TrainStep
from tests.runs import metrics_of, steps_in


def test_groups_keep_the_order_and_a_steps_shape_wherever_they_start():
    buckets = make_buckets(np.random.default_rng(0).geometric([0.05, 0.4, 0.2], (700, 3)), 5, 7)
    order, shapes = TrainingOrder(buckets, 7, [1]), [shape for shape, _ in buckets]

    def taken(steps, most=8):
        groups = list(Grouping(order.__getitem__, shapes, most).groups(steps))
        assert all(0 < len(group.steps) <= most for group in groups)
        return len(groups), [
            (step, shape, bucket.rows.tolist())
            for own, shape, batches in groups
            for step, bucket in zip(own, batches, strict=True)
        ]

    single, (count, whole) = taken(range(250), most=1)[1], taken(range(250))
    assert single == [(step, order[step].shape, order[step].rows.tolist()) for step in range(250)]
    assert count < 200
    for (step, shape, rows), (wanted_step, own, wanted_rows) in zip(whole, single, strict=True):
        assert (step, rows) == (wanted_step, wanted_rows)
        assert shape in shapes and (np.array(shape) >= own).all()
    for start, stop in ((3, 61), (61, 130), (131, 132)):
        assert taken(range(start, stop))[1] == whole[start:stop]

    groups = list(Grouping(order.__getitem__, shapes, 8).groups(range(250)))
    made = list(loads(groups, 8))
    assert sorted(place for load in made for place in load) == list(range(count))
    assert len(made) < count / 2 and sorted(made, key=min) == made
    for load in made:
        assert len({group.shape for group in load.values()}) == 1
        assert sum(len(group.steps) for group in load.values()) <= 8


def test_a_rare_long_batch_pads_no_others():
    buckets = make_buckets(np.array([[20, 2, 10], [120, 2, 10]] * 20), 2, 1)
    shapes = [bucket.shape for bucket in buckets]
    groups = list(Grouping(lambda step: buckets[step == 8], shapes, 8).groups(range(9)))
    assert [group[:2] for group in groups] == [
        (range(8), Shape(20, 2, 10)),
        (range(8, 9), Shape(120, 2, 10)),
    ]


def test_an_accelerators_run_has_the_cpus_curve_and_resumes_bit_for_bit(
    cli, tiny, original, tmp_path, monkeypatch
):
    monkeypatch.setenv(tuning.VARIABLE, "gpu")
    flags, feed = [*tiny, "--config.scst.max_steps=0"], TrainStep.feed

    def run(name, steps, *more):
        return cli(*flags, "--workdir", tmp_path / name, f"--config.xent.max_steps={steps}", *more)

    assert run("whole", 19)[0] == 0
    ours, wanted = (read_curves(Workdir(x), "xent") for x in (tmp_path / "whole", original))
    for tag in ("loss", "weight_norm", "forcing"):
        assert_allclose(list(ours[tag].values()), list(wanted[tag].values())[:19], rtol=1e-3)

    def poisoned(self, batches, schedule):
        spoilt = [one._replace(learning_rate=np.nan) if one.step == 12 else one for one in schedule]
        return feed(self, batches, spoilt)

    assert run("broken", 3)[0] == 0  # In the middle of a dispatch, as is the fault.
    with monkeypatch.context() as patch:
        patch.setattr(TrainStep, "feed", poisoned)
        status, _, error = run("broken", 19)
    assert status == 1 and "weight norm is not finite (nan) at step 13 of xent" in error
    assert steps_in(tmp_path / "broken" / "checkpoints" / "xent") == [3]
    assert run("broken", 19)[0] == 0
    whole, broken = (metrics_of(tmp_path / name)["run"] for name in ("whole", "broken"))
    assert whole["final_weights_sha256"] == broken["final_weights_sha256"]


def test_scst_compiles_while_the_first_stage_trains_and_one_too_large_stops_it(
    cli, tiny, tmp_path, monkeypatch
):
    monkeypatch.setenv(tuning.VARIABLE, "gpu")
    monkeypatch.setattr(compiler, "cores", lambda: 2)
    flags = *tiny, "--workdir", tmp_path, "--config.xent.max_steps=40", "--config.scst.max_steps=2"
    call, compile_, compiled = TrainStep.__call__, TrainStep.compile, threading.Event()
    limits = [1000]

    def compiling(self, *arguments):
        if self.stage == "scst" and limits:
            monkeypatch.setattr(devices, "memory_limit", limits.pop)
        try:
            compile_(self, *arguments)
        finally:
            monkeypatch.setattr(devices, "memory_limit", lambda: None)
            if self.stage == "scst":
                compiled.set()

    def stepping(self, *arguments):
        assert compiled.wait(200), "SCST must compile before the first stage goes on"
        time.sleep(0.2)
        assert self.stage == "xent" or self.compile_seconds
        return call(self, *arguments)

    monkeypatch.setattr(TrainStep, "compile", compiling)
    monkeypatch.setattr(TrainStep, "__call__", stepping)
    status, _, error = cli(*flags)
    assert status == 1 and "ran out of memory (a step needs" in error
    assert f"--config.accumulation_steps=2 and --workdir={tmp_path}" in error
    assert all(step < 20 for step in steps_in(tmp_path / "checkpoints" / "xent"))
    assert cli(*flags)[0] == 0
    assert (metrics_of(tmp_path)["run"]["reward"], Workdir(tmp_path).settings().scst.reward) == (
        "device",
        "device",
    )


def test_running_out_of_memory_in_a_step_is_a_message(cli, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(
        TrainStep, "__call__", lambda *_: jax.numpy.zeros(2**57).block_until_ready()
    )
    status, _, error = cli(*tiny, "--workdir", tmp_path)
    assert status == 1 and "ran out of memory" in error and "accumulation_steps=2" in error


def test_weights_that_decay_or_are_pretrained_keep_their_rules_in_a_flat_state():
    names = "a.bias", "a.kernel", "b.bias", "b.kernel", "bert.bias", "bert.kernel"
    weights = {name: np.arange(2 * n + 2).reshape(2, -1) for n, name in enumerate(names)}
    layout = FlatLayout(weights, names[-2:])
    flat = layout.join(weights)
    assert {name: len(x) for name, x in flat.items()} == {
        "a.bias": 8,
        "a.kernel": 12,
        "bert.bias": 22,
    }
    np.testing.assert_equal(layout.split(flat), weights)
    layout = FlatLayout(weights, names[-2:], most=7)
    flat = layout.join(weights)
    assert set(flat) == set(names) - {"b.bias"}
    np.testing.assert_equal(layout.split(flat), weights)


def test_compiling_goes_side_by_side_and_a_stop_does_not_wait_for_it(monkeypatch):
    monkeypatch.setattr(compiler, "cores", lambda: 2)
    together, released, ended = threading.Barrier(2, timeout=60), threading.Event(), []

    def stop():
        raise Stopped(signal.SIGTERM)

    with tuning.forced(tuning.PLATFORMS["gpu"]):
        compiler.ahead(4 * [together.wait], "")
        with pytest.raises(Stopped):
            compiler.ahead(9 * [lambda: ended.append(released.wait(60))], "", stop)
    assert not ended
    released.set()


def test_an_accelerator_searches_large_batches_but_not_of_filler():
    settings = Settings()
    assert search_size(settings, 9000) == 50
    with tuning.forced(dataclasses.replace(tuning.PLATFORMS["gpu"], search_rows=256)):
        assert [search_size(settings, examples) for examples in (7, 9000)] == [8, 256]
