"""The shortcuts round the extended distribution, against building it whole."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qg_jax import numerics
from qg_jax.interfaces import Readout
from qg_jax.kernels.tied_softmax import TiedLayer, tied
from qg_jax.kernels.trained_softmax import TrainedLayer
from qg_jax.models.heads.pointer import PointerHead
from qg_jax.models.heads.softmax import SoftmaxHead
from qg_jax.text.vocab import END, FIRST_WORD, PAD, UNKNOWN

SOURCE = 9


def problem(size, rows, seed=0):
    random = np.random.default_rng(seed)
    table = random.normal(size=(size, 6)).astype(np.float32)
    features = random.normal(size=(rows, 1, 6)).astype(np.float32)
    source = random.integers(FIRST_WORD, size, (rows, SOURCE))
    source[:, 0] = FIRST_WORD + (features[:, 0] @ table[FIRST_WORD:].T).argmax(axis=1)
    source[:, [1, 4]] = size + 1  # An unknown word, twice.
    source[:, 5] = source[:, 2]
    source[::2, 7:] = PAD
    attention = random.random((rows, 1, SOURCE), np.float32) ** 4 * (source != PAD)[:, None]
    attention /= attention.sum(axis=-1, keepdims=True)
    gate = random.normal(-2, 3, size=(rows, 1)).astype(np.float32)
    return (
        table,
        TiedLayer(jnp.asarray(tied(table)), size),
        Readout(features, attention, gate, gate),
        source,
    )


def head(layer, kind=PointerHead):
    return kind(SimpleNamespace(layer=lambda: layer))


def loss(layer, readout, source, ids, real, weights, kind=PointerHead):
    """For one position a row."""
    timed = jax.tree.map(lambda x: x[:, :, None], readout)
    return head(layer, kind).loss(
        timed, source, ids[:, None, None], real[:, None, None], weights[:, None]
    )[0]


def extended(table, readout, source):
    gate = jax.nn.sigmoid(readout.copy_logit)
    generated = (1 - gate) * jax.nn.softmax(readout.features[:, 0] @ table[END:].T)
    whole = jnp.pad(generated, ((0, 0), (END, SOURCE)))
    return whole.at[np.arange(len(source))[:, None], source].add(gate * readout.attention[:, 0])


@pytest.mark.parametrize(("size", "rows"), [(30, 5), (7300, 400)])
def test_log_probabilities_and_their_gradients(size, rows, forms):
    table, layer, readout, source = problem(size, rows)
    random = np.random.default_rng(1)
    ids = np.where(np.arange(rows) % 2, random.integers(END, size, rows), source[:, 1])
    ids[::3] = source[::3, 2]
    real, weights = random.random(rows) < 0.9, random.normal(size=rows)

    def ours(readout):
        return -loss(layer, readout, source, ids, real, weights)

    def plain(readout):
        return (jnp.log(extended(table, readout, source)[np.arange(rows), ids]) * real) @ weights

    results = (jax.tree.leaves(jax.jit(jax.value_and_grad(f))(readout)) for f in (ours, plain))
    for a, b in zip(*results, strict=True):
        assert_allclose(a, b, rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_a_table_of_many_chunks_gives_the_loss_and_the_choices_of_its_rounded_factors(dtype):
    size, rows = 40_000, 120
    table, layer, readout, source = problem(size, rows)
    table, features = (x.astype(dtype).astype(np.float32) for x in (table, readout.features))
    layer, readout = (
        TiedLayer(layer.matrix.astype(dtype), size),
        readout._replace(features=features),
    )
    ids, real = source[:, 3], np.ones(rows, bool)

    def plain(readout):
        return -jnp.log(extended(table, readout, source)[np.arange(rows), ids]).sum()

    def ours(readout):
        return loss(layer, readout, source, ids, real, np.ones(rows))

    (a, d_a), (b, d_b) = (jax.jit(jax.value_and_grad(f))(readout) for f in (ours, plain))
    assert_allclose(a, b, rtol=1e-4)
    assert_allclose(d_a.features, d_b.features, atol=0.01 if dtype == jnp.bfloat16 else 1e-4)
    found = jax.jit(lambda r: head(layer).choices(r, source, real[:, None], 3, None))(readout)
    words = np.asarray(extended(table, readout, source))[:, FIRST_WORD:]
    assert_allclose(found.log_probs[:, 0], np.log(-np.sort(-words)[:, :3]), atol=1e-4)


def test_extreme_readouts_keep_the_gradient_finite(forms):
    _, layer, readout, source = problem(30, 4)
    attention = np.zeros_like(readout.attention)
    attention[..., 0] = 1
    gate = np.array([[-200], [200], [-200], [200]], np.float32)
    readout, ids = (
        Readout(100 * readout.features, attention, gate, gate),
        np.array([31, 31, END, END]),
    )
    both = jax.value_and_grad(lambda r: loss(layer, r, source, ids, ids > 0, np.ones(4)))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(jax.jit(both)(readout)))


@pytest.mark.parametrize(("size", "count"), [(12, 1), (30, 5), (7300, 5)])
def test_choices_are_the_best_words_of_the_mixture(size, count, forms):
    table, layer, readout, source = problem(size, 110)
    active = np.arange(110)[:, None] % 9 > 0
    found = jax.jit(lambda: head(layer).choices(readout, source, active, count, None))()
    whole = np.array(extended(table, readout, source))
    assert_allclose(found.end_log_prob[active], np.log(whole[active[:, 0], END]), atol=1e-4)
    whole[:, :FIRST_WORD] = 0
    best = np.argsort(-whole, axis=1)[:, :count]
    assert_array_equal(found.words[active], best[active[:, 0]])
    wanted = np.log(np.take_along_axis(whole, best, axis=1))
    assert_allclose(found.log_probs[active], wanted[active[:, 0]], atol=1e-4)


def test_draws_follow_the_mixture(forms):
    table, layer, readout, source = problem(200, 1)
    readout = readout._replace(copy_logit=np.full((1, 1), -0.5, np.float32))
    n = 20_000
    many = jax.tree.map(lambda x: np.repeat(x, n, axis=1), readout)
    uniform = np.linspace(0, 1 - 2**-24, n, dtype=np.float32)[None]
    found = jax.jit(lambda r, u: head(layer).choices(r, source, u >= 0, 1, u))(many, uniform)
    whole, drawn = np.array(extended(table, readout, source))[0], np.array(found.drawn[0])
    assert_allclose(np.bincount(drawn, minlength=len(whole)) / n, whole, atol=4 / n)
    assert_allclose(found.drawn_log_prob[0], np.log(whole[drawn]), atol=1e-4)


@pytest.mark.parametrize("size", [12, 7300])
def test_the_likeliest_token_is_the_mixtures(size):
    table, layer, readout, source = problem(size, 300)
    source[::2, 0] = source[::2, 2]  # So that the vocabulary's best is not always in the source.
    whole = np.array(extended(table, readout, source))
    whole[:, UNKNOWN] = 0
    found = jax.jit(head(layer).argmax)(readout, source)[:, 0]
    assert_array_equal(found, whole.argmax(axis=1))
    assert (found >= size).any() and (found[:, None] != source).all(axis=1).any()


def test_a_trained_output_layer_has_the_plain_mixtures_loss_and_gradients(forms):
    table, _, readout, source = problem(64, 160)
    random = np.random.default_rng(1)
    bias = np.where(np.arange(64) < END, numerics.IMPOSSIBLE, random.normal(size=64)).astype("f4")
    ids = np.where(np.arange(160) % 2, random.integers(END, 64, 160), source[:, 1])
    ids[::3], weights = source[::3, 2], random.normal(size=160)

    def ours(table, bias, readout, real):
        return 2 * loss(TrainedLayer(table, bias, 64), readout, source, ids, real, weights)

    def plain(table, bias, readout, real):
        readout = readout._replace(
            features=jnp.pad(readout.features, [(0, 0), (0, 0), (0, 1)], constant_values=1)
        )
        whole = extended(jnp.column_stack([table, bias]), readout, source)
        return -2 * (jnp.log(whole[np.arange(160), ids]) * real) @ weights

    functions = [jax.jit(jax.value_and_grad(f, (0, 1, 2))) for f in (ours, plain)]
    for count in (0, 128, 129, 145, 160):  # Round the sizes that a CPU chooses among.
        real = random.permutation(160) < count
        for a, b in zip(
            *(jax.tree.leaves(f(table, bias, readout, real)) for f in functions), strict=True
        ):
            assert_allclose(a, b, rtol=2e-3, atol=2e-4)


def test_the_plain_head_is_a_softmax_and_needs_only_features(forms):
    table, layer, readout, source = problem(200, 40)
    plain, readout = head(layer, SoftmaxHead), Readout(readout.features)
    whole = np.pad(jax.nn.softmax(readout.features[:, 0] @ table[END:].T), ((0, 0), (END, 0)))
    rows, ids, uniform = (
        np.arange(40),
        source[:, 2],
        np.linspace(0.01, 0.99, 40, dtype="f4")[:, None],
    )
    total = jax.jit(lambda: loss(layer, readout, source, ids, rows > 0, rows / 2, SoftmaxHead))()
    assert_allclose(total, -np.log(whole[rows, ids]) @ rows / 2, rtol=1e-5)
    found = jax.jit(lambda: plain.choices(readout, source, uniform > 0, 3, uniform))()
    assert_array_equal(found.words[:, 0], FIRST_WORD + np.argsort(-whole[:, FIRST_WORD:])[:, :3])
    assert_array_equal(found.drawn[:, 0], (whole.cumsum(axis=1) <= uniform).sum(axis=1))
    for ids, log_probs in (
        (found.words[:, 0, 2], found.log_probs[:, 0, 2]),
        (found.drawn[:, 0], found.drawn_log_prob[:, 0]),
        (END, found.end_log_prob[:, 0]),
    ):
        assert_allclose(log_probs, np.log(whole[rows, ids]), atol=1e-4)
    whole[:, UNKNOWN] = 0
    assert_array_equal(jax.jit(plain.argmax)(readout, source)[:, 0], whole.argmax(axis=1))
