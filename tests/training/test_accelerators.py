"""What can be shown of the accelerator config on a CPU."""

import re

import jax
import numpy as np
import pytest

from qg_jax import config
from qg_jax.data.buckets import Shape
from qg_jax.decoding.search import limits_for
from qg_jax.evaluation.predictor import Predictor
from qg_jax.models.architecture import Architecture
from qg_jax.runtime import devices, tuning
from qg_jax.training.dispatch import dispatcher_for
from qg_jax.training.step import Schedule, TrainStep
from tests import toy

SETTINGS = config.resolve(
    "sta_rl_accelerator", {"model.hidden_size": "8", "model.hops": "1", "decode.max_words": "6"}
)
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
    loop = dispatcher_for(train_step)
    fed = loop.feed(BATCH, train_step.limits(BATCH), [Schedule(0, 1e-3, 0.75)])
    constants = loop.constants(frozen, range(1))
    assert_lowers_without_the_host(loop.program.traceable, loop.hold(state), constants, fed)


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
    [("xent", "cpu", [2, 0, 1, 0, 0, 0]), ("scst", "gpu", [1, 0, 1, 0, 0, 0])],
)
def test_steps_compile_once_a_bucket_donate_and_transfer_nothing_implicitly(stage, forms, wanted):
    """A CPU's first step also compiles the update. A dispatch's length never matters."""
    train_step, state, frozen = start(stage, forms)
    dispatcher, compiled, counts = dispatcher_for(train_step), [], []
    state = dispatcher.hold(state)

    def hear(event, *_, **__):
        compiled.append(event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(hear)
    try:
        for n, shape in enumerate(2 * [toy.SHAPE] + 2 * [Shape(12, 4, 8), toy.SHAPE]):
            steps, before = min(1 + n, dispatcher.most_steps), state
            batches = toy.batch_of(toy.examples(6 * steps - n % 3, seed=n), shape, size=6 * steps)
            schedule = [Schedule(n + i, 0.01 / (1 + n), 0.9**n) for i in range(steps)]
            compiled.clear()
            with jax.transfer_guard("disallow"):
                fed = dispatcher.feed(batches, train_step.limits(batches), schedule)
                state, metrics = dispatcher(state, frozen, fed, range(steps))
            counts.append(sum(compiled))
            assert all(leaf.is_deleted() for leaf in jax.tree.leaves(before))
            rows = dispatcher.read(metrics, range(steps))
            assert all(0 < row["gradient_norm"] < np.inf for row in rows)
    finally:
        jax.monitoring.unregister_event_duration_listener(hear)
    assert counts == wanted
