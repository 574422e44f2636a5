"""Search on toy tables, whose answers brute force knows."""

import itertools
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax

from qg_jax.decoding import search
from qg_jax.text.vocab import END, PAD, START, without_end

WORDS, SIZE, LENGTH = (3, 4, 5), 6, 5


def tables(rows, seed, sharpness=1.5):
    """Log-probabilities by row and the last two tokens, so that the state matters."""
    logits = sharpness * np.random.default_rng(seed).normal(size=(rows, SIZE, SIZE, SIZE))
    logits[..., :END] = -np.inf
    return log_softmax(logits, axis=-1).astype(np.float32)


def step_of(table, on_step=None):
    rows = len(table)

    def step(before, tokens, active, count, uniform):
        if on_step:
            jax.debug.callback(on_step)
        log_probs = jnp.asarray(table)[jnp.arange(rows)[:, None], before, tokens]
        best, words = jax.lax.top_k(log_probs[..., WORDS[0] :], min(count, len(WORDS)))
        drawn = words[..., 0]
        if uniform is not None:
            drawn = (jnp.cumsum(jnp.exp(log_probs), -1)[..., :-1] <= uniform[..., None]).sum(-1)
        of_drawn = jnp.take_along_axis(log_probs, drawn[..., None], -1)[..., 0]
        return search.Choices(words + WORDS[0], best, log_probs[..., END], drawn, of_drawn), tokens

    return step


def run(method, table, least, most, slots, *arguments, on_step=None):
    rows, step = len(table), step_of(table, on_step)
    limits = search.Limits(jnp.full(rows, least), jnp.broadcast_to(jnp.array(most), rows))
    state = jnp.zeros((rows, slots), jnp.int32)
    return jax.device_get(method(step, state, limits, LENGTH, *arguments))


def log_prob(table, tokens):
    history = [PAD, START, *tokens]
    return sum(table[tuple(history[i : i + 3])] for i in range(len(tokens)))


def questions(least, most):
    lengths = range(least, most + 1)
    return [[*words, END] for n in lengths for words in itertools.product(WORDS, repeat=n)]


@pytest.mark.parametrize(("least", "most", "power"), [(0, 3, 1), (2, 4, 1), (0, 4, 1.6)])
def test_a_wide_beam_equals_brute_force(least, most, power):
    table = tables(6, seed=least)
    found = run(search.beam, table, least, most, 130, 130, None, power)
    for row, own in enumerate(table):
        ranked = sorted(questions(least, most), key=lambda q: -log_prob(own, q) / len(q) ** power)
        wanted = [log_prob(own, q) / len(q) for q in ranked]
        ours = [[*without_end(tokens), END] for tokens in found.tokens[row, : len(ranked)]]
        assert ours[0] == ranked[0] and sorted(ours) == sorted(ranked)
        assert found.log_prob[row, : len(ranked)] / [len(q) for q in ours] == pytest.approx(
            wanted, abs=1e-5
        )
        assert (found.log_prob[row, len(ranked) :] == -np.inf).all()


@pytest.mark.parametrize("long_rows", [0, 3, 5, 6, 20])
def test_the_last_rows_find_the_same_questions_alone_and_the_others_rest(long_rows):
    table, steps = tables(20, seed=long_rows), Counter()
    most = np.random.default_rng(0).permutation(np.where(np.arange(20) < long_rows, 4, 1))

    def narrow(some):
        return step_of(jnp.asarray(table)[some], lambda: steps.update(["few"])), None

    wanted = run(search.beam, table, 1, most, 3, 3)
    found = run(
        search.beam, table, 1, most, 3, 3, None, 1, narrow, on_step=lambda: steps.update(["all"])
    )
    jax.effects_barrier()
    jax.tree.map(np.testing.assert_array_equal, found, wanted)
    assert steps["all"] == sorted(wanted.steps)[-6] and steps.total() == wanted.steps.max()


def test_greedy_and_beam_1_take_the_best_allowed_token():
    table = tables(60, seed=2)
    greedy, beam = run(search.greedy, table, 1, 4, 1), run(search.beam, table, 1, 4, 1, 1)
    for row, own in enumerate(table):
        history = [PAD, START]
        while history[-1] != END:
            words = len(history) - 2
            allowed = [END] if words == 4 else [*WORDS, END] if words else WORDS
            history.append(max(allowed, key=own[history[-2], history[-1]].__getitem__))
        for found in (greedy, beam):
            assert without_end(found.tokens[row, 0]) == history[2:-1]
            assert found.log_prob[row, 0] == pytest.approx(log_prob(own, history[2:]), abs=1e-5)


def test_unlikely_short_questions_do_not_stop_a_likely_long_one():
    logits = np.full((1, SIZE, SIZE, SIZE), -30.0)
    logits[..., END] = -8  # Always the runner-up, so the ended list fills at once.
    history = [PAD, START, 3, 4, 5, 3, END]
    for i in range(5):
        logits[0, history[i], history[i + 1], history[i + 2]] = 0
    found = run(search.beam, log_softmax(logits, -1).astype(np.float32), 0, 4, 2, 2)
    assert found.tokens[0, 0].tolist() == history[2:]


def test_samples_come_at_their_own_probability():
    table, n = tables(1, seed=3, sharpness=0.7), 20_000
    found = run(search.rollout, table, 2, 2, 1 + n, jax.random.split(jax.random.key(0), 1), n)
    counts = Counter(
        tuple(t for t in tokens if t != PAD) for tokens in found.tokens[0, 1:].tolist()
    )
    cut = list(itertools.product(WORDS, repeat=3))
    assert set(counts) <= {*map(tuple, questions(0, 2)), *cut}
    for tokens in [*questions(0, 2), *cut]:
        p = np.exp(log_prob(table[0], tokens))
        assert abs(counts[tuple(tokens)] / n - p) < 4.5 * np.sqrt(p / n)


@pytest.mark.parametrize("width", [1, 2])
def test_search_stops_when_all_rows_have_ended_and_skips_filler(width):
    logits = np.zeros((3, SIZE, SIZE, SIZE))
    logits[..., END] = 20
    calls = []
    method, arguments = (search.beam, [width]) if width > 1 else (search.greedy, [])
    table = log_softmax(logits, -1).astype(np.float32)
    found = run(method, table, 1, [4, -1, 4], width, *arguments, on_step=lambda: calls.append(1))
    jax.effects_barrier()
    assert len(calls) == 2
    assert found.steps.tolist() == [2, 0, 2]
    assert (found.tokens[1] == PAD).all()
