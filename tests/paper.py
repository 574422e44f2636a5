"""The paper's equations in plain float64 NumPy: one example at a time, no padding, no shortcuts."""

import numpy as np
from scipy.special import expit as sigmoid
from scipy.special import softmax

from qg_jax.text.vocab import END, FIRST_WORD, START, UNKNOWN


def cat(*parts):
    return np.concatenate(parts, axis=-1)


def align(w, passage, answer, passage_values, answer_values):
    """Equations 1 and 2."""
    beta = softmax(np.maximum(passage @ w, 0) @ np.maximum(answer @ w, 0).T, axis=1)
    return cat(passage_values, beta @ answer_values)


def lstm(gates, c):
    i, f, g, o = np.split(gates, 4)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def bilstm_states(p, name, xs):
    """(word, h or c, direction, unit)."""
    kernels, biases = (np.split(p[f"{name}.project.{x}"], 2, axis=-1) for x in ("kernel", "bias"))
    outputs = []
    for direction, step, w, b in zip(
        ("forward", "backward"), (1, -1), kernels, biases, strict=True
    ):
        u = p[f"{name}.{direction}.kernel"]
        h = c = np.zeros(len(u))
        states = []
        for x in xs[::step]:
            h, c = lstm(x @ w + h @ u + b, c)
            states.append((h, c))
        outputs.append(np.array(states[::step]))
    return np.stack(outputs, axis=2)


def bilstm(p, name, xs):
    return bilstm_states(p, name, xs)[:, 0].reshape(len(xs), -1)


def edges(source):
    """Section 2.3.1, as (sender, receiver) pairs."""
    tree = [(i + token.head, i) for i, token in enumerate(source) if token.head]
    joints = [i for i, token in enumerate(source) if i and token.opens_sentence]
    return tree + [(i - 1, i) for i in joints] + [(i, i - 1) for i in joints]


def aggregate(h, pairs):
    """Equation 4, over the nodes that send to each node."""
    return np.array(
        [np.mean([h[v], *(h[a] for a, b in pairs if b == v)], axis=0) for v in range(len(h))]
    )


def dynamic_graph(u, words, k):
    """Equation 3: the matrices of equation 5."""
    scores = np.maximum(words @ u, 0) @ np.maximum(words @ u, 0).T
    kept = np.full_like(scores, -np.inf)
    for v, row in enumerate(scores):
        for other in sorted(range(len(row)), key=lambda i: (i != v, -row[i].round(9)))[:k]:
            kept[v, other] = row[other]
    return softmax(kept, axis=1), softmax(kept.T, axis=1)


def renormalised(weights):
    root = np.diag(weights.sum(axis=1) ** -0.5)
    return 2 * [root @ weights @ root]


def graph_net(p, settings, h, words, pairs):
    """Equations 4 to 8, or what an ablation has in their place."""
    flipped, eye = [(b, a) for a, b in pairs], np.eye(len(h))
    graph = aggregate(eye, pairs), aggregate(eye, flipped)
    if settings.graph_net == "gcn":
        graph = renormalised(1.0 * (aggregate(eye, pairs + flipped) > 0))
    if settings.graph != "static":
        dynamic = dynamic_graph(p["graph.projection.kernel"], words, settings.neighbours)
        if settings.graph_net == "gcn":
            dynamic = renormalised(dynamic[0] + dynamic[0].T)
        share = sigmoid(p.get("graph.dynamic_logit", np.inf))
        graph = share * np.array(dynamic) + (1 - share) * np.array(graph)
    for hop in range(settings.hops):
        backward, forward = graph[0] @ h, graph[1] @ h
        if settings.graph_net == "gcn":
            w, b = (p[f"graph_net.layers.{hop}.{name}"] for name in ("kernel", "bias"))
            h = np.maximum(backward @ w + b, 0)
        elif settings.graph_net == "biggnn":
            h = gru(p, h, fuse(p, backward, forward))
        else:
            h = gru(p, h, forward if settings.graph_net == "forward" else backward)
    return h


def fuse(p, a, b):
    """Equation 7."""
    z = sigmoid(cat(a, b, a * b, a - b) @ p["graph_net.gate.kernel"] + p["graph_net.gate.bias"])
    return z * a + (1 - z) * b


def gru(p, h, x):
    """Equation 8."""
    z = sigmoid(cat(h, x) @ p["graph_net.gru.update.kernel"])
    r = sigmoid(cat(h, x) @ p["graph_net.gru.reset.kernel"])
    return (1 - z) * h + z * np.tanh(cat(r * h, x) @ p["graph_net.gru.candidate.kernel"])


