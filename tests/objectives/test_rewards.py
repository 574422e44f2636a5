import multiprocessing
from contextlib import closing

import jax
import numpy as np
import pytest
from sacrebleu.metrics import BLEU
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from qg_jax import config
from qg_jax.metrics.bleu import sentence_bleu
from qg_jax.objectives.rewards import device
from qg_jax.objectives.rewards.host import Reward, word_movers_distance
from qg_jax.objectives.rewards.pool import RewardPool
from qg_jax.text.vocab import END, PAD, UNKNOWN, without_end
from tests import toy

VECTORS = toy.vectors()
COPY = toy.VOCABULARY.size


def pairs(count):
    random = np.random.default_rng(0)
    return [
        [random.integers(4, 10, random.integers(1, 9)).tolist() for _ in "ab"] for _ in range(count)
    ]


def assignment_distance(a, b):
    """With each word cut into equal pieces of mass, transport is an assignment."""
    unit = VECTORS.table / np.linalg.norm(VECTORS.table, axis=1, keepdims=True)
    cost = cdist(unit[np.repeat(a, len(b))], unit[np.repeat(b, len(a))])
    return cost[linear_sum_assignment(cost)].mean()


def test_sentence_bleu_is_sacrebleus_with_add_one():
    oracle = BLEU(smooth_method="add-k", tokenize="none", effective_order=True)
    for a, b in pairs(200):
        wanted = oracle.sentence_score(" ".join(map(str, a)), [" ".join(map(str, b))]).score
        assert 100 * sentence_bleu(a, b) == pytest.approx(wanted, abs=1e-6)


def test_the_papers_config_rewards_bleu_and_a_tenth_of_exact_wmd():
    reward = Reward(VECTORS, config.resolve("sta_rl", {}).scst.wmd_weight)
    for a, b in pairs(40):
        wanted = sentence_bleu(a, b) - 0.1 * assignment_distance(a, b) / len(a)
        assert reward(a, b) == pytest.approx(wanted, abs=1e-6)


def test_wmd_drops_words_without_a_vector():
    distance = word_movers_distance(VECTORS, [4, COPY + 2, 5, UNKNOWN], [6, COPY])
    assert distance == pytest.approx(assignment_distance([4, 5], [6]), abs=1e-6)


@pytest.mark.parametrize("question", [[], [UNKNOWN], [COPY + 1]])
def test_a_question_without_vectors_gets_the_worst_finite_reward(question):
    assert Reward(VECTORS, 0.1)(question, [4, 5]) == pytest.approx(-0.2)


def test_copied_unknown_words_match_and_unk_never_does():
    reward = Reward(VECTORS, 0)
    assert reward([4, COPY + 1, 5, 6], [4, COPY + 1, 5, 6]) == 1
    miss = sentence_bleu(["a", "x", "b", "c"], ["a", "y", "b", "c"])
    assert reward([4, COPY + 1, 5, 6], [4, COPY + 2, 5, 6]) == miss
    assert reward([4, UNKNOWN, 5, 6], [4, UNKNOWN, 5, 6]) == miss


def padded_questions(count, width, ids, seed):
    """Of every length from none to the whole width, which leaves no room for END."""
    random = np.random.default_rng(seed)
    tokens, lengths = (
        random.choice(ids, (count, width)),
        random.integers(width + 1, size=(count, 1)),
    )
    place = np.arange(width)
    return np.where(place < lengths, tokens, np.where(place == lengths, END, PAD))


def test_bleu_on_the_device_equals_the_hosts():
    ids = [UNKNOWN, 4, 4, 4, 5, 5, COPY + 1]
    questions, references = padded_questions(900, 11, ids, 0), padded_questions(900, 8, ids, 1)
    ours = jax.jit(device.DeviceReward(VECTORS, 0).__call__)(questions[:, None], references)
    host = Reward(VECTORS, 0)
    wanted = [host(*map(without_end, pair)) for pair in zip(questions, references, strict=True)]
    assert min(wanted) == 0 and max(wanted) == 1
    np.testing.assert_allclose(ours[:, 0], wanted, atol=1e-6)


@pytest.mark.parametrize("embed", [8, 300])
def test_sinkhorn_is_within_its_stated_error_of_pot(embed):
    vectors, ids = toy.vectors(embed=embed), np.arange(UNKNOWN, COPY + 2)
    questions, references = padded_questions(300, 41, ids, 0), padded_questions(300, 16, ids, 1)
    questions[:20, :16], questions[:20, 16:] = references[:20], PAD
    pairs = [list(map(without_end, pair)) for pair in zip(questions, references, strict=True)]
    distance = jax.vmap(lambda a, b: device.word_movers_distance(vectors, a, b))
    wanted = np.array([word_movers_distance(vectors, *pair) for pair in pairs])
    error = abs(jax.jit(distance)(questions, references) - wanted)
    assert (wanted == 2).any() and error.mean() < 0.005 and error.max() < 0.03
    rewards = jax.jit(device.DeviceReward(vectors, 0.1).__call__)(questions[:, None], references)
    exact = [Reward(vectors, 0.1)(*pair) for pair in pairs]
    np.testing.assert_allclose(rewards[:, 0], exact, atol=1e-3)


def test_worker_processes_give_the_same_rewards_even_if_they_are_killed(monkeypatch):
    monkeypatch.setattr("qg_jax.objectives.rewards.pool.cores", lambda: 2)
    batch, reward = toy.batch_of(toy.examples(14), size=15), Reward(toy.vectors(), 0.1)
    tokens = np.random.default_rng(0).integers(toy.VOCABULARY.size + 5, size=(15, 2, 4))
    wanted = np.zeros((15, 2), np.float32)
    for row, slot in np.ndindex(14, 2):
        wanted[row, slot] = reward(without_end(tokens[row, slot]), without_end(batch.target[row]))
    others = set(multiprocessing.active_children())
    with closing(RewardPool(reward)) as judge:
        first = judge(batch, tokens)
        (worker,) = set(multiprocessing.active_children()) - others
        worker.terminate()
        worker.join()
        for found in (first, judge(batch, tokens)):
            assert (np.column_stack([found.baseline, found.rewards]) == wanted).all()


def test_the_linear_reward_weighs_sacrebleus_matches_on_host_and_device():

    random = np.random.default_rng(0)
    questions, references = random.integers(4, 7, (2, 40, 9))
    questions[np.arange(9) >= random.integers(10, size=(40, 1))] = PAD
    on_device = device.DeviceReward(VECTORS, 0, 1.2)(questions[:, None], references)[:, 0]
    for padded, reference, found in zip(questions, references, on_device, strict=True):
        question = [i for i in padded.tolist() if i != PAD]
        ours, theirs = (" ".join(map(str, ids)) for ids in (question, reference))
        matches = BLEU(tokenize="none").corpus_score([ours], [[theirs]]).counts
        wanted = (np.dot(matches, [1, 2, 4, 8]) - 1.2 * len(question)) / 100
        assert Reward(VECTORS, 0, 1.2)(question, reference.tolist()) == pytest.approx(wanted)
        assert found == pytest.approx(wanted, abs=1e-6)
