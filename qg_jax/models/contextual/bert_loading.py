"""Loads a Hugging Face BERT, and turns words into its windows of word pieces."""

import itertools
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from qg_jax.errors import UserError
from qg_jax.interfaces import Wording
from qg_jax.models import hub
from qg_jax.models.contextual.network import Network
from qg_jax.runtime.files import read_json

MARKS = ["[CLS]", "[SEP]", "[UNK]"]
_REMEMBERED_WORDS = 500_000
# Our names for the parts of a block.
_PRODUCTS = {
    "attention": [f"attention.self.{name}" for name in ("query", "key", "value")],
    "merge": ["attention.output.dense"],
    "widen": ["intermediate.dense"],
    "narrow": ["output.dense"],
}
_NORMS = {"merge": "attention.output.LayerNorm", "narrow": "output.LayerNorm"}


class Pieces(NamedTuple):
    """Windows of word pieces, side by side. A piece attends only within its own window."""

    ids: Int[Any, "batch piece"]
    positions: Int[Any, "batch piece"]
    windows: Int[Any, "batch piece"]  # -1 for padding.
    owners: Int[Any, "batch piece"]  # The word that the piece counts towards, or -1.


def load(name: str) -> Network:
    folder = hub.fetch(name, "model.bert_name")
    config = hub.config(folder, "BertConfig")
    for key, wanted in (("hidden_act", "gelu"), ("position_embedding_type", "absolute")):
        if (found := getattr(config, key, wanted)) != wanted:
            raise UserError(f"model.bert_name: {name} has {key} {found}, not {wanted}.")
    return network_of(folder, config, hub.tensors(folder), config.layer_norm_eps)


def network_of(
    folder: Path, config: Any, tensors: dict[str, np.ndarray], epsilon: float
) -> Network:
    """`tensors` have BERT's names."""
    try:
        weights = _stacked_weights(tensors, config.num_hidden_layers)
    except KeyError as error:
        raise UserError(f"{folder} lacks {error.args[0]}.") from error
    found = hub.tokenizer(text := _tokenizer_of(folder))
    if None in found.convert_tokens_to_ids(MARKS) or len(found) > len(weights["pieces"]):
        raise UserError(f"{folder}: its tokenizer does not belong to its weights.")
    description = {"heads": config.num_attention_heads, "epsilon": epsilon, "tokenizer": text}
    return Network(description, weights)


