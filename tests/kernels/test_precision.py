"""bfloat16 with each platform's record: only factors are rounded, and results stay close."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params
from numpy.testing import assert_allclose

from qg_jax.decoding import search
from qg_jax.decoding.step import beam_search
from qg_jax.kernels import scan
from qg_jax.kernels.products import project
from qg_jax.objectives import scst
from qg_jax.objectives.likelihood import CrossEntropy
from qg_jax.objectives.rewards.device import DeviceReward
from qg_jax.objectives.settings import ScstSettings, XentSettings
from qg_jax.runtime import tuning
from tests import toy
from tests.kernels.test_forms import KEY, MODELS

LIMITS = search.Limits(*(np.full(6, words, np.int32) for words in (1, 6)))
XENT = CrossEntropy(XentSettings())


@pytest.fixture(params=tuning.PLATFORMS)
def platform(request):
    """Short trips compile sooner."""
    record = tuning.PLATFORMS[request.param]
    trips = {name: min(getattr(record, name), 2) for name in ("encoder_unroll", "decoder_unroll")}
    with tuning.forced(dataclasses.replace(record, **trips)):
        yield


def rounded(*shape):
    x = np.random.default_rng(shape).normal(size=shape)
    return x.astype(jnp.bfloat16).astype(np.float64)


@pytest.mark.parametrize("batch", [(), (3,)], ids=["shared", "one for each row"])
def test_only_a_products_factors_and_its_weights_gradient_are_rounded(platform, batch):
    x, kernel, d = rounded(*batch, 7, 300), rounded(*batch, 300, 9), rounded(*batch, 7, 9)
    multiply = (lambda x, kernel: scan.multiplier({"w": kernel})("w", x)) if batch else project
    nudged = (x * (1 + 2**-11)).astype(np.float32)  # It rounds back to x.
    found, pull = jax.vjp(multiply, nudged, kernel.astype(jnp.bfloat16))
    d_x, d_kernel = pull(d.astype(np.float32))
    assert_allclose(found, x @ kernel, atol=1e-4)
    assert_allclose(d_x, d @ kernel.mT, atol=1e-5)
    assert_allclose(d_kernel.astype(np.float32), x.mT @ d, rtol=2**-8, atol=1e-6)


def step_of(name, dtype, objective):
    """The loss, its gradient and the best beams' scores, as a function of the parameters."""
    architecture, params, _ = toy.weights(MODELS[name])
    architecture = architecture.in_precision(dtype)
    frozen = architecture.frozen(toy.vectors(architecture.vocabulary.size).table)
    batch = toy.batch_of(toy.examples(), architecture=architecture)

    def loss(params):
        return objective(architecture.bind(params, frozen), batch, LIMITS, KEY, 0.5).total

    def step(params):
        model, apart = architecture.bind(params, frozen), MODELS[name].keeps_rows_apart
        memory = model.encode(batch, None)
        beams = beam_search(model, memory, batch.source, LIMITS, toy.SETTINGS.decode, 1, apart)
        return *jax.value_and_grad(loss)(params), beams.log_prob[:, 0]

    return step, params


@functools.cache
def in_float32():
    with tuning.forced(tuning.PLATFORMS["cpu"]):
        step, params = step_of("graph2seq", "float32", XENT)
        return jax.jit(step)(params)


def test_the_papers_model_stays_within_5_percent_of_float32(platform):
    step, params = step_of("graph2seq", "bfloat16", XENT)
    (loss, gradient, beams), wanted = jax.jit(step)(params), in_float32()
    assert 0 < abs(loss / wanted[0] - 1) < 0.005
    for name, value in wanted[1].items():
        assert gradient[name].dtype == np.float32
        assert np.linalg.norm(gradient[name] - value) < 0.05 * np.linalg.norm(value), name
    assert_allclose(beams, wanted[2], rtol=0.03)


def product_types(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            yield tuple(x.aval.dtype.name for x in (*equation.invars, *equation.outvars))
        for inner in jaxprs_in_params(equation.params):
            yield from product_types(inner)


@pytest.mark.parametrize("name", ["graph2seq", "fast", "transformer"])
def test_every_product_of_training_and_search_sums_in_float32(platform, name):
    critical = scst.SelfCritical(ScstSettings(), XENT)
    reward = DeviceReward(toy.vectors(), 0.1)
    objective = scst.OnDeviceSelfCritical(critical, scst.Rollouts(KEY, 7, 1), reward)
    step, params = step_of(name, "bfloat16", objective)
    found = set(product_types(jax.make_jaxpr(step)(params).jaxpr))
    assert found == {("bfloat16", "bfloat16", "float32"), ("float32", "float32", "float32")}
