"""The options of the fast recipe, against plain NumPy."""

import dataclasses
from collections import Counter

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from qg_jax import config
from qg_jax.data.lexicon import choose_vocabulary, with_general_words
from qg_jax.data.store import Store
from qg_jax.data.vectors import commonest_words
from qg_jax.errors import UserError
from qg_jax.objectives.likelihood import CrossEntropy
from qg_jax.objectives.settings import XentSettings
from qg_jax.text.vocab import END, UNKNOWN
from qg_jax.training import optimizer
from tests import paper, toy
from tests.paper import cat

ROWS = toy.examples()


class Oracle(paper.Model):
    def id(self, word):
        i = super().id(word)
        return i if i < self.vocabulary.output_size or word in self.words else UNKNOWN

    def embed(self, i):
        if i >= len(self.table) and self.settings.unknown_words == "zero":
            return super().embed(i)
        i, learned = i if i < len(self.table) else UNKNOWN, self.p["words.learned"]
        return self.table[i] + (learned[i] if i < len(learned) else 0)

    def extra_features(self, count):
        if not self.settings.reads_answer:
            return np.zeros((count, 0))
        reach = self.settings.answer_distance
        distances = [min((i - a for a in self.answer), key=abs) for i in range(count)]
        return self.p["features.distance.embedding"][np.clip(distances, -reach, reach) + reach]

    def from_graph(self):
        return (self.graph,)

    def steps(self, inputs):
        dense, nodes, summary = self.dense, self.nodes, self.first[0]
        if self.settings.reads_answer:
            summary = cat(summary, nodes[self.answer].mean(axis=0))
        h, c = np.split(np.tanh(dense("first", summary)), 2)
        width, source = nodes.shape[1], [*map(self.id, self.words)]
        context, coverage = np.zeros(width), np.zeros(len(source))

        def ends_at(words):
            starts = range(1 - len(words), len(source) + 1 - len(words))
            return np.array([i >= 0 and source[i : i + len(words)] == words for i in starts])

        for t, token in enumerate(inputs):
            last = ends_at([token])
            pair = ends_at(inputs[t - 1 : t + 1]) if t else 0 * last
            node = np.average(nodes, 0, last + 4 * pair) if last.any() else 0 * context
            gates = dense("word_gates", self.embed(token) + dense("reread", node))
            h, c = paper.lstm(gates + dense("topic", summary) + dense("gates", cat(context, h)), c)
            scores = dense("key", nodes) @ h / np.sqrt(len(h))
            scores += self.p["decoder.coverage_weight"] * coverage
            context = softmax(scores) @ nodes
            features, query, cues, gate = np.split(
                dense("output", cat(h, context)), [width, 2 * width, -1]
            )
            trail = [[0, *last[:-1]], [0, *pair[:-1]], np.isin(source, inputs[: t + 1])]
            pointer = softmax(scores + nodes @ query / np.sqrt(width) + cues @ np.array(trail))
            logits = self.p["words.output_kernel"] @ np.tanh(features) + self.p["words.output_bias"]
            outputs, share = slice(END, self.vocabulary.output_size), expit(gate[0])
            extended = np.zeros(len(self.table) + len(source))
            extended[outputs] = (1 - share) * softmax(logits[outputs])
            np.add.at(extended, source, share * pointer)
            yield extended, np.minimum(softmax(scores), coverage).sum()
            coverage = coverage + softmax(scores)


@pytest.mark.parametrize(
    "changes", [{"unknown_words": "token"}, {"alignment": "none"}, {"graph_net": "none"}], ids=str
)
def test_the_loss_and_its_gradient_are_numpys(changes):
    settings = dataclasses.replace(toy.FAST, **changes)
    architecture, params, frozen = toy.weights(settings)
    vocabulary, table = architecture.vocabulary, toy.vectors().table
    batch = toy.batch_of(ROWS, size=8, architecture=architecture)
    objective = CrossEntropy(XentSettings(forcing=1.0, forcing_decay=1.0))

    def ours(params):
        model = architecture.bind(params, jax.device_put(frozen))
        return objective.given(model, model.encode(batch, None), batch, None, 1.0).total

    def theirs(params):
        return sum(Oracle(params, table, vocabulary, settings, row).lm_loss(0.4) for row in ROWS)

    loss, gradient = jax.jit(jax.value_and_grad(ours))(params)
    assert_allclose(loss, theirs(params), rtol=1e-5)
    names = [name for name in params if name.startswith(("decoder", "features.distance"))]
    assert len(names) > 10
    for name in names:
        nudge = 1e-6 * np.random.default_rng(0).normal(size=params[name].shape)
        up, down = (theirs(params | {name: params[name] + sign * nudge}) for sign in (1, -1))
        slope = (np.asarray(gradient[name]) * nudge).sum() / 1e-6
        assert slope != 0
        assert_allclose(slope, (up - down) / 2e-6, rtol=2e-3, atol=1e-3, err_msg=name)


def test_outputs_are_the_words_most_often_asked_but_absent_from_the_source():
    rows = toy.examples(60)
    counts = Counter(
        word for row in rows for word in row.question if word not in {x.word for x in row.source}
    )
    settings = dataclasses.replace(toy.FAST, output_choice="uncopied")
    vocabulary = choose_vocabulary(Store.build(rows, {}), 40, settings.lexicon)
    wanted = sorted(counts, key=lambda word: (-counts[word], word))[: settings.output_words]
    assert list(vocabulary.words[: vocabulary.outputs]) == wanted


def test_general_words_take_turns_with_the_training_words(tmp_path):
    (path := tmp_path / "glove.txt").write_text("The 1\n, 1\nthe 1\nw0 1\nOf 1\nand 1\nto 1\n")
    assert (general := commonest_words(path, 3)) == ["the", "of", "and"]
    own = dataclasses.replace(toy.VOCABULARY, words=("who", "what", "of", "x", "y"), outputs=2)
    assert with_general_words(own, general).words == ("who", "what", "the", "of", "and", "x", "y")


def test_the_rate_rises_holds_and_falls_in_straight_lines():
    stage = XentSettings(max_steps=100, warmup_steps=10, decay_share=0.7)
    wanted = np.interp(range(100), [-1, 9, 30, 100], [0, 1, 1, 0])
    assert_allclose([*map(optimizer.learning_rate_schedule(stage), range(100))], wanted, rtol=1e-5)
    assert optimizer.learning_rate_schedule(XentSettings(max_steps=100))(99) == 1
    assert optimizer.learning_rate_schedule(XentSettings())(123_456) == 1
    with pytest.raises(UserError, match=r"xent\.max_steps, so set that"):
        config.resolve("sta", {"xent.decay_share": "0.5"})


def test_only_trained_kernels_decay():
    params = dict.fromkeys(["a.kernel", "a.bias", "bert.kernel"], np.float32(2))
    adam = optimizer.directions(XentSettings(weight_decay=0.25), {"bert.kernel"})
    found, _ = adam.update(jax.tree.map(np.zeros_like, params), adam.init(params), params)
    assert found == {"a.kernel": 0.5, "a.bias": 0, "bert.kernel": 0}
