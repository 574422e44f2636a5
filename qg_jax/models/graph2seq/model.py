"""The whole model (section 2): it aligns the answer, encodes the graph, and decodes."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, Key

from qg_jax import parts
from qg_jax.interfaces import Batch, Readout
from qg_jax.models.contextual.embedding import ContextualEmbedding
from qg_jax.models.contextual.network import Network
from qg_jax.models.graph2seq.alignment import Aligned, AlignmentDropout, DeepAlignment, Text
from qg_jax.models.graph2seq.biggnn import GCN, GGNN, max_pool
from qg_jax.models.graph2seq.decoder import LSTMDecoder
from qg_jax.models.graph2seq.dot_decoder import DotDecoder
from qg_jax.models.graph2seq.graph import PassageGraph
from qg_jax.models.graph2seq.interfaces import Decoder, DecoderDropout, Encoded
from qg_jax.models.graph2seq.settings import Graph2SeqSettings
from qg_jax.models.heads.pointer import PointerHead
from qg_jax.models.heads.projection import projection_for
from qg_jax.models.layers.dense import linear
from qg_jax.models.layers.dropout import Mask, Site, variational_masks
from qg_jax.models.layers.embeddings import FeatureEmbedding, WordEmbedding
from qg_jax.text.vocab import PAD, Vocabulary


class Dropout(NamedTuple):
    passage_words: Mask
    answer_words: Mask
    decoder: DecoderDropout
    alignment: AlignmentDropout
    passage_contextual: Mask
    answer_contextual: Mask


class Graph2Seq(nnx.Module):
    """A `Seq2Seq`. Its settings can switch each part off, as the paper's ablations do."""

    stored_names: ClassVar = {
        "decoder.summary_gates.": "decoder.topic.",
        "decoder.selective_read.": "decoder.reread.",
    }

    def __init__(
        self,
        settings: Graph2SeqSettings,
        vocabulary: Vocabulary,
        embed: int,
        network: Network | None,
        rngs: nnx.Rngs,
    ) -> None:
        self.settings, self.has_graph = settings, settings.graph_net != "none"
        hidden, net = settings.hidden_size, settings.graph_net
        is_dot, reads_answer = settings.decoder == "dot", settings.reads_answer
        self.words = WordEmbedding(vocabulary, embed, rngs, settings.unknown_words)
        features = hidden if is_dot else embed
        self.head = PointerHead(projection_for(vocabulary, self.words, features, rngs))
        self.contextual = ContextualEmbedding(settings.contextual, network)
        max_distance = settings.answer_distance if reads_answer else 0
        self.features = FeatureEmbedding(vocabulary, settings.tag_sizes, max_distance, rngs)
        self.alignment = DeepAlignment(
            embed,
            self.contextual.size,
            self.features.size,
            hidden,
            word_level=settings.aligns_words,
            hidden_level=settings.aligns_states,
            residual=settings.residual,
            rngs=rngs,
        )
        if self.has_graph:
            self.graph = PassageGraph(
                self.alignment.word_level_size,
                hidden,
                settings.graph,
                settings.neighbours,
                undirected=net == "gcn",
                rngs=rngs,
            )
            self.graph_net = _graph_net(settings, rngs)
            self.pool = linear(hidden, hidden, rngs, bias=False)
        self.decoder: Decoder = (
            DotDecoder(embed, hidden, settings.decoder_size or hidden, reads_answer, rngs)
            if is_dot
            else LSTMDecoder(embed, hidden, self.has_graph, rngs)
        )

    def encode(self, batch: Batch, keys: Key[Array, "batch"] | None) -> Any:
        """Sections 2.2 and 2.3: node embeddings, and their max pooling into the graph's."""
        dropout, real = self._dropout(batch, keys), batch.source != PAD
        aligned = self._align(batch, dropout)
        if self.has_graph:
            nodes = self.graph_net(
                aligned.states, self.graph(batch.graph, aligned.word_level, real)
            )
            encoded = Encoded(nodes, graph=max_pool(self.pool(nodes), real), final=None)
        else:
            encoded = Encoded(aligned.states, graph=None, final=aligned.final)
        return self.decoder.memory(batch, encoded, dropout.decoder)

    def start(self, memory: Any, slots: int, length: int = 0) -> Any:
        return self.decoder.start(memory, slots)

    def step(
        self, memory: Any, state: Any, tokens: Int[Array, "batch slot"]
    ) -> tuple[Readout, Any]:
        return self.decoder.step(memory, state, tokens, self.words)

    def unroll(
        self, memory: Any, tokens: Int[Array, "batch slot time"], states: Any = None
    ) -> Readout:
        lengths = ((tokens != PAD) * np.arange(1, tokens.shape[-1] + 1)).max(axis=(1, 2))
        return self.decoder.unroll(memory, tokens, self.words, lengths, states)

    def links(self, batch: Batch) -> Float[Array, "batch source source"] | None:
        if not self.has_graph:
            return None
        word_level = self._align(batch, self._dropout(batch, None)).word_level
        return self.graph(batch.graph, word_level, batch.source != PAD).incoming

    def _dropout(self, batch: Batch, keys: Key[Array, "batch"] | None) -> Dropout:
        settings = self.settings
        words = Site(self.words.size, settings.word_dropout)
        lstm = Site(settings.hidden_size, settings.rnn_dropout)
        contextual = Site(self.contextual.size, settings.contextual_dropout)
        decoder = DecoderDropout(
            words, Site(self.decoder.output_dropout_size, settings.rnn_dropout)
        )
        alignment = AlignmentDropout(lstm, lstm, lstm)
        sites = Dropout(words, words, decoder, alignment, contextual, contextual)
        return variational_masks(keys, len(batch.source), sites)

    def _align(self, batch: Batch, dropout: Dropout) -> Aligned:
        passage_contextual, answer_contextual = self.contextual(batch)
        passage = Text(
            self.words(batch.source) * dropout.passage_words,
            passage_contextual * dropout.passage_contextual,
            batch.source != PAD,
        )
        answer = Text(
            self.words(batch.answer) * dropout.answer_words,
            answer_contextual * dropout.answer_contextual,
            batch.answer != PAD,
        )
        with_final_state = not self.has_graph
        return self.alignment(
            passage, self.features(batch), answer, dropout.alignment, with_final_state
        )


def _graph_net(settings: Graph2SeqSettings, rngs: nnx.Rngs) -> Any:
    size, hops, name = settings.hidden_size, settings.hops, settings.graph_net
    if name in parts.GRAPH_NETS:
        return parts.GRAPH_NETS[name].function(size, hops, rngs, **dict(settings.part_keys))
    return GCN(size, hops, rngs) if name == "gcn" else GGNN(size, hops, name, rngs)
