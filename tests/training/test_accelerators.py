"""What can be shown of an accelerator's steps on a CPU."""

import json
import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from qg_jax import auto, config
from qg_jax.data.buckets import Shape
from qg_jax.decoding.search import limits_for
from qg_jax.evaluation.predictor import Predictor
from qg_jax.models.architecture import Architecture
from qg_jax.runtime import devices, tuning
from qg_jax.settings import Settings
from qg_jax.training.feed import Schedule
from qg_jax.training.step import TrainStep
from tests import toy

with tuning.forced(tuning.PLATFORMS["gpu"]):
    _SMALL = {"model.hidden_size": "8", "model.hops": "1", "decode.max_words": "6"}
    SETTINGS = auto.resolved(config.resolve("sta_rl", _SMALL))
ARCHITECTURE = Architecture(SETTINGS.model, toy.VOCABULARY, toy.EMBED, SETTINGS.dtype)
BATCH = toy.batch_of(toy.examples())


def start(stage, forms="gpu"):
    with tuning.forced(tuning.PLATFORMS[forms]):
        train_step = TrainStep(stage, SETTINGS, ARCHITECTURE, toy.vectors())
    state = train_step.fresh_state(toy.weights(SETTINGS.model)[1])
    return train_step, state, devices.replicate(ARCHITECTURE.frozen(toy.vectors().table))


def assert_lowers_without_the_host(function, *arguments):
    """Tracing it whole would fail if any part of it read a device's result."""
    for platform in ("cuda", "tpu"):
        module = jax.export.export(jax.jit(function), platforms=[platform])(
            *arguments
        ).mlir_module()
        assert re.search(r"dot_general.*xbf16>, tensor<[\dx]+bf16>", module)
        assert not re.search(
            r'call_target_name = "\w*callback|@\w*callback|stablehlo\.(send|recv|infeed|outfeed)',
            module,
        )


@pytest.mark.parametrize("stage", ["xent", "scst"])
def test_a_training_step_lowers_for_cuda_and_tpu(stage):
    train_step, state, frozen = start(stage)
    fed = train_step.feed(BATCH, [Schedule(0, 1e-3, 0.75)]).packed, None
    arguments = train_step.hold(state), train_step.constants(frozen, range(1)), fed
    assert_lowers_without_the_host(train_step.program.traceable, *arguments)


@pytest.mark.parametrize("width", [1, 5])
def test_search_lowers_for_cuda_and_tpu(width):
    _, state, frozen = start("xent")
    with tuning.forced(tuning.PLATFORMS["gpu"]):
        predictor = Predictor(ARCHITECTURE, SETTINGS.decode, width)
    rows = devices.shard((BATCH, limits_for(BATCH, 1, 6)))
    constants = predictor.constants(state.params, frozen)
    assert_lowers_without_the_host(predictor.program.traceable, constants, rows)


@pytest.mark.parametrize(
    ("stage", "forms", "wanted"),
    [("xent", "cpu", [1, 0, 1, 0, 0, 0]), ("scst", "gpu", [1, 0, 1, 0, 0, 0])],
)
def test_steps_compile_once_a_bucket_donate_and_transfer_nothing_implicitly(stage, forms, wanted):
    """A dispatch's length never matters."""
    train_step, state, frozen = start(stage, forms)
    state, compiled, counts = train_step.hold(state), [], []

    def hear(event, *_, **__):
        compiled.append(event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(hear)
    try:
        for n, shape in enumerate(2 * [toy.SHAPE] + 2 * [Shape(12, 4, 8), toy.SHAPE]):
            steps, before = min(1 + n, train_step.most_steps), state
            batches = toy.batch_of(toy.examples(6 * steps - n % 3, seed=n), shape, size=6 * steps)
            schedule = [Schedule(n + i, 0.01 / (1 + n), 0.9**n) for i in range(steps)]
            compiled.clear()
            with jax.transfer_guard("disallow"):
                fed = train_step.feed(batches, schedule)
                state, metrics = train_step(state, frozen, fed, range(steps))
            counts.append(sum(compiled))
            assert all(leaf.is_deleted() for leaf in jax.tree.leaves(before))
            rows = metrics.read(range(steps))
            assert all(0 < row["gradient_norm"] < np.inf for row in rows)
    finally:
        jax.monitoring.unregister_event_duration_listener(hear)
    assert counts == wanted


@pytest.mark.parametrize(
    ("forms", "keys", "wanted"),
    [
        ("gpu", [], ("bfloat16", "device")),
        ("tpu", [], ("bfloat16", "device")),
        ("gpu", ["dtype=float32", "scst.reward=host"], ("float32", "host")),
        ("gpu", ["scst.agreement_weight=1"], ("bfloat16", "host")),
    ],
)
def test_a_dry_run_prints_what_auto_becomes(cli, monkeypatch, tmp_path, forms, keys, wanted):
    monkeypatch.setenv(tuning.VARIABLE, forms)
    flags = "--config=sta_rl", "--dry_run", f"--workdir={tmp_path}"
    found = json.loads(cli(*flags, *(f"--config.{key}" for key in keys))[1])["config"]
    assert (found["dtype"], found["scst"]["reward"]) == wanted


@pytest.mark.parametrize(
    ("forms", "capability", "flags", "wanted"),
    [
        ("gpu", "7.5", "avx512_bf16", "float32"),
        ("gpu", "8.0", "", "bfloat16"),
        ("gpu", "10.0", "", "bfloat16"),
        ("gpu", "gfx90a", "", "bfloat16"),
        ("cpu", "", "avx2 avx512f", "float32"),
        ("cpu", "", "avx512f avx512_bf16", "bfloat16"),
    ],
)
def test_auto_is_bfloat16_only_where_the_device_has_it(
    monkeypatch, forms, capability, flags, wanted
):
    device = SimpleNamespace(compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    monkeypatch.setattr(tuning, "Path", lambda _: SimpleNamespace(read_text=lambda **_: flags))
    with tuning.forced(tuning.PLATFORMS[forms]):
        assert auto.resolved(Settings()).dtype == wanted
