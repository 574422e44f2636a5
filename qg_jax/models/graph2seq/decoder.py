"""The paper's decoder (section 2.4 and appendix A): an LSTM with attention, coverage and copying.

At step t, with the last word's vector y, the node embeddings n and the state s = [h; c]:

    s_t        = LSTM(W [y; context_(t-1)], s_(t-1))                    advance
    attention  = softmax_i v . tanh(W n_i + W s_t + w coverage_i)       attend
    context_t  = sum_i attention_i n_i                                  attend
    coverage   = the sum of all earlier steps' attention                attend
    features   = tanh(W [h_t; context_t])                               read_out
    1 - p_gen  = sigmoid(W [y; s_t; context_t])                         read_out

`heads/pointer.py` then mixes the softmax of the features with the attention, by p_gen.
"""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from qg_jax.interfaces import Batch, Readout
from qg_jax.kernels.attention import additive_scores
from qg_jax.kernels.products import project, tiled
from qg_jax.kernels.rows import Shared, map_by_length
from qg_jax.kernels.scan import Kernels, Multiply, Recurrence, multiplier, recur
from qg_jax.models.graph2seq.interfaces import DecoderDropout, Embed, Encoded
from qg_jax.models.heads.pointer import coverage_loss
from qg_jax.models.layers.dense import linear
from qg_jax.models.layers.recurrent import LSTMState, lstm_cell
from qg_jax.numerics import masked_softmax
from qg_jax.text.vocab import PAD


class Memory(NamedTuple):
    nodes: Float[Array, "batch source hidden"]
    keys: Float[Array, "batch source hidden"]  # The nodes' part in the attention scores.
    real: Bool[Array, "batch source"]
    first: LSTMState
    dropout: DecoderDropout
    kernels: Shared  # By name, and laid out once for all steps.


class State(NamedTuple):
    h: Float[Array, "batch slot hidden"]
    c: Float[Array, "batch slot hidden"]
    context: Float[Array, "batch slot hidden"]
    coverage: Float[Array, "batch slot source"]


class Constants(NamedTuple):
    """What every step reads besides its matrices, which `multiply` holds."""

    keys: Float[Array, "batch source hidden"]
    real: Float[Array, "batch source"]
    input_bias: Float[Array, "embed"]
    gate_bias: Float[Array, "4*hidden"]
    coverage_vector: Float[Array, "hidden"]
    score_vector: Float[Array, "hidden"]


class Output(NamedTuple):
    """Of one step of the recurrence."""

    h: Float[Array, "... hidden"]
    c: Float[Array, "... hidden"]
    context: Float[Array, "... hidden"]
    coverage: Float[Array, "... source"]  # From before the step.
    attention: Float[Array, "... source"]


def advance(
    multiply: Multiply, constants: Constants, state: State, word: Float[Array, "batch slot embed"]
) -> tuple[State, Output]:
    """One step. The LSTM reads the last word and the last context (input feeding)."""
    inputs = multiply("input", _join(word, state.context)) + constants.input_bias
    gates = multiply("gates", _join(inputs, state.h)) + constants.gate_bias
    return attend(multiply, constants, lstm_cell(gates, state.c), state.coverage)


def attend(
    multiply: Multiply, constants: Constants, s: LSTMState, coverage: Array
) -> tuple[State, Output]:
    """Additive attention from the new state to the nodes, which the coverage steers."""
    query = multiply("query", _join(s.h, s.c))
    scores = additive_scores(
        constants.keys, query, coverage, constants.coverage_vector, constants.score_vector
    )
    attention = masked_softmax(scores, constants.real[:, None] > 0)
    context = multiply("nodes", attention)
    output = Output(s.h, s.c, context, coverage, attention)
    return State(s.h, s.c, context, coverage + attention), output


