"""The encoder and decoder, with relative positions, and a cache that beams never copy."""

import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Key

from qg_jax.interfaces import Batch, InPlace, Readout, Weights
from qg_jax.kernels.products import row_major
from qg_jax.kernels.real_rows import project_real
from qg_jax.kernels.rows import over_prefix
from qg_jax.kernels.softmax import OutputLayer
from qg_jax.kernels.trained_softmax import TrainedLayer
from qg_jax.models.contextual.embedding import PRETRAINED
from qg_jax.models.contextual.network import Network
from qg_jax.models.heads.softmax import SoftmaxHead
from qg_jax.models.layers.dropout import Mask, Site, variational_masks
from qg_jax.models.layers.embeddings import Frozen
from qg_jax.models.t5.lora import Adapter, added
from qg_jax.models.t5.settings import T5Settings
from qg_jax.numerics import IMPOSSIBLE, masked_softmax
from qg_jax.text.vocab import END, PAD, Vocabulary


class KeysAndValues(NamedTuple):
    keys: Float[Array, "batch head size position"]  # A CPU's product is 3 times as fast this way.
    values: Float[Array, "batch head position size"]

    @classmethod
    def of(cls, keys: Array, values: Array) -> "KeysAndValues":
        """From two arrays with the values' axes."""
        return cls(keys.mT, values)


class Memory(NamedTuple):
    source: list[KeysAndValues]  # For each decoder block.
    real: Bool[Array, "batch source"]
    dropout: list[Mask]  # One for each of the decoder's residual branches.


class State(NamedTuple):
    """Each step writes every slot's key and value once, and search never moves them.

    A beam instead carries the slots in which its earlier tokens were written.
    """

    time: Int[Array, "batch slot"]  # The same everywhere.
    ancestors: Int[Array, "batch slot length"]
    cache: InPlace  # For each block, with a position for each time and slot.


class Output(nnx.Module):
    """The pretrained output layer. In the first T5s it is the embedding."""

    def __init__(self, matrix: nnx.Variable, size: int) -> None:
        self.matrix, self.size = matrix, size

    def layer(self) -> OutputLayer:
        matrix = self.matrix.get_value()
        ids = np.arange(len(matrix))
        bias = np.where((ids >= END) & (ids < self.size), 0, IMPOSSIBLE).astype(np.float32)
        return TrainedLayer(matrix, jnp.asarray(bias), self.size)

    def resize(self, old_ids: Int[np.ndarray, "outputs"]) -> None:
        raise ValueError("T5's pieces spell every word, and cannot be changed.")


