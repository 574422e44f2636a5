"""What every model family must do. A new family adds itself to the `architecture` fixture."""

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


@pytest.fixture(
    params=[toy.SETTINGS.model, toy.FAST, toy.TRANSFORMER], ids=["graph2seq", "fast", "transformer"]
)
def architecture(request):
    return toy.weights(request.param)[0]


@pytest.fixture
def model(architecture):
    return toy.model(architecture.settings)


@pytest.fixture
def batch_of(architecture):
    vocabulary, needs = architecture.vocabulary, architecture.needs()
    return functools.partial(toy.batch_of, vocabulary=vocabulary, needs=needs)


@pytest.fixture
def batch(batch_of):
    return batch_of(ROWS)


@jax.jit
def rescore(model, batch, tokens):
    lesson = likelihood.Lesson(shift_right(tokens), tokens)
    weights = jnp.ones(tokens.shape[:2])
    return likelihood.rescore(model, model.encode(batch, None), batch, lesson, weights)[1:]


@functools.partial(jax.jit, static_argnums=(2, 3))
def find(model, batch, kind, slots):
    memory = model.encode(batch, None)
    step, state = pointer.stepper(model, memory, batch.source), model.start(memory, slots, LENGTH)
    if kind == "beam":
        return search.beam(step, state, LIMITS, LENGTH, slots)
    return search.rollout(step, state, LIMITS, LENGTH, KEYS if slots > 1 else None, slots - 1)


@pytest.mark.parametrize("keys", [None, KEYS], ids=["plain", "dropout"])
def test_stepping_equals_unroll(model, batch, keys):
    tokens = shift_right(np.stack([batch.target, batch.source[:, :7]], axis=1))
    memory = jax.jit(lambda model: model.encode(batch, keys))(model)
    whole = jax.jit(type(model).unroll)(model, memory, tokens)
    state, step = model.start(memory, 2, LENGTH), jax.jit(type(model).step)
    for t in range(tokens.shape[-1]):
        readout, state = step(model, memory, state, tokens[..., t])
        for ours, wanted in zip(readout, whole, strict=True):
            assert_allclose(ours, wanted[:, :, t], atol=1e-5)


def test_fault_6_padding_and_batch_mates_change_nothing(model, batch, batch_of):
    wanted = np.array(rescore(model, batch, batch.target[:, None]))
    wide = batch_of(ROWS[::-1], Shape(17, 6, 11), size=9)
    assert_allclose(
        np.array(rescore(model, wide, wide.target[:, None]))[:, 5::-1], wanted, rtol=1e-5
    )
    mixed = batch_of([ROWS[0], *toy.examples(5, seed=9)])
    assert_allclose(
        np.array(rescore(model, mixed, mixed.target[:, None]))[:, 0], wanted[:, 0], rtol=1e-5
    )


def test_the_mixture_sums_to_one(model, batch):
    every_id = np.arange(model.words.vocab_size + toy.SHAPE.source)

    @jax.jit
    def log_probs(model):
        ids = jnp.broadcast_to(every_id[:, None], (len(ROWS), len(every_id), 1))
        readout = model.unroll(model.encode(batch, None), jnp.full_like(ids, START))
        # PAD is asked for too, and must get none of the attention that padding holds.
        asked = batch.source, ids, ids >= 0, jnp.ones(ids.shape[:2])
        return pointer.weighted_loss(model.output_layer(), readout, *asked)[1]

    assert_allclose(np.exp(log_probs(model)).sum(axis=(1, 2)), 1, atol=1e-5)


def test_beam_1_equals_greedy(model, batch):
    beam, greedy = find(model, batch, "beam", 1), find(model, batch, "rollout", 1)
    assert_array_equal(beam.tokens, greedy.tokens)
    assert_allclose(beam.log_prob, greedy.log_prob, rtol=1e-5)


def test_fault_2_a_samples_log_probability_equals_its_rescoring(model, batch):
    found = find(model, batch, "rollout", 12)
    assert (found.tokens[:, 1:, :-1] == END).any(), "some samples must end early"
    assert (found.tokens >= model.words.vocab_size).any(), "some must copy unknown words"
    after_end = np.cumsum(found.tokens == END, axis=-1) - (found.tokens == END) > 0
    assert (found.tokens[after_end] == PAD).all()
    assert_allclose(found.log_prob, rescore(model, batch, found.tokens)[0], rtol=1e-4)
    assert_array_equal(found.tokens[:, :1], find(model, batch, "rollout", 1).tokens)


def test_fault_5_beams_keep_their_own_state(model, batch):
    found = find(model, batch, "beam", 12)
    assert_allclose(found.log_prob, rescore(model, batch, found.tokens)[0], rtol=1e-4)
    assert all(len({tuple(beam) for beam in row}) == 12 for row in found.tokens.tolist())


def test_dropout_follows_the_keys(model, batch):
    nodes = jax.jit(lambda model, keys: jax.tree.leaves(model.encode(batch, keys))[0])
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


def test_flop_counts_equal_the_traced_products(model, batch_of, architecture):
    row = ROWS[0]
    source, answer = len(row.source), row.answer[1] - row.answer[0]
    batch = batch_of([row], Shape(source, answer, 7))
    flops = model.flops(source, answer, time=7)
    assert flops.encoder == count_products(jax.make_jaxpr(lambda: model.encode(batch, None))())
    memory = jax.eval_shape(lambda: model.encode(batch, None))
    unroll = jax.make_jaxpr(lambda memory: model.unroll(memory, batch.target[:, None]))(memory)
    features = unroll.out_avals[0].shape[-1]
    assert 7 * flops.decoder_step == count_products(unroll)
    assert flops.output_layer == 2 * architecture.vocabulary.output_size * features
