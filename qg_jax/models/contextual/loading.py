"""Loads the pretrained network that a model's keys name, and makes its inputs' reader."""

from qg_jax.data.vectors import WordVectors
from qg_jax.interfaces import ContextReader
from qg_jax.models import registry
from qg_jax.models.contextual import bert_loading, elmo_loading
from qg_jax.models.contextual.bert_cache import CachedReader
from qg_jax.models.contextual.network import Network
from qg_jax.models.settings import ModelSettings
from qg_jax.text.vocab import Vocabulary


def load_network(settings: ModelSettings) -> Network | None:
    """The pretrained network that the settings name, downloaded if need be."""
    if checkpoint := registry.checkpoint_of(settings):
        return checkpoint.load(settings)
    if settings.elmo:
        return elmo_loading.load(settings.elmo_options, settings.elmo_weights)
    return None if settings.bert == "none" else bert_loading.load(settings.bert_name)


def own_lexicon(
    settings: ModelSettings, network: Network | None
) -> tuple[Vocabulary, WordVectors] | None:
    """That of a family which is pretrained whole. The others choose theirs from the data."""
    checkpoint = registry.checkpoint_of(settings)
    return checkpoint and checkpoint.lexicon(network or checkpoint.load(settings))


def context_reader(settings: ModelSettings, network: Network, may_cache: bool) -> ContextReader:
    """Without `may_cache`, nothing about the text is kept on disk."""
    if settings.elmo:
        return elmo_loading.CharacterReader(network, settings.embeds_answer)
    arguments = network, settings.bert_window, settings.embeds_answer
    if settings.bert == "cached":
        return CachedReader(*arguments, keep=may_cache)
    return bert_loading.PieceReader(*arguments)
