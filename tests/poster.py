"""The Transformer in plain float64 NumPy, on words: one example, one head, one step at a time."""

import numpy as np
from scipy.special import expit, softmax

from qg_jax.text.vocab import END, START, UNKNOWN


def normalised(x):
    return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)


class Model:
    def __init__(self, params, table, vocabulary, settings, example):
        self.p = {name: np.asarray(array, np.float64) for name, array in params.items()}
        self.table, self.vocabulary, self.settings = table, vocabulary, settings
        self.words, self.held = [token.word for token in example.source], {}
        for token in example.source if settings.placeholders else ():
            if token.ner != "O" and token.word not in self.held:
                self.held[token.word] = f"X_{len(self.held) + 1}"
        self.source = [*map(self.id, self.words)]
        ids = [*map(self.id, example.question), END]
        can_copy = self.source if settings.copy else ()
        self.target = [i if i < vocabulary.output_size or i in can_copy else UNKNOWN for i in ids]
        x = self.inputs("source_input", self.source)[1]
        for n in range(settings.blocks):
            normal = self.norm(f"encoder.{n}.own.norm", x)
            x = self.feed(f"encoder.{n}", x + self.attend(f"encoder.{n}.own", normal, normal)[0])
        self.memory = self.norm("encoder_norm", x)

    def id(self, word):
        if (word := self.held.get(word, word)) in self.vocabulary.words:
            return 4 + self.vocabulary.words.index(word)
        return len(self.table) + self.words.index(word) if word in self.words else UNKNOWN

    def dense(self, name, x):
        return x @ self.p[f"{name}.kernel"] + self.p.get(f"{name}.bias", 0)

    def norm(self, name, x):
        return normalised(x) * self.p[f"{name}.scale"] + self.p[f"{name}.shift"]

    def inputs(self, name, ids):
        table = self.table.astype(np.float64)
        table[: len(self.p["words.learned"])] += self.p["words.learned"]
        unknown = table[UNKNOWN] * (self.settings.unknown_words == "token")
        vectors = np.array([table[i] if i < len(table) else unknown for i in ids])
        x = normalised(self.dense(name, vectors))
        half = x.shape[1] // 2
        angles = np.outer(range(len(ids)), 10_000.0 ** -(np.arange(half) / half))
        return x, x + np.hstack([np.sin(angles), np.cos(angles)])

    def attend(self, name, x, others):
        parts = (
            np.hsplit(self.dense(f"{name}.{part}", y), self.settings.heads)
            for part, y in (("query", x), ("key", others), ("value", others))
        )
        heads = [
            (softmax(q @ k.T / np.sqrt(q.shape[1]), axis=1), v)
            for q, k, v in zip(*parts, strict=True)
        ]
        heard = self.dense(f"{name}.merge", np.hstack([weights @ v for weights, v in heads]))
        return heard, np.mean([weights for weights, _ in heads], axis=0)

    def feed(self, name, x):
        inner = self.dense(f"{name}.feed.widen", self.norm(f"{name}.feed.norm", x))
        return x + self.dense(f"{name}.feed.narrow", np.maximum(inner, 0))

    def loss(self):
        inputs, x = self.inputs("question_input", [START, *self.target[:-1]])
        for n in range(self.settings.blocks):
            name = f"decoder.{n}"
            normal = self.norm(f"{name}.own.norm", x)
            x = x + [
                self.attend(f"{name}.own", normal[[t]], normal[: t + 1])[0][0]
                for t in range(len(x))
            ]
            heard, attention = self.attend(
                f"{name}.cross", self.norm(f"{name}.cross.norm", x), self.memory
            )
            x = self.feed(name, x + heard)
        x, size, total = self.norm("decoder_norm", x), self.vocabulary.output_size, 0
        for t, token in enumerate(self.target):
            logits = self.p["words.output_kernel"] @ x[t] + self.p["words.output_bias"]
            generated, gate = softmax(logits[END:size])[token - END] if token < size else 0, 0
            if self.settings.copy:
                context = self.dense("gate_source", attention[t] @ self.memory)
                gate = expit(context + self.dense("gate", np.concatenate([x[t], inputs[t]])))[0]
            total -= np.log(
                (1 - gate) * generated + gate * attention[t] @ np.equal(self.source, token)
            )
        return total
