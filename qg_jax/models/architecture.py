"""Builds a model from its settings, split once into structure, trainable and frozen weights."""

import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float

from qg_jax.data.batching import Batcher
from qg_jax.data.store import Store
from qg_jax.errors import UserError
from qg_jax.interfaces import ContextReader, Seq2Seq, Weights
from qg_jax.kernels.tied_softmax import tied
from qg_jax.models.contextual.embedding import PRETRAINED
from qg_jax.models.contextual.loading import context_reader, load_network
from qg_jax.models.contextual.network import Network
from qg_jax.models.heads.projection import STORED_NAMES
from qg_jax.models.registry import FAMILIES
from qg_jax.models.settings import ModelSettings
from qg_jax.text.vocab import FIRST_WORD, Vocabulary

_TABLE = "words.table"


class Architecture:
    """A model without its arrays. Steps take those as arguments, and bind them while tracing."""

    def __init__(
        self,
        settings: ModelSettings,
        vocabulary: Vocabulary,
        embed_size: int,
        dtype: str = "float32",
        network: Network | None = None,
    ) -> None:
        """`dtype` is for the factors of the large products. All else stays in float32."""
        self.settings, self.vocabulary, self.embed_size = settings, vocabulary, embed_size
        self.dtype, self.network = jnp.dtype(dtype), network or load_network(settings)
        self._family = FAMILIES[settings.family]
        self._model_class = _resolved(self._family.model)
        self._readers: dict[bool, ContextReader] = {}
        self._graph, state = nnx.split(nnx.eval_shape(lambda: self._model(0)))
        self.shapes = self._named(state)  # Of all its weights, the frozen ones included.
        self._layout = jax.tree.structure(state)
        self.param_shapes = self._named(nnx.filter_state(state, nnx.Param))
        weights = self.network.weights if self.network else {}
        self.pretrained = {PRETRAINED + name: array for name, array in weights.items()}

    def in_precision(self, dtype: str) -> "Architecture":
        return Architecture(self.settings, self.vocabulary, self.embed_size, dtype, self.network)

    def merged(self) -> "Architecture":
        """The same function with no adapter, which searches faster. It takes `merged_params`."""
        if not self.settings.is_adapter:
            return self
        settings = self.settings.without_adapter()
        return Architecture(
            settings, self.vocabulary, self.embed_size, self.dtype.name, self.network
        )

    def merged_params(self, params: Weights) -> Weights:
        if not self.settings.is_adapter:
            return params
        return self._model_class.merged(params, self.pretrained)

    def batcher(self, store: Store, max_target: int = 0, may_cache: bool = True) -> Batcher:
        """The family's codec for a store. Without `may_cache`, no text is kept on disk."""
        codec = _resolved(self._family.codec)
        if self._family.checkpoint:
            return codec(self.settings, store, self.vocabulary, max_target, self.network)
        if self.network and may_cache not in self._readers:
            self._readers[may_cache] = context_reader(self.settings, self.network, may_cache)
        reader = self._readers.get(may_cache)
        return codec(self.settings, store, self.vocabulary, max_target, reader)

    def resized(self, params: Weights, vocabulary: Vocabulary) -> tuple["Architecture", Weights]:
        """The same model for another vocabulary. Each output that stays keeps its weights."""
        old = self.vocabulary
        ids = np.array(old.word_ids(vocabulary.words[: vocabulary.output_size - FIRST_WORD]))
        was_output = (ids >= FIRST_WORD) & (ids < old.output_size)
        model: Any = self._merged(self.shapes | params)
        model.head.resize(np.concatenate([range(FIRST_WORD), np.where(was_output, ids, -1)]))
        new = Architecture(
            self.settings, vocabulary, self.embed_size, self.dtype.name, self.network
        )
        return new, self._named(nnx.state(model, nnx.Param))

    def initial_params(self, seed: int) -> Weights:
        def drawn(seed: Any) -> Weights:
            params = self._named(nnx.state(self._model(seed), nnx.Param))
            return {name: x for name, x in params.items() if name not in self.pretrained}

        tuned = {name: x for name, x in self.pretrained.items() if name in self.param_shapes}
        return jax.jit(drawn)(seed) | tuned

    def blank_params(self) -> Weights:
        return {name: np.zeros(x.shape, x.dtype) for name, x in self.param_shapes.items()}

    def frozen(self, table: Float[np.ndarray, "vocab embed"]) -> Weights:
        kept = set(self.shapes) - set(self.param_shapes)
        pretrained = {name: x for name, x in self.pretrained.items() if name in kept}
        words = {_TABLE: tied(table).astype(self.dtype, copy=False)} if _TABLE in kept else {}
        return words | self._cast(pretrained)

    def bind(self, params: Weights, frozen: Weights) -> Seq2Seq:
        return self._merged(self._cast(params) | frozen)

    def check(self, shapes: Mapping[str, Sequence[int]], origin: object) -> None:
        """Refuses stored parameters that belong to another architecture."""
        for name in sorted({*shapes, *self.param_shapes}):
            found = tuple(shapes[name]) if name in shapes else "absent"
            needed = self.param_shapes[name].shape if name in self.param_shapes else "absent"
            if found != needed:
                raise UserError(
                    f"{origin} holds the weights of another architecture: "
                    f"{name} is {found} there, but {needed} in the config's model."
                )

    def _cast(self, weights: Weights) -> Weights:
        return {
            name: x.astype(self.dtype) if name.endswith("kernel") and x.dtype != self.dtype else x
            for name, x in weights.items()
        }

    def _model(self, seed: Any) -> Any:
        rngs = nnx.Rngs(jax.random.key(seed))
        return self._model_class(
            self.settings, self.vocabulary, self.embed_size, self.network, rngs
        )

    def _merged(self, weights: Weights) -> Seq2Seq:
        leaves = [weights[name] for name in self.shapes]
        return nnx.merge(self._graph, jax.tree.unflatten(self._layout, leaves))

    def _named(self, state: nnx.State) -> Weights:
        """Under their stored names, which stay as they are when an attribute is renamed."""
        renamed = STORED_NAMES | getattr(self._model_class, "stored_names", {})
        weights = {}
        for path, leaf in jax.tree.leaves_with_path(state):
            name = jax.tree_util.keystr(path[:-1], simple=True, separator=".")
            for ours, stored in renamed.items():
                name = name.replace(ours, stored)
            weights[name] = leaf
        return weights


def _resolved(kind: type | str) -> Any:
    return pkgutil.resolve_name(kind) if isinstance(kind, str) else kind