class T5(nnx.Module):
    """A `Seq2Seq`. Its source is a prompt that marks the answer."""

    stored_names: ClassVar = {"given.": PRETRAINED}

    def __init__(
        self,
        settings: T5Settings,
        vocabulary: Vocabulary,
        embed: int,
        network: Network,
        rngs: nnx.Rngs,
    ) -> None:
        about, variable = network.description, Frozen if settings.lora_rank else nnx.Param
        self.heads, self.epsilon, self.layers = (
            about["heads"],
            about["epsilon"],
            (*about["layers"],),
        )
        self.is_gated, self.max_distance = about["activation"] == "gelu", about["max_distance"]
        self.width, self.dropout_rate = network.weights["pieces"].shape[1], settings.block_dropout
        self.output_scale = self.width**-0.5 if about["scales_output"] else 1
        self.given = nnx.Dict({n: variable(jnp.zeros(x.shape)) for n, x in network.weights.items()})
        output = self.given["output_kernel" if "output_kernel" in network.weights else "pieces"]
        self.head = SoftmaxHead(Output(output, vocabulary.size))
        adapted = {
            name.removesuffix("_kernel"): x.shape
            for name, x in sorted(network.weights.items())
            if settings.lora_rank and name.endswith("_kernel") and name != "output_kernel"
        }
        self.lora: Any = nnx.Dict(
            {
                name: Adapter(inputs, outputs, self._parts(name), settings.lora_rank, rngs)
                for name, (outputs, inputs) in adapted.items()
            }
        )

    @staticmethod
    def merged(params: Weights, pretrained: Weights) -> Weights:
        """The weights for rank 0 that give the same function."""
        weights = dict(pretrained)
        for name in pretrained:
            stem = "lora." + name.removeprefix(PRETRAINED).removesuffix("_kernel")
            if (down := params.get(f"{stem}.down_kernel")) is not None:
                weights[name] = added(pretrained[name], down, params[f"{stem}.up_kernel"])
        return weights

    def encode(self, batch: Batch, keys: Key[Array, "batch"] | None) -> Memory:
        (encoders, decoders), site = self.layers, Site(self.width, self.dropout_rate)
        sites = 2 * encoders * [site], 3 * decoders * [site]
        own, later = variational_masks(keys, len(batch.source), sites)
        x, real, masks = self._weight("pieces")[batch.source], batch.source != PAD, iter(own)
        places = np.arange(real.shape[1])
        bias = self._position_bias("encoder", places - places[:, None])
        for block in (f"encoder{n}" for n in range(encoders)):
            query, *attended = self._heads(f"{block}_self", self._norm(f"{block}_self", x), real)
            context = _attend(query, KeysAndValues.of(*attended), bias, real[:, None, None])
            x += self._linear(f"{block}_self_merge", context, real)[0] * next(masks)
            x += self._feed_forward(block, x, real) * next(masks)
        x = self._norm("encoder", x)
        source = [
            KeysAndValues.of(*self._heads(f"decoder{n}_cross", x, real)) for n in range(decoders)
        ]
        # XLA would otherwise move their transposes into a search's loop.
        return Memory(jax.tree.map(row_major, source), real, later)

    def start(self, memory: Memory, slots: int, length: int) -> State:
        rows, heads, _, size = memory.source[0].values.shape
        blank = jnp.zeros((rows, heads, length * slots, size))
        cache = InPlace(len(memory.source) * [KeysAndValues.of(blank, blank)])
        ancestors = jnp.zeros((rows, slots, length), jnp.int32)
        return State(ancestors[..., 0], ancestors, cache)

    def step(
        self, memory: Memory, state: State, tokens: Int[Array, "batch slot"]
    ) -> tuple[Readout, State]:
        t, (rows, slots, length) = state.time[0, 0], state.ancestors.shape
        times, own = np.arange(length), np.arange(slots)
        ancestors = jnp.where(times == t, own[:, None], state.ancestors)
        visible = (ancestors[..., None] == own) & (times <= t)[:, None]
        bias = self._position_bias("decoder", times - times[:, None])[:, t]
        cache: list[KeysAndValues] = []

        def attend(query: Array, keys: Array, values: Array) -> Array:
            cache.append(_written(state.cache.value[len(cache)], keys, values, t * slots))
            seen = visible.reshape(rows, 1, slots, -1)
            by_position = jnp.repeat(bias, slots, axis=-1)[:, None]
            return _attend_to_first((t + 1) * slots, query, cache[-1], by_position, seen)

        features = self._decode(memory, tokens, attend)
        return Readout(features), State(state.time + 1, ancestors, InPlace(cache))

    def unroll(
        self, memory: Memory, tokens: Int[Array, "batch slot time"], states: State | None = None
    ) -> Readout:
        rows, slots, length = tokens.shape
        times = np.arange(length)
        bias, causal = self._position_bias("decoder", times - times[:, None]), np.tri(length) > 0

        def apart(x: Array) -> Array:
            """A slot becomes a row of its own."""
            x = x.reshape(rows, self.heads, slots, length, -1)
            return x.swapaxes(1, 2).reshape(rows * slots, self.heads, length, -1)

        def attend(query: Array, *new: Array) -> Array:
            context = _attend(apart(query), KeysAndValues.of(*map(apart, new)), bias, causal)
            return context.reshape(rows, slots * length, -1)

        features = self._decode(memory, tokens.reshape(rows, -1), attend)
        return Readout(features.reshape(*tokens.shape, -1))

    def links(self, batch: Batch) -> None:
        return None

    def _decode(self, memory: Memory, tokens: Int[Array, "batch position"], attend: Any) -> Array:
        """All slots are positions of one row, so they share its source's keys and values."""
        x, real, masks = self._weight("pieces")[tokens], tokens != PAD, iter(memory.dropout)
        for n, source in enumerate(memory.source):
            block = f"decoder{n}"
            query, *new = self._heads(f"{block}_self", self._norm(f"{block}_self", x), real)
            context = attend(query, *new)
            x += self._linear(f"{block}_self_merge", context, real)[0] * next(masks)
            (query,) = self._heads(f"{block}_query", self._norm(f"{block}_cross", x), real)
            context = _attend(query, source, 0, memory.real[:, None, None])
            x += self._linear(f"{block}_cross_merge", context, real)[0] * next(masks)
            x += self._feed_forward(block, x, real) * next(masks)
        return self._norm("decoder", x) * self.output_scale

    def _feed_forward(self, block: str, x: Array, real: Array) -> Array:
        wide = self._linear(f"{block}_widen", self._norm(f"{block}_feed", x), real)
        active = jax.nn.gelu(wide[0]) * wide[1] if self.is_gated else jax.nn.relu(wide[0])
        return self._linear(f"{block}_narrow", active, real)[0]

    def _heads(
        self, name: str, x: Array, real: Array
    ) -> list[Float[Array, "batch head position size"]]:
        split = (part.reshape(*x.shape[:2], self.heads, -1) for part in self._linear(name, x, real))
        return [part.swapaxes(1, 2) for part in split]

    def _linear(self, name: str, x: Array, real: Array) -> list[Array]:
        joined = project_real(x, self._weight(f"{name}_kernel"), real)
        parts = jnp.split(joined, self._parts(name), axis=-1)
        return list(map(jnp.add, parts, self.lora[name](x))) if name in self.lora else parts

    def _parts(self, name: str) -> int:
        return {"self": 3, "cross": 2, "widen": 1 + self.is_gated}.get(name.rpartition("_")[2], 1)

    def _norm(self, name: str, x: Array) -> Array:
        """By the root mean square, with no centring and no shift."""
        scale = lax.rsqrt((x * x).mean(axis=-1, keepdims=True) + self.epsilon)
        return x * scale * self._weight(f"{name}_scale")

    def _position_bias(self, side: str, offsets: np.ndarray) -> Float[Array, "head query key"]:
        table = self._weight(f"{side}_position_bias")
        buckets = relative_buckets(offsets, len(table), self.max_distance, side == "encoder")
        return jnp.moveaxis(table[buckets], -1, 0)

    def _weight(self, name: str) -> Array:
        return self.given[name].get_value()


