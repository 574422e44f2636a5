"""The whole model: an encoder and a decoder of blocks, and a pointer on the last attention."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Key

from qg_jax.interfaces import Batch, Readout
from qg_jax.models.contextual.embedding import ContextualEmbedding
from qg_jax.models.contextual.network import Network
from qg_jax.models.heads.pointer import PointerHead, coverage_loss
from qg_jax.models.heads.projection import projection_for
from qg_jax.models.heads.softmax import SoftmaxHead
from qg_jax.models.layers.dense import linear
from qg_jax.models.layers.dropout import Mask, Site, variational_masks
from qg_jax.models.layers.embeddings import FeatureEmbedding, WordEmbedding
from qg_jax.models.transformer.blocks import (
    DecoderBlock,
    DecoderDropout,
    EncoderBlock,
    EncoderDropout,
    KeysAndValues,
    LayerNorm,
    UpdateCache,
    sinusoids,
)
from qg_jax.models.transformer.settings import TransformerSettings
from qg_jax.numerics import IMPOSSIBLE, layer_norm
from qg_jax.text.vocab import PAD, Vocabulary


class Dropout(NamedTuple):
    contextual: Mask
    source_words: Mask
    question_words: Mask
    decoder: list[DecoderDropout]
    encoder: list[EncoderDropout]  # The last block's first.


class Memory(NamedTuple):
    source: list[KeysAndValues]  # For each decoder block.
    gate_terms: Float[Array, "batch source"] | None  # Each word's part in the copy gate's logit.
    real: Bool[Array, "batch source"]
    dropout: Dropout


class State(NamedTuple):
    time: Int[Array, "batch slot"]  # The same everywhere.
    cache: list[KeysAndValues]  # Each block's, of the tokens so far.
    coverage: Float[Array, "batch slot source"]


class Transformer(nnx.Module):
    """A `Seq2Seq` that reads the sentence alone, and chooses what to ask about."""

    stored_names: ClassVar = {
        ".self_attention.": ".own.",
        ".cross_attention.": ".cross.",
        ".feed_forward.": ".feed.",
        "norm.bias": "norm.shift",
    }

    def __init__(
        self,
        settings: TransformerSettings,
        vocabulary: Vocabulary,
        embed: int,
        network: Network | None,
        rngs: nnx.Rngs,
    ) -> None:
        self.settings, width = settings, settings.hidden_size
        self.words = WordEmbedding(vocabulary, embed, rngs, settings.unknown_words)
        # Only the pointer knows which placeholders a source has. Without copying, its gate is shut.
        head = PointerHead if settings.copy or settings.placeholders else SoftmaxHead
        self.head = head(projection_for(vocabulary, self.words, width, rngs))
        self.contextual = ContextualEmbedding(settings.contextual, network)
        self.features = FeatureEmbedding(vocabulary, settings.tag_sizes, 0, rngs)
        inputs, sizes = (
            embed + self.contextual.size + self.features.size,
            (width, settings.heads, settings.feed_forward_size),
        )
        self.source_input = linear(inputs, width, rngs)
        self.encoder = nnx.List([EncoderBlock(*sizes, rngs) for _ in range(settings.blocks)])
        self.encoder_norm = LayerNorm(width)
        self.question_input = linear(embed, width, rngs)
        self.decoder = nnx.List([DecoderBlock(*sizes, rngs) for _ in range(settings.blocks)])
        self.decoder_norm = LayerNorm(width)
        if settings.copy:
            # One map of [context; state; input]. The context's part is applied to each word once.
            self.gate_source = linear(width, 1, rngs, bias=False)
            self.gate = linear(2 * width, 1, rngs)

    def encode(self, batch: Batch, keys: Key[Array, "batch"] | None) -> Memory:
        dropout, real = self._dropout(batch, keys), batch.source != PAD
        words = self.words(batch.source) * dropout.source_words
        contextual = self.contextual(batch)[0] * dropout.contextual
        x = jnp.concatenate([words, contextual, self.features(batch)], axis=-1)
        x = layer_norm(self.source_input(x), 1e-5) + sinusoids(
            real.shape[1], self.settings.hidden_size
        )
        for block, masks in zip(self.encoder, reversed(dropout.encoder), strict=True):
            x = block(x, real, masks)
        x = self.encoder_norm(x)
        gate_terms = self.gate_source(x)[..., 0] if self.settings.copy else None
        source = [block.cross_attention.keys_and_values(x) for block in self.decoder]
        return Memory(source, gate_terms, real, dropout)

    def start(self, memory: Memory, slots: int, length: int) -> State:
        rows, heads, words, size = memory.source[0].values.shape
        blank = jnp.zeros((rows, slots, heads, length, size))
        cache = len(self.decoder) * [KeysAndValues(blank.mT, blank)]
        return State(jnp.zeros((rows, slots), jnp.int32), cache, jnp.zeros((rows, slots, words)))

    def step(
        self, memory: Memory, state: State, tokens: Int[Array, "batch slot"]
    ) -> tuple[Readout, State]:
        t, length = state.time[0, 0], state.cache[0].values.shape[-2]
        cache: list[KeysAndValues] = []

        def update_cache(new: KeysAndValues) -> KeysAndValues:
            old = state.cache[len(cache)]
            keys = lax.dynamic_update_slice_in_dim(old.keys, new.keys, t, 4)
            values = lax.dynamic_update_slice_in_dim(old.values, new.values, t, 3)
            cache.append(KeysAndValues(keys, values))
            return cache[-1]

        position = jnp.asarray(sinusoids(length, self.settings.hidden_size))[t]
        visible = jnp.arange(length) <= t
        decoded = self._decode(memory, tokens[..., None], position, update_cache, visible)
        features, attention, copy_logit = (x[:, :, 0] for x in decoded)
        readout = Readout(features, attention, copy_logit, coverage_loss(attention, state.coverage))
        return readout, State(state.time + 1, cache, state.coverage + attention)

    def unroll(
        self, memory: Memory, tokens: Int[Array, "batch slot time"], states: State | None = None
    ) -> Readout:
        length = tokens.shape[-1]
        positions, causal = sinusoids(length, self.settings.hidden_size), np.tri(length, dtype=bool)
        features, attention, copy_logit = self._decode(
            memory, tokens, jnp.asarray(positions), lambda new: new, jnp.asarray(causal)
        )
        coverage = jnp.cumsum(attention, axis=2) - attention
        return Readout(features, attention, copy_logit, coverage_loss(attention, coverage))

    def links(self, batch: Batch) -> None:
        return None

    def _dropout(self, batch: Batch, keys: Key[Array, "batch"] | None) -> Dropout:
        settings = self.settings
        words = Site(self.words.size, settings.word_dropout)
        block = Site(settings.hidden_size, settings.block_dropout)
        sites = Dropout(
            contextual=Site(self.contextual.size, settings.contextual_dropout),
            source_words=words,
            question_words=words,
            decoder=settings.blocks * [DecoderDropout(block, block, block)],
            encoder=settings.blocks * [EncoderDropout(block, block)],
        )
        return variational_masks(keys, len(batch.source), sites)

    def _decode(
        self,
        memory: Memory,
        tokens: Int[Array, "batch slot time"],
        positions: Array,
        update_cache: UpdateCache,
        visible: Array,
    ) -> tuple[Array, Array, Array]:
        """The features, the last block's attention to the source, and the copy gate's logit."""
        words = self.words(tokens) * memory.dropout.question_words[:, None]
        inputs = layer_norm(self.question_input(words), 1e-5)
        x = inputs + positions
        for block, source, masks in zip(
            self.decoder, memory.source, memory.dropout.decoder, strict=True
        ):
            x, attention = block(x, update_cache, visible, source, memory.real, masks)
        x = self.decoder_norm(x)
        if memory.gate_terms is None:
            return x, attention, jnp.full(tokens.shape, IMPOSSIBLE)
        logit = (attention * memory.gate_terms[:, None, None]).sum(axis=-1)
        return x, attention, logit + self.gate(jnp.concatenate([x, inputs], axis=-1))[..., 0]
