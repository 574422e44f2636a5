"""What every model family must do. A family in the registry is tested here unasked."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qg_jax.data.buckets import Shape
from qg_jax.decoding import search
from qg_jax.decoding.search import limits_for
from qg_jax.decoding.step import step_function
from qg_jax.models.registry import FAMILIES
from qg_jax.numerics import row_keys
from qg_jax.objectives import likelihood
from qg_jax.objectives.likelihood import shift_right
from qg_jax.text.vocab import END, PAD, START
from tests import pretrained, toy

ROWS = toy.examples()
BATCH = toy.batch_of(ROWS)
LIMITS, LENGTH = limits_for(BATCH, 1, 6), 7
KEYS = row_keys(jax.random.key(0), BATCH.place)


MODELS = {"graph2seq": toy.SETTINGS.model, "fast": toy.FAST, "transformer": toy.TRANSFORMER}
MODELS["t5"] = FAMILIES["t5"].settings(t5_name=str(pretrained.t5_folder()), lora_rank=2)
MODELS |= {
    name: family.settings(hidden_size=12, output_words=14)
    for name, family in FAMILIES.items()
    if name not in MODELS
}
PROMPT = 70  # The positions that T5's prompts take, beyond a toy source's.


@pytest.fixture(params=MODELS)
def architecture(request):
    return toy.weights(MODELS[request.param])[0]


@pytest.fixture
def model(architecture):
    return toy.model(architecture.settings)


@pytest.fixture
def batch_of(architecture):
    def batch_of(rows, shape=toy.SHAPE, size=None):
        if architecture.vocabulary.subwords:
            shape = Shape(shape.source + PROMPT, 0, shape.target)
        return toy.batch_of(rows, shape, size, architecture)

    return batch_of


@pytest.fixture
def batch(batch_of):
    return batch_of(ROWS)


@jax.jit
def rescore(model, batch, tokens):
    questions = likelihood.DecoderInputs(shift_right(tokens), tokens)
    weights = jnp.ones(tokens.shape[:2])
    return likelihood.rescore(model, model.encode(batch, None), batch, questions, weights)[1:]


@functools.partial(jax.jit, static_argnums=(2, 3))
def find(model, batch, kind, slots):
    memory = model.encode(batch, None)
    step, state = step_function(model, memory, batch.source), model.start(memory, slots, LENGTH)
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
        for ours, wanted in zip(*map(jax.tree.leaves, (readout, whole)), strict=True):
            assert_allclose(ours, wanted[:, :, t], rtol=1e-5, atol=1e-5)


def test_padding_and_batch_mates_change_nothing(model, batch, batch_of):
    wanted = np.array(rescore(model, batch, batch.target[:, None]))
    wide = batch_of(ROWS[::-1], Shape(17, 6, 11), size=9)
    targets = wide.target * (np.arange(11) < LENGTH)  # In pieces, the narrow batch cuts some.
    assert_allclose(np.array(rescore(model, wide, targets[:, None]))[:, 5::-1], wanted, rtol=1e-5)
    mixed = batch_of([ROWS[0], *toy.examples(5, seed=9)])
    assert_allclose(
        np.array(rescore(model, mixed, mixed.target[:, None]))[:, 0], wanted[:, 0], rtol=1e-5
    )


def test_the_distribution_sums_to_one(architecture, model, batch):
    every_id = np.arange(architecture.vocabulary.size + toy.SHAPE.source)

    @jax.jit
    def log_probs(model):
        ids = jnp.broadcast_to(every_id[:, None], (len(ROWS), len(every_id), 1))
        readout = model.unroll(model.encode(batch, None), jnp.full_like(ids, START))
        # PAD is asked for too, and must get none of the attention that padding holds.
        asked = batch.source, ids, ids >= 0, jnp.ones(ids.shape[:2])
        return model.head.loss(readout, *asked)[1]

    assert_allclose(np.exp(log_probs(model)).sum(axis=(1, 2)), 1, atol=1e-5)


def test_beam_1_equals_greedy(model, batch):
    beam, greedy = find(model, batch, "beam", 1), find(model, batch, "rollout", 1)
    assert_array_equal(beam.tokens, greedy.tokens)
    assert_allclose(beam.log_prob, greedy.log_prob, rtol=1e-5)


def test_a_samples_log_probability_equals_its_rescoring(architecture, model, batch):
    found = find(model, batch, "rollout", 12)
    assert (found.tokens[:, 1:, :-1] == END).any(), "some samples must end early"
    assert (found.tokens >= architecture.vocabulary.size).any() == architecture.settings.copies
    after_end = np.cumsum(found.tokens == END, axis=-1) - (found.tokens == END) > 0
    assert (found.tokens[after_end] == PAD).all()
    assert_allclose(found.log_prob, rescore(model, batch, found.tokens)[0], rtol=1e-4)
    assert_array_equal(found.tokens[:, :1], find(model, batch, "rollout", 1).tokens)


def test_beams_keep_their_own_state(model, batch):
    found = find(model, batch, "beam", 12)
    assert_allclose(found.log_prob, rescore(model, batch, found.tokens)[0], rtol=1e-4)
    assert all(len({tuple(beam) for beam in row}) == 12 for row in found.tokens.tolist())


def test_dropout_follows_the_keys(model, batch):
    nodes = jax.jit(lambda model, keys: jax.tree.leaves(model.encode(batch, keys))[0])
    assert_array_equal(nodes(model, KEYS), nodes(model, KEYS))
    assert not np.allclose(nodes(model, KEYS), nodes(model, KEYS[::-1]))


def test_resizing_keeps_each_outputs_weights_and_starts_a_new_word_as_a_rare_one(architecture):
    if architecture.vocabulary.subwords:
        pytest.skip("its pieces spell every word, so it is never resized")
    old, params = architecture.vocabulary, toy.weights(architecture.settings)[1]
    held, words = old.words[: old.placeholders], old.words[old.placeholders :]
    listed = (*held, words[3], "new", words[0], *(f"more{i}" for i in range(70)))
    vocabulary = dataclasses.replace(old, words=listed, outputs=old.outputs and len(listed))
    resized, found = architecture.resized(params, vocabulary)
    resized.check({name: array.shape for name, array in found.items()}, "")
    changed = {name for name in params if not np.array_equal(params[name], found[name])}
    assert changed == ({"words.output_kernel", "words.output_bias"} if old.outputs else set())
    first = old.first_free
    for name, rare in zip(sorted(changed), (np.min, np.mean), strict=False):
        new = rare(params[name][first : old.output_size], axis=0)
        wanted = [*params[name][:first], params[name][first + 3], new, params[name][first]]
        assert_allclose(found[name][: first + 3], wanted, atol=1e-6)