def relative_buckets(
    offsets: np.ndarray, count: int, farthest: int, is_two_way: bool
) -> np.ndarray:
    """Of a key's offset from its query. Near ones have a bucket each, and far ones share."""
    count //= 1 + is_two_way
    distance, exact = np.abs(offsets) if is_two_way else np.maximum(-offsets, 0), count // 2
    # In float32, since T5 was trained with its rounding at the buckets' edges.
    share = np.log(np.maximum(distance, 1).astype(np.float32) / exact) / math.log(farthest / exact)
    far = np.minimum(exact + (share * (count - exact)).astype(int), count - 1)
    return np.where(distance < exact, distance, far) + count * (is_two_way & (offsets > 0))


def _attend(
    query: Float[Array, "batch head query size"], to: KeysAndValues, bias: Any, visible: Any
) -> Float[Array, "batch query width"]:
    """T5 does not scale its scores."""
    context = masked_softmax(query @ to.keys + bias, visible) @ to.values
    return context.swapaxes(1, 2).reshape(len(query), query.shape[2], -1)


def _attend_to_first(
    count: Int[Array, ""], query: Array, to: KeysAndValues, bias: Array, visible: Array
) -> Array:
    """Only the first `count` positions are visible, so any prefix that holds them will do."""

    def within(n: int) -> Array:
        first = KeysAndValues(to.keys[..., :n], to.values[:, :, :n])
        return _attend(query, first, bias[..., :n], visible[..., :n])

    return over_prefix(within, count, to.keys.shape[-1])


def _written(cache: KeysAndValues, keys: Array, values: Array, position: Array) -> KeysAndValues:
    return KeysAndValues(
        lax.dynamic_update_slice_in_dim(cache.keys, row_major(keys.mT), position, axis=3),
        lax.dynamic_update_slice_in_dim(cache.values, values, position, axis=2),
    )