class PieceReader:
    """The source and the answer are read apart. Either is windowed if it is too long."""

    def __init__(self, network: Network, window: int, with_answer: bool) -> None:
        self._tokenizer = hub.tokenizer(network.description["tokenizer"])
        self._first, self._last, self._unknown = self._tokenizer.convert_tokens_to_ids(MARKS)
        self._span = min(window, len(network.weights["positions"])) - 2
        self._texts = 2 if with_answer else 1
        self._known: dict[str, list[int]] = {}

    def room(self, wording: Wording) -> int:
        return sum(map(self.room_of, wording[: self._texts]))

    def room_of(self, words: Sequence[str]) -> int:
        count = sum(len(self._pieces(word)) for word in words)
        return sum(len(window) + 2 for window in self._windows(count))

    def inputs(self, rows: Sequence[Wording], source: int, answer: int) -> Pieces:
        """An answer's words are numbered on from the end of the source axis."""
        placed = [list(zip((0, source), row, strict=True))[: self._texts] for row in rows]
        return self.pack(placed, source)

    def pack(self, rows: Sequence[Sequence[tuple[int, Sequence[str]]]], width: int) -> Pieces:
        """A row holds texts, each after the number of its first word."""
        packed = np.zeros((4, len(rows), width), np.int32)
        packed[2:] = -1
        for row, texts in enumerate(rows):
            windows = (window for first, words in texts for window in self._read(first, words))
            cells = [
                (piece, position, number, owner)
                for number, window in enumerate(windows)
                for position, (piece, owner) in enumerate(window)
            ]
            packed[:, row, : len(cells)] = np.reshape(cells, (-1, 4)).T
        return Pieces(*packed)

    def _read(self, first: int, words: Sequence[str]) -> Iterator[list[tuple[Any, int]]]:
        """Each window's (piece, owner) pairs. A piece counts in the window where it is central."""
        pieces = [(piece, i) for i, word in enumerate(words, first) for piece in self._pieces(word)]
        windows = self._windows(len(pieces))
        middles = [(b.start + a.stop) // 2 for a, b in itertools.pairwise(windows)]
        borders = [0, *middles, len(pieces)]
        for n, window in enumerate(windows):
            counted = range(borders[n], borders[n + 1])
            inside = [(pieces[i][0], pieces[i][1] if i in counted else -1) for i in window]
            yield [(self._first, -1), *inside, (self._last, -1)]

    def _windows(self, count: int) -> list[range]:
        """They overlap by half, and the last is as long as the others."""
        stride, last = self._span // 2, max(count - self._span, 0)
        starts = [min(n * stride, last) for n in range(math.ceil(last / stride) + 1)]
        return [range(start, min(start + self._span, count)) for start in starts if count]

    def _pieces(self, word: str) -> list[Any]:
        if (found := self._known.get(word)) is None:
            if len(self._known) >= _REMEMBERED_WORDS:
                self._known.clear()
            # The tokenizer drops a word of control or format characters altogether.
            found = self._tokenizer.encode(word, add_special_tokens=False) or [self._unknown]
            self._known[word] = found
        return found


def locate(name: str) -> Path | None:
    return hub.locate(name, "model.bert_name")


def _stacked_weights(tensors: dict[str, np.ndarray], layers: int) -> dict[str, np.ndarray]:
    """Kernels are (inputs, outputs), and the blocks' weights are stacked."""
    for old in list(tensors):
        name = re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", old))
        tensors[name.removeprefix("bert.")] = tensors.pop(old)

    def stacked(parts: list[str], field: str, turn: Callable = np.asarray) -> np.ndarray:
        blocks = (
            [turn(tensors.pop(f"encoder.layer.{n}.{part}.{field}")) for part in parts]
            for n in range(layers)
        )
        return np.stack([np.concatenate(block, axis=-1) for block in blocks])

    weights = {
        "pieces": tensors["embeddings.word_embeddings.weight"],
        "positions": tensors["embeddings.position_embeddings.weight"],
        "segment": tensors["embeddings.token_type_embeddings.weight"][0],
        "scale": tensors["embeddings.LayerNorm.weight"],
        "shift": tensors["embeddings.LayerNorm.bias"],
    }
    for ours, theirs in _PRODUCTS.items():
        weights[f"block_{ours}_kernel"] = stacked(theirs, "weight", np.transpose)
        weights[f"block_{ours}_bias"] = stacked(theirs, "bias")
    for ours, norm in _NORMS.items():
        weights[f"block_{ours}_scale"] = stacked([norm], "weight")
        weights[f"block_{ours}_shift"] = stacked([norm], "bias")
    return {name: np.ascontiguousarray(array, np.float32) for name, array in weights.items()}


def _tokenizer_of(folder: Path) -> str:
    """As a tokenizer.json. It is part of the network's digest, so it must never change."""
    from tokenizers.processors import BertProcessing

    if (folder / "tokenizer.json").is_file():
        return json.dumps(read_json(folder / "tokenizer.json"))
    if not (vocabulary := folder / "vocab.txt").is_file():
        raise UserError(f"{folder} has neither tokenizer.json nor vocab.txt.")
    path = folder / "tokenizer_config.json"
    options = read_json(path) if path.is_file() else {}
    options = {key: options[key] for key in ("do_lower_case", "strip_accents") if key in options}
    found = hub.transformers().BertTokenizer(str(vocabulary), **options)
    ends = ("[SEP]", found.sep_token_id), ("[CLS]", found.cls_token_id)
    if any(i >= found.vocab_size for _, i in ends):
        raise UserError(f"{vocabulary} is not BERT's vocabulary: it lacks [CLS] or [SEP].")
    found.backend_tokenizer.post_processor = BertProcessing(*ends)
    return found.backend_tokenizer.to_str()