class LSTMDecoder(nnx.Module):
    """A `Decoder`, with the weights of the equations above."""

    def __init__(self, embed: int, hidden: int, from_graph: bool, rngs: nnx.Rngs) -> None:
        def vector() -> nnx.Param:
            return nnx.Param(jax.nn.initializers.xavier_uniform()(rngs.params(), (hidden, 1))[:, 0])

        self.output_dropout_size = hidden
        if from_graph:
            self.first_h = linear(hidden, hidden, rngs)
            self.first_c = linear(hidden, hidden, rngs)
        # One map of [word; context], which is stored in two parts.
        self.word_input = linear(embed, embed, rngs)
        self.context_input = linear(hidden, embed, rngs, bias=False)
        self.gates = linear(embed + hidden, 4 * hidden, rngs)
        self.key = linear(hidden, hidden, rngs, bias=False)
        self.query = linear(2 * hidden, hidden, rngs, bias=False)
        self.coverage_vector = vector()
        self.score_vector = vector()
        self.output = linear(2 * hidden, embed, rngs, bias=False)
        self.copy_gate = linear(embed + 3 * hidden, 1, rngs)

    def memory(self, batch: Batch, encoded: Encoded, dropout: DecoderDropout) -> Memory:
        """The first h and c are two linear maps of the graph's embedding."""
        first = encoded.final
        if encoded.graph is not None:
            first = LSTMState(self.first_h(encoded.graph), self.first_c(encoded.graph))
        assert first is not None
        kernels = {
            "input": jnp.concatenate([self.word_input.kernel[...], self.context_input.kernel[...]]),
            "gates": self.gates.kernel[...],
            "query": self.query.kernel[...],
            "output": self.output.kernel[...],
        }
        nodes, shared = encoded.nodes, Shared(jax.tree.map(tiled, kernels))
        return Memory(nodes, self.key(nodes), batch.source != PAD, first, dropout, shared)

    def start(self, memory: Memory, slots: int) -> State:
        h, c = (jnp.repeat(x[:, None], slots, axis=1) for x in memory.first)
        coverage = jnp.zeros((*h.shape[:2], memory.real.shape[1]))
        return State(h, c, jnp.zeros_like(h), coverage)

    def step(
        self, memory: Memory, state: State, tokens: Int[Array, "batch slot"], embed: Embed
    ) -> tuple[Readout, State]:
        words = embed(tokens) * memory.dropout.words
        kernels, constants = self._weights(memory)
        state, output = advance(multiplier(kernels), constants, state, words)
        return self.read_out(memory, words, output), state

    def unroll(
        self,
        memory: Memory,
        tokens: Int[Array, "batch slot time"],
        embed: Embed,
        lengths: Int[Array, "batch"],
        states: State | None,
    ) -> Readout:
        def scan(rows: tuple[Memory, Array], steps: Array) -> Readout:
            memory, tokens = rows
            words = jnp.moveaxis(embed(tokens), 2, 0) * memory.dropout.words
            first = self.start(memory, words.shape[2])
            given = Recurrence(*self._weights(memory), first, words)
            outputs = recur(advance, given, steps, states)
            return jax.tree.map(
                lambda x: jnp.moveaxis(x, 0, 2), self.read_out(memory, words, outputs)
            )

        if states is not None:
            return scan((memory, tokens), lengths.max())
        return map_by_length(scan, (memory, tokens), lengths)

    def read_out(self, memory: Memory, words: Array, output: Output) -> Readout:
        """The features and the copy gate. Nothing recurrent depends on them."""
        h = output.h * memory.dropout.output
        features = jnp.tanh(project(_join(h, output.context), memory.kernels.value["output"]))
        gate = _score(self.copy_gate, words, h, output.c, output.context)
        penalty = coverage_loss(output.attention, output.coverage)
        return Readout(features, output.attention, gate, penalty)

    def _weights(self, memory: Memory) -> tuple[Kernels, Constants]:
        assert self.word_input.bias is not None and self.gates.bias is not None
        kernels = {name: memory.kernels.value[name] for name in ("input", "gates", "query")}
        vectors = self.word_input.bias, self.gates.bias, self.coverage_vector, self.score_vector
        real = memory.real.astype(jnp.float32)
        constants = Constants(memory.keys, real, *(x[...] for x in vectors))
        return kernels | {"nodes": memory.nodes}, constants


def _score(layer: nnx.Linear, *parts: Array) -> Array:
    """A layer's one output for the joined parts. Joining them would cost a GPU a kernel."""
    assert layer.bias is not None
    ends = list(itertools.accumulate(part.shape[-1] for part in parts[:-1]))
    weights = jnp.split(layer.kernel[:, 0].astype(jnp.float32), ends)
    return sum(((x * w).sum(axis=-1) for x, w in zip(parts, weights, strict=True)), layer.bias[0])


def _join(*parts: Array) -> Array:
    return jnp.concatenate(parts, axis=-1)
