"""A reader that answers a question from its passage: DistilBERT, on our BERT's encoder."""

import functools
import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from qg_jax.errors import UserError
from qg_jax.models import hub
from qg_jax.models.contextual import bert_loading
from qg_jax.models.contextual.bert import Bert
from qg_jax.models.contextual.bert_loading import Pieces
from qg_jax.models.contextual.network import Network
from qg_jax.numerics import IMPOSSIBLE

_BERT_NAMES = {
    "transformer.layer": "encoder.layer",
    **{f"attention.{x[0]}_lin": f"attention.self.{x}" for x in ("query", "key", "value")},
    "attention.out_lin": "attention.output.dense",
    "sa_layer_norm": "attention.output.LayerNorm",
    "ffn.lin1": "intermediate.dense",
    "ffn.lin2": "output.dense",
    "output_layer_norm": "output.LayerNorm",
}
_WIDTHS = (64, 128, 256, 384)  # Few, since each is compiled.
_PIECES_AT_ONCE = 1024
_QUESTION_PIECES, _ANSWER_PIECES = 64, 30


class Case(NamedTuple):
    question: str
    passage: str
    answer: tuple[int, int]  # Characters of the passage.


class _Encoded(NamedTuple):
    ids: list[int]
    first: int  # The position of the passage's first piece.
    offsets: list[tuple[int, int]]  # Of the passage's pieces.


class Reader:
    def __init__(self, name: str, key: str) -> None:
        """`key` is the flag or config key that gave the name."""
        network, self._head = _load(name, key)
        self._tokenizer = hub.tokenizer(network.description["tokenizer"])
        self._longest = min(_WIDTHS[-1], len(network.weights["positions"]))
        graph, self._state = nnx.split(nnx.eval_shape(lambda: Bert(network, nnx.Param)))
        nnx.replace_by_pure_dict(self._state, {"weights": jax.device_put(network.weights)})
        self._best_spans = jax.jit(functools.partial(_best_spans, graph))

    def agreements(self, cases: Sequence[Case]) -> list[float]:
        """For each, the F1 of the reader's answer against the given one."""
        pairs = zip(self.answers(cases), cases, strict=True)
        return [overlap(found, case.passage[slice(*case.answer)]) for found, case in pairs]

    def answers(self, cases: Sequence[Case]) -> list[str]:
        """Of a passage that is too long, it reads the part round the given answer."""
        encoded, found = [*map(self._encode, cases)], len(cases) * [""]
        widths = [min(next(w for w in _WIDTHS if w >= len(x.ids)), self._longest) for x in encoded]
        for width in set(widths):
            rows, size = [n for n, w in enumerate(widths) if w == width], _PIECES_AT_ONCE // width
            for batch in (rows[start : start + size] for start in range(0, len(rows), size)):
                ids, allowed = np.zeros((size, width), np.int32), np.zeros((size, width), bool)
                windows = np.full((size, width), -1, np.int32)
                for row, (own, first, offsets) in enumerate(encoded[n] for n in batch):
                    ids[row, : len(own)], windows[row, : len(own)] = own, 0
                    allowed[row, first : first + len(offsets)] = True
                pieces = Pieces(ids, np.arange(width)[None], windows, windows)
                spans = np.asarray(self._best_spans(self._state, self._head, pieces, allowed))
                for n, (start, end) in zip(batch, spans.tolist(), strict=False):
                    _, first, offsets = encoded[n]
                    if offsets:
                        found[n] = cases[n].passage[
                            offsets[start - first][0] : offsets[end - first][1]
                        ]
        return found

    def _encode(self, case: Case) -> _Encoded:
        question, passage = self._tokenizer([*case[:2]], add_special_tokens=False).encodings
        opener, separator, _ = self._tokenizer.convert_tokens_to_ids(bert_loading.MARKS)
        before = [opener, *question.ids[: min(_QUESTION_PIECES, self._longest // 2)], separator]
        room, offsets = self._longest - len(before) - 1, passage.offsets
        middle = sum(end <= sum(case.answer) / 2 for _, end in offsets)
        start = max(min(middle - room // 2, len(offsets) - room), 0)
        part = slice(start, start + room)
        return _Encoded([*before, *passage.ids[part], separator], len(before), offsets[part])


def overlap(a: str, b: str) -> float:
    """SQuAD's F1: of words, without case, articles and punctuation."""

    def words(text: str) -> Counter[str]:
        bare = text.lower().translate(str.maketrans("", "", string.punctuation + "“”‘’"))
        return Counter(re.sub(r"\b(a|an|the)\b", " ", bare).split())

    ours, theirs = words(a), words(b)
    if not (ours and theirs):
        return float(a.strip().lower() == b.strip().lower())
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total())


def _best_spans(graph: Any, state: Any, head: Any, pieces: Pieces, allowed: Any) -> Any:
    logits = nnx.merge(graph, state).hidden_states(pieces)[-1] @ head
    starts, ends = jnp.moveaxis(jnp.where(allowed[..., None], logits, IMPOSSIBLE), -1, 0)
    width = allowed.shape[1]
    lengths = np.arange(width) - np.arange(width)[:, None]
    fits = (lengths >= 0) & (lengths < _ANSWER_PIECES)
    scores = jnp.where(fits, starts[:, :, None] + ends[:, None], -jnp.inf)
    return jnp.stack(jnp.divmod(scores.reshape(len(scores), -1).argmax(axis=1), width), axis=1)


def _load(name: str, key: str) -> tuple[Network, np.ndarray]:
    """Also the map from a state to its two logits. Their bias is the same for every span."""
    folder = hub.fetch(name, key)
    config, tensors = hub.config(folder, "DistilBertConfig"), {}
    for old, array in hub.tensors(folder).items():
        new = functools.reduce(lambda x, pair: x.replace(*pair), _BERT_NAMES.items(), old)
        tensors[new.removeprefix("distilbert.")] = array
    if "qa_outputs.weight" not in tensors:
        raise UserError(f"{key}: {name} is not a DistilBERT that was trained to answer questions.")
    tensors["embeddings.token_type_embeddings.weight"] = np.zeros((1, config.dim))  # It has none.
    network = bert_loading.network_of(folder, config, tensors, epsilon=1e-12)
    return network, tensors["qa_outputs.weight"].T.astype(np.float32)
