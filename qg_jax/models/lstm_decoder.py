"""The LSTM decoder with attention, copy gate and coverage (appendix A)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from qg_jax.decoding.pointer import coverage_loss
from qg_jax.interfaces import Batch, Readout
from qg_jax.layers.attention import additive_scores
from qg_jax.layers.dense import linear, product_flops
from qg_jax.layers.recurrent import lstm_cell
from qg_jax.layers.scan import Kernels, Multiply, multiplier, recur
from qg_jax.numerics import masked_softmax
from qg_jax.text.vocab import PAD


class Memory(NamedTuple):
    nodes: Float[Array, "batch source hidden"]
    keys: Float[Array, "batch source hidden"]
    real: Bool[Array, "batch source"]
    first_h: Float[Array, "batch hidden"]
    first_c: Float[Array, "batch hidden"]
    word_dropout: Float[Array, "batch 1 embed"]
    output_dropout: Float[Array, "batch 1 hidden"]


class State(NamedTuple):
    h: Float[Array, "batch slot hidden"]
    c: Float[Array, "batch slot hidden"]
    context: Float[Array, "batch slot hidden"]
    coverage: Float[Array, "batch slot source"]


class LSTMDecoder(nnx.Module):
    def __init__(self, embed: int, hidden: int, from_graph: bool, rngs: nnx.Rngs) -> None:
        def vector() -> nnx.Param:
            return nnx.Param(jax.nn.initializers.xavier_uniform()(rngs.params(), (hidden, 1))[:, 0])

        self.from_graph, self.dropped = from_graph, hidden
        if from_graph:
            self.first_h = linear(hidden, hidden, rngs)
            self.first_c = linear(hidden, hidden, rngs)
        # One map of [word; context], in two parts so that the word's can run outside the scan.
        self.word_input = linear(embed, embed, rngs)
        self.context_input = linear(hidden, embed, rngs, bias=False)
        self.gates = linear(embed + hidden, 4 * hidden, rngs)
        self.key = linear(hidden, hidden, rngs, bias=False)
        self.query = linear(2 * hidden, hidden, rngs, bias=False)
        self.coverage_vector = vector()
        self.score_vector = vector()
        self.output = linear(2 * hidden, embed, rngs, bias=False)
        self.copy_gate = linear(embed + 3 * hidden, 1, rngs)

    def remember(
        self, batch: Batch, nodes: Array, summary: Any, word_dropout: Array, output_dropout: Array
    ) -> Memory:
        """`summary` is the pooled graph, or else the encoder's final h and c."""
        h, c = (self.first_h(summary), self.first_c(summary)) if self.from_graph else summary
        return Memory(
            nodes, self.key(nodes), batch.source != PAD, h, c, word_dropout, output_dropout
        )

    def start(self, memory: Memory, slots: int) -> State:
        h, c = (jnp.repeat(x[:, None], slots, axis=1) for x in (memory.first_h, memory.first_c))
        coverage = jnp.zeros((*h.shape[:2], memory.real.shape[1]))
        return State(h, c, jnp.zeros_like(h), coverage)

    def step(
        self, memory: Memory, state: State, tokens: Int[Array, "batch slot"], embed: Callable
    ) -> tuple[Readout, State]:
        words = embed(tokens) * memory.word_dropout
        kernels, constants = self._recurrence(memory)
        state, trace = _advance(multiplier(kernels), constants, state, self.word_input(words))
        return self._read(memory, words, *trace), state

    def unroll(
        self, memory: Memory, tokens: Int[Array, "batch slot time"], embed: Callable, steps: Array
    ) -> Readout:
        words = jnp.moveaxis(embed(tokens), 2, 0) * memory.word_dropout
        state = self.start(memory, words.shape[2])
        traces = recur(_advance, *self._recurrence(memory), state, self.word_input(words), steps)
        return jax.tree.map(lambda x: jnp.moveaxis(x, 0, 2), self._read(memory, words, *traces))

    def setup_flops(self, source: int) -> int:
        first = product_flops(self.first_h, self.first_c) if self.from_graph else 0
        return first + source * product_flops(self.key)

    def step_flops(self, source: int) -> int:
        return product_flops(self) - self.setup_flops(1) + 4 * source * self.key.out_features

    def _recurrence(self, memory: Memory) -> tuple[Kernels, Any]:
        """The kernels and the constants of `_advance`."""
        assert self.gates.bias is not None
        layers = {"context": self.context_input, "gates": self.gates, "query": self.query}
        kernels = {name: layer.kernel[...] for name, layer in layers.items()}
        vectors = self.gates.bias[...], self.coverage_vector[...], self.score_vector[...]
        real = memory.real.astype(jnp.float32)
        return kernels | {"nodes": memory.nodes}, (memory.keys, real, *vectors)

    def _read(self, memory: Memory, words: Array, seen: State, attention: Array) -> Readout:
        h = seen.h * memory.output_dropout
        gate_input = jnp.concatenate([words, h, seen.c, seen.context], axis=-1)
        return Readout(
            features=jnp.tanh(self.output(jnp.concatenate([h, seen.context], axis=-1))),
            attention=attention,
            copy_logit=self.copy_gate(gate_input)[..., 0],
            coverage_penalty=coverage_loss(attention, seen.coverage),
        )


def _advance(
    multiply: Multiply, constants: Any, state: State, word_input: Array
) -> tuple[State, tuple[State, Array]]:
    """The recurrence alone. Its trace has the new state, but the coverage from before."""
    keys, real, bias, coverage_vector, score_vector = constants
    inputs = word_input + multiply("context", state.context)
    h, c = lstm_cell(multiply("gates", jnp.concatenate([inputs, state.h], axis=-1)) + bias, state.c)
    query = multiply("query", jnp.concatenate([h, c], axis=-1))
    scores = additive_scores(keys, query, state.coverage, coverage_vector, score_vector)
    attention = masked_softmax(scores, real[:, None] > 0)
    seen = State(h, c, multiply("nodes", attention), state.coverage)
    return seen._replace(coverage=state.coverage + attention), (seen, attention)
