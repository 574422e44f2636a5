"""The Deep Alignment Network (section 2.2): the answer, aligned to each word of the passage."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from qg_jax.layers.dense import linear, product_flops
from qg_jax.layers.recurrent import BiLSTM
from qg_jax.numerics import masked_softmax
from qg_jax.settings import ModelSettings


class Text(NamedTuple):
    """A passage or an answer, embedded. A part that the model lacks has width 0."""

    vectors: Float[Array, "batch word embed"]
    contextual: Float[Array, "batch word contextual"]
    real: Bool[Array, "batch word"]


class Aligned(NamedTuple):
    word_level: Float[Array, "batch source inputs"]  # What the first BiLSTM read.
    states: Float[Array, "batch source hidden"]
    final: tuple[Array, Array] | None  # The last BiLSTM's h and c, where no graph network follows.


def soft_align(
    project: nnx.Linear,
    passage_keys: Float[Array, "batch source keys"],
    answer_keys: Float[Array, "batch answer keys"],
    passage_values: Float[Array, "batch source a"],
    answer_values: Float[Array, "batch answer b"],
    real_answer: Bool[Array, "batch answer"],
) -> Float[Array, "batch source a+b"]:
    """Equations 1 and 2."""
    scores = jax.nn.relu(project(passage_keys)) @ jax.nn.relu(project(answer_keys)).mT
    beta = masked_softmax(scores, real_answer[:, None, :])
    return _join(passage_values, beta @ answer_values)


class DeepAlignment(nnx.Module):
    """With neither level, only the first BiLSTM is left, and the answer is never read."""

    def __init__(
        self, settings: ModelSettings, embed: int, contextual: int, features: int, rngs: nnx.Rngs
    ) -> None:
        self.settings, hidden, word = settings, settings.hidden_size, embed + contextual
        self.word_level_size = word + features + embed * settings.aligns_words
        if settings.aligns_words:
            self.word_projection = linear(embed, hidden, rngs, bias=False)
        self.passage_lstm = BiLSTM(self.word_level_size, hidden, rngs)
        if settings.aligns_states:
            self.answer_lstm = BiLSTM(word, hidden, rngs)
            self.hidden_projection = linear(word + hidden, hidden, rngs, bias=False)
            self.final_lstm = BiLSTM(2 * hidden, hidden, rngs)

    def __call__(
        self,
        passage: Text,
        features: Float[Array, "batch source features"],
        answer: Text,
        dropout: list[Float[Array, "batch 1 hidden"]],
    ) -> Aligned:
        """`dropout` has a mask for the output of each of the three BiLSTMs."""
        word_level = _join(passage.vectors, passage.contextual, features)
        if self.settings.aligns_words:
            keys = passage.vectors, answer.vectors
            word_level = soft_align(
                self.word_projection, *keys, word_level, answer.vectors, answer.real
            )
        last, inputs, mask = self.passage_lstm, word_level, dropout[0]
        if self.settings.aligns_states:
            states = self.passage_lstm(word_level, passage.real) * dropout[0]
            answer_words = _join(answer.vectors, answer.contextual)
            answer_states = self.answer_lstm(answer_words, answer.real) * dropout[1]
            keys = (
                _join(passage.vectors, passage.contextual, states),
                _join(answer_words, answer_states),
            )
            inputs = soft_align(self.hidden_projection, *keys, states, answer_states, answer.real)
            last, mask = self.final_lstm, dropout[2]
        if self.settings.graph_net != "none":
            outputs, final = last(inputs, passage.real), None
        else:
            outputs, final = last.with_final_state(inputs, passage.real)
        outputs *= mask
        if self.settings.residual and self.settings.aligns_states:
            outputs += states
        return Aligned(word_level, outputs, final)

    def flops(self, source: int, answer: int) -> int:
        hidden, total = self.settings.hidden_size, source * product_flops(self.passage_lstm)
        if self.settings.aligns_words:
            total += (source + answer) * product_flops(self.word_projection)
            total += 2 * source * answer * (hidden + self.word_projection.in_features)
        if self.settings.aligns_states:
            total += source * product_flops(self.hidden_projection, self.final_lstm)
            total += answer * product_flops(self.hidden_projection, self.answer_lstm)
            total += 4 * source * answer * hidden
        return total


def _join(*parts: Array) -> Array:
    return jnp.concatenate(parts, axis=-1)
