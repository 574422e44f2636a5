"""However a step is split or computed, it gives what one device gives in float32."""

import dataclasses
import functools
import threading

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from qg_jax.evaluation.predictor import Predictor
from qg_jax.runtime import devices, tuning
from qg_jax.training.feed import Schedule
from tests import runs, toy

SETTINGS = toy.changed(scst={"samples": 2, "clip_norm": 1e9}, xent={"clip_norm": 1e9})
TRANSFORMER = toy.changed(
    dataclasses.replace(SETTINGS, model=toy.TRANSFORMER),
    xent={"forcing": 1.0, "forcing_decay": 1.0},
)


def set_up(settings, parts):
    """The batch of 6 divides neither among 4 devices nor into 4 parts."""
    architecture = toy.weights(settings.model)[0].in_precision(settings.dtype)
    vocabulary, size = architecture.vocabulary, len(devices.own_places(6, parts))
    batch = toy.batch_of(toy.examples(6), toy.SHAPE, size, architecture)
    frozen = architecture.frozen(toy.vectors(vocabulary.size).table)
    return architecture, devices.replicate(frozen), batch


@functools.cache
def step(stage, settings=SETTINGS, forms="cpu"):
    architecture, _, batch = set_up(settings, settings.accumulation_steps)
    params, schedule = toy.weights(settings.model)[1], [Schedule(5, 1e-3, 0.5)]
    with tuning.forced(tuning.PLATFORMS[forms]):
        state, (found,) = toy.trained(stage, settings, architecture, params, batch, schedule)
    metrics = {name: np.float32(x) for name, x in found.items()}
    # After one step, Adam's first moment is a tenth of the gradient.
    gradient = {name: 10 * moment for name, moment in state.optimizer[1].mu.items()}
    return jax.device_get(gradient | metrics)


def beams(settings=SETTINGS):
    architecture, frozen, batch = set_up(settings, 1)
    params = devices.replicate(toy.weights()[1])
    found = jax.device_get(Predictor(architecture, settings.decode, 3)(params, frozen, batch))
    return {"tokens": found.tokens[:6], "log_prob": found.log_prob[:6]}


def everything():
    found = {"beam": beams(), "xent": step("xent"), "scst": step("scst")}
    found["transformer"] = step(
        "xent", dataclasses.replace(TRANSFORMER, accumulation_steps=2), "gpu"
    )
    return {f"{kind} {name}": x for kind, values in found.items() for name, x in values.items()}


def assert_close(ours, wanted, tolerance):
    for name, value in wanted.items():
        assert_allclose(ours[name], value, atol=tolerance * np.abs(value).max(), err_msg=name)


def test_four_devices_give_the_gradient_of_one(tmp_path):
    script = (
        f"import jax, numpy, sys, {__name__} as t; assert jax.device_count() == 4; "
        "numpy.savez(sys.argv[1], **t.everything())"
    )
    four = runs.python(
        "-c", script, tmp_path / "four", JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4"
    )
    status, _, error = runs.outcome(four)
    assert status == 0, error
    one = everything()
    assert one["xent gradient_norm"] > 0 and one["scst gradient_norm"] > 0
    assert_close(np.load(tmp_path / "four.npz"), one, 2e-4)


@pytest.mark.parametrize("stage", ["xent", "scst"])
def test_accumulating_gives_the_whole_batchs_gradient(stage):
    assert_close(
        step(stage, dataclasses.replace(SETTINGS, accumulation_steps=4)), step(stage), 2e-4
    )


def test_the_reward_on_the_device_gives_the_gradient_of_the_hosts():
    on_device = step("scst", toy.changed(SETTINGS, scst={"reward": "device"}))
    assert_close(on_device, step("scst"), 2e-3)


@pytest.mark.parametrize("forms", ["cpu", "tpu"])
def test_bfloat16_is_close_to_float32_and_keeps_float32_weights(forms):
    narrow = dataclasses.replace(SETTINGS, dtype="bfloat16")
    ours, wanted = step("xent", narrow, forms), step("xent")
    assert {x.dtype for x in ours.values()} == {np.dtype("float32")}
    assert 0 < abs(ours["loss"] / wanted["loss"] - 1) < 0.005
    floor = (
        1e-5 * wanted["gradient_norm"]
    )  # Behind a saturated softmax, a gradient is all rounding.
    for name, value in wanted.items():
        assert np.linalg.norm(ours[name] - value) < 0.05 * np.linalg.norm(value) + floor, name


def test_steps_start_from_another_thread_and_give_their_own_results_and_errors():
    caller = threading.current_thread()
    assert devices.start_beside(threading.current_thread) is not caller  # XLA queues by thread.
    product, matrices = jax.jit(jax.numpy.matmul), np.random.default_rng(0).random((6, 200, 200))
    started = [devices.start_beside(product, x, x.T) for x in matrices]
    assert_allclose(np.array(started), matrices @ matrices.mT, rtol=1e-2)
    with pytest.raises(TypeError, match="contracting dimensions"):
        devices.start_beside(product, matrices[0], matrices[1, :5])