class Model:
    def __init__(self, params, table, vocabulary, settings, example, bert=None):
        """`bert` is the passage's and the answer's contextual vectors."""
        self.p = p = {name: np.asarray(array, np.float64) for name, array in params.items()}
        self.table, self.vocabulary = table.astype(np.float64), vocabulary
        self.words = [token.word for token in example.source]
        self.settings, self.answer = settings, range(*example.answer)
        self.target = [*map(self.id, example.question), END]
        g = np.array([self.embed(self.id(word)) for word in self.words])
        a = g[slice(*example.answer)]
        bp, ba = bert or (g[:, :0], a[:, :0])
        words = cat(g, bp)
        if settings.features:
            words = cat(words, [*map(self.features, example.source)])
        words = cat(words, self.extra_features(len(words)))
        if settings.alignment in ("both", "word"):
            words = align(p["alignment.word_projection.kernel"], g, a, words, a)
        last = "alignment.passage_lstm", words
        if settings.alignment in ("both", "hidden"):
            hp, ha = bilstm(p, *last), bilstm(p, "alignment.answer_lstm", cat(a, ba))
            keys = cat(g, bp, hp), cat(a, ba, ha)
            x = align(p["alignment.hidden_projection.kernel"], *keys, hp, ha)
            last = "alignment.final_lstm", x
        self.nodes = bilstm(p, *last)
        if settings.residual and last[0] == "alignment.final_lstm":
            self.nodes += hp
        if settings.graph_net == "none":
            states = bilstm_states(p, *last)
            self.first = cat(states[-1, :, 0], states[0, :, 1])
        else:
            self.nodes = graph_net(p, settings, self.nodes, words, edges(example.source))
            self.graph = (self.nodes @ p["pool.kernel"]).max(axis=0)
            self.first = self.from_graph()

    def from_graph(self):
        return self.dense("first_h", self.graph), self.dense("first_c", self.graph)

    def extra_features(self, count):
        return np.zeros((count, 0))

    def features(self, token):
        return cat(
            self.p["features.case.embedding"][int(token.capital)],
            self.p["features.pos.embedding"][self.vocabulary.pos_tags.index(token.pos) + 1],
            self.p["features.ner.embedding"][self.vocabulary.ner_tags.index(token.ner) + 1],
        )

    def dense(self, name, x):
        return x @ self.p[f"decoder.{name}.kernel"] + self.p.get(f"decoder.{name}.bias", 0)

    def id(self, word):
        if word in self.vocabulary.words:
            return FIRST_WORD + self.vocabulary.words.index(word)
        return len(self.table) + self.words.index(word) if word in self.words else UNKNOWN

    def embed(self, i):
        if i >= len(self.table) and self.settings.unknown_words == "zero":
            return np.zeros(self.table.shape[1])
        return self.table[i if i < len(self.table) else UNKNOWN]

    def steps(self, inputs):
        """Appendix A: for each input, the extended distribution and the coverage loss."""
        dense, (h, c) = self.dense, self.first
        context, coverage = np.zeros_like(h), np.zeros(len(self.words))
        for token in inputs:
            word = self.embed(token)
            x = dense("word_input", word) + dense("context_input", context)
            h, c = lstm(dense("gates", cat(x, h)), c)
            inside = dense("key", self.nodes) + dense("query", cat(h, c))
            inside += np.outer(coverage, self.p["decoder.coverage_vector"])
            attention = softmax(np.tanh(inside) @ self.p["decoder.score_vector"])
            context = attention @ self.nodes
            gate = sigmoid(dense("copy_gate", cat(word, h, c, context)))[0]
            logits = self.table @ np.tanh(dense("output", cat(h, context)))
            extended = np.zeros(len(self.table) + len(self.words))
            extended[END : len(self.table)] = (1 - gate) * softmax(logits[END:])
            for source_word, share in zip(self.words, attention, strict=True):
                extended[self.id(source_word)] += gate * share
            yield extended, np.minimum(attention, coverage).sum()
            coverage = coverage + attention

    def log_prob(self, tokens):
        steps = self.steps([START, *tokens[:-1]])
        return sum(np.log(p[token]) for (p, _), token in zip(steps, tokens, strict=True))

    def lm_loss(self, coverage_weight, forced=None):
        """Equation 10. A step that is not `forced` is fed the best token of the step before."""
        inputs, loss = [START], 0
        for t, token in enumerate(self.target):
            p, covloss = list(self.steps(inputs))[-1]
            loss += coverage_weight * covloss - np.log(p[token])
            p[UNKNOWN] = 0
            is_last = t + 1 == len(self.target)
            inputs.append(token if forced is None or is_last or forced[t + 1] else p.argmax())
        return loss
