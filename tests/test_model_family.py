"""What every model family must do. A new family adds itself to the `model` fixture."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qg_jax.data.buckets import Shape
from qg_jax.decoding import pointer, search
from qg_jax.numerics import row_keys
from qg_jax.objectives import likelihood
from qg_jax.objectives.likelihood import shift_right
from qg_jax.runtime.steps import limits_for
from qg_jax.text.vocab import END, PAD, START
from tests import toy

ROWS = toy.examples()
BATCH = toy.batch_of(ROWS)
LIMITS, LENGTH = limits_for(BATCH, 1, 6), 7
KEYS = row_keys(jax.random.key(0), BATCH.place)


@pytest.fixture(params=[toy.SETTINGS.model], ids=["graph2seq"])
def model(request):
    return toy.model(request.param)


@jax.jit
def rescore(model, batch, tokens):
    lesson = likelihood.Lesson(shift_right(tokens), tokens)
    return likelihood.rescore(model, model.encode(batch, None), batch, lesson)


@functools.partial(jax.jit, static_argnums=(2, 3))
def find(model, batch, kind, slots):
    memory = model.encode(batch, None)
    step, state = pointer.stepper(model, memory, batch.source), model.start(memory, slots)
    if kind == "beam":
        return search.beam(step, state, LIMITS, LENGTH, slots)
    return search.rollout(step, state, LIMITS, LENGTH, KEYS if slots > 1 else None, slots - 1)


@pytest.mark.parametrize("keys", [None, KEYS], ids=["plain", "dropout"])
def test_stepping_equals_unroll(model, keys):
    tokens = shift_right(np.stack([BATCH.target, BATCH.source[:, :7]], axis=1))
    memory = jax.jit(lambda model: model.encode(BATCH, keys))(model)
    whole = jax.jit(type(model).unroll)(model, memory, tokens)
    state, step = model.start(memory, 2), jax.jit(type(model).step)
    for t in range(tokens.shape[-1]):
        readout, state = step(model, memory, state, tokens[..., t])
        for ours, wanted in zip(readout, whole, strict=True):
            assert_allclose(ours, wanted[:, :, t], atol=1e-5)


def test_fault_6_padding_and_batch_mates_change_nothing(model):
    wanted = np.array(rescore(model, BATCH, BATCH.target[:, None]))
    wide = toy.batch_of(ROWS[::-1], Shape(17, 6, 11), size=9)
    assert_allclose(
        np.array(rescore(model, wide, wide.target[:, None]))[:, 5::-1], wanted, rtol=1e-5
    )
    mixed = toy.batch_of([ROWS[0], *toy.examples(5, seed=9)])
    assert_allclose(
        np.array(rescore(model, mixed, mixed.target[:, None]))[:, 0], wanted[:, 0], rtol=1e-5
    )


def test_the_mixture_sums_to_one(model):
    every_id = np.arange(toy.VOCABULARY.size + toy.SHAPE.source)

    @jax.jit
    def log_probs(model):
        ids = jnp.broadcast_to(every_id[:, None], (len(ROWS), len(every_id), 1))
        readout = model.unroll(model.encode(BATCH, None), jnp.full_like(ids, START))
        # PAD is asked for too, and must get none of the attention that padding holds.
        return pointer.log_prob(model.output_layer(), readout, BATCH.source, ids, ids >= 0)

    assert_allclose(np.exp(log_probs(model)).sum(axis=(1, 2)), 1, atol=1e-5)


def test_beam_1_equals_greedy(model):
    beam, greedy = find(model, BATCH, "beam", 1), find(model, BATCH, "rollout", 1)
    assert_array_equal(beam.tokens, greedy.tokens)
    assert_allclose(beam.log_prob, greedy.log_prob, rtol=1e-5)


def test_fault_2_a_samples_log_probability_equals_its_rescoring(model):
    found = find(model, BATCH, "rollout", 12)
    assert (found.tokens[:, 1:, :-1] == END).any(), "some samples must end early"
    assert (found.tokens >= toy.VOCABULARY.size).any(), "some must copy unknown words"
    after_end = np.cumsum(found.tokens == END, axis=-1) - (found.tokens == END) > 0
    assert (found.tokens[after_end] == PAD).all()
    assert_allclose(found.log_prob, rescore(model, BATCH, found.tokens)[0], rtol=1e-4)
    assert_array_equal(found.tokens[:, :1], find(model, BATCH, "rollout", 1).tokens)


def test_fault_5_beams_keep_their_own_state(model):
    found = find(model, BATCH, "beam", 12)
    assert_allclose(found.log_prob, rescore(model, BATCH, found.tokens)[0], rtol=1e-4)
    assert all(len({tuple(beam) for beam in row}) == 12 for row in found.tokens.tolist())


def test_dropout_follows_the_keys(model):
    nodes = jax.jit(lambda model, keys: jax.tree.leaves(model.encode(BATCH, keys))[0])
    assert_array_equal(nodes(model, KEYS), nodes(model, KEYS))
    assert not np.allclose(nodes(model, KEYS), nodes(model, KEYS[::-1]))


def count_products(jaxpr):
    """A loop takes as many steps as its stacked outputs are long."""
    flops = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            depth = np.prod([equation.invars[0].aval.shape[axis] for axis in summed])
            flops += 2 * equation.outvars[0].aval.size * depth
        steps = equation.params.get("length", 1)
        if equation.primitive.name == "while":
            steps = equation.outvars[-1].aval.shape[0]
        for inner in equation.params.values():
            if hasattr(inner, "eqns"):
                flops += steps * count_products(inner)
    return flops


def test_flop_counts_equal_the_traced_products(model):
    row = ROWS[0]
    source, answer = len(row.source), row.answer[1] - row.answer[0]
    batch = toy.batch_of([row], Shape(source, answer, 7))
    flops = model.flops(source, answer)
    assert flops.encoder == count_products(jax.make_jaxpr(lambda: model.encode(batch, None))())
    memory = jax.eval_shape(lambda: model.encode(batch, None))
    unroll = jax.make_jaxpr(lambda memory: model.unroll(memory, batch.target[:, None]))(memory)
    assert 7 * flops.decoder_step == count_products(unroll)
    assert flops.output_layer == 2 * toy.vectors().table.size
