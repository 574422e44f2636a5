"""Loads a Hugging Face BERT, and turns words into its windows of word pieces."""

import itertools
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from qg_jax.errors import UserError
from qg_jax.interfaces import Wording
from qg_jax.models import hub
from qg_jax.models.contextual.network import Network
from qg_jax.runtime.files import read_json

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
    config = read_json(folder / "config.json")
    for key, wanted in (
        ("model_type", "bert"),
        ("hidden_act", "gelu"),
        ("position_embedding_type", "absolute"),
    ):
        if config.get(key, wanted) != wanted:
            raise UserError(f"model.bert_name: {name} has {key} {config[key]}, not {wanted}.")
    try:
        weights = stacked_weights(hub.tensors(folder), config["num_hidden_layers"])
        heads, epsilon = config["num_attention_heads"], config.get("layer_norm_eps", 1e-12)
    except KeyError as error:
        raise UserError(f"model.bert_name: {folder} lacks {error.args[0]}.") from error
    return Network({"heads": heads, "epsilon": epsilon, "tokenizer": tokenizer_of(folder)}, weights)


class PieceReader:
    """The source and the answer are read apart. Either is windowed if it is too long."""

    def __init__(self, network: Network, window: int, with_answer: bool) -> None:
        from tokenizers import Tokenizer

        self._tokenizer = Tokenizer.from_str(network.description["tokenizer"])
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # "[SEP]" in a text is only text.
        marks: Any = [self._tokenizer.token_to_id(mark) for mark in ("[CLS]", "[SEP]", "[UNK]")]
        if None in marks or self._tokenizer.get_vocab_size() > len(network.weights["pieces"]):
            raise UserError("model.bert_name: its tokenizer does not belong to its weights.")
        self._first, self._last, self._unknown = marks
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
            found = self._tokenizer.encode(word, add_special_tokens=False).ids or [self._unknown]
            self._known[word] = found
        return found


def locate(name: str) -> Path | None:
    return hub.locate(name, "model.bert_name")


def stacked_weights(tensors: dict[str, np.ndarray], layers: int) -> dict[str, np.ndarray]:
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


def tokenizer_of(folder: Path) -> str:
    """In the JSON of the tokenizers library."""
    from tokenizers import BertWordPieceTokenizer

    if (folder / "tokenizer.json").is_file():
        return json.dumps(read_json(folder / "tokenizer.json"))
    if not (folder / "vocab.txt").is_file():
        raise UserError(f"model.bert_name: {folder} has neither tokenizer.json nor vocab.txt.")
    path = folder / "tokenizer_config.json"
    options: Mapping[str, Any] = read_json(path) if path.is_file() else {}
    try:
        return BertWordPieceTokenizer(
            str(folder / "vocab.txt"),
            lowercase=options.get("do_lower_case", True),
            strip_accents=options.get("strip_accents"),
        ).to_str()
    except TypeError as error:
        raise UserError(f"{folder / 'vocab.txt'} is not BERT's vocabulary: {error}.") from error
