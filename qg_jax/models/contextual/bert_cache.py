"""Frozen BERT, run once for each distinct text: the mean of its layers, kept on disk."""

import functools
import hashlib
import json
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Float

from qg_jax.data import piped
from qg_jax.errors import UserError
from qg_jax.interfaces import Wording
from qg_jax.models.contextual.bert import Bert
from qg_jax.models.contextual.bert_loading import PieceReader, Pieces
from qg_jax.models.contextual.network import Network
from qg_jax.models.layers.embeddings import Frozen
from qg_jax.numerics import round_up
from qg_jax.runtime import assets

FORMAT_VERSION = 1
_WIDTH, _ROWS = 128, 2  # Texts are packed into one shape, so that it compiles once.
_Text = tuple[str, ...]


class CachedReader:
    """Gives a batch BERT's vectors in place of its word pieces. Each is computed when first met."""

    def __init__(self, network: Network, window: int, with_answer: bool, keep: bool) -> None:
        """Without `keep`, nothing is read from the disk or written to it."""
        self._network, self._window, self._keep = network, window, keep
        # Vectors give their words away, so those of piped text go to a database without a name.
        is_nameless = keep and piped.is_in_use()
        self._nameless = sqlite3.connect("", check_same_thread=False) if is_nameless else None
        self._lock = threading.Lock()
        self._pieces = PieceReader(network, window, with_answer)
        self._texts, self._width = 1 + with_answer, len(network.weights["scale"])

    def room(self, wording: Wording) -> int:
        return 0

    def inputs(
        self, rows: Sequence[Wording], source: int, answer: int
    ) -> Float[np.ndarray, "batch source+answer width"]:
        texts = [[tuple(words) for words in row[: self._texts]] for row in rows]
        found = self._vectors(list(dict.fromkeys(text for row in texts for text in row)))
        vectors = np.zeros((len(rows), source + answer, self._width), np.float16)
        for into, row in zip(vectors, texts, strict=True):
            for start, text in zip((0, source), row, strict=False):
                into[start : start + len(text)] = found[text]
        return vectors

    def _vectors(self, texts: list[_Text]) -> dict[_Text, np.ndarray]:
        keys = {text: hashlib.sha256(json.dumps(text).encode()).digest() for text in texts}
        found = {}
        with self._database() as database:
            for text, key in keys.items():
                for (blob,) in database.execute("SELECT vectors FROM texts WHERE key = ?", [key]):
                    found[text] = np.frombuffer(blob, np.float16).reshape(len(text), -1)
            new = dict(self._encode([text for text in texts if text not in found]))
            rows = [(keys[text], vectors.tobytes()) for text, vectors in new.items()]
            database.executemany("INSERT OR IGNORE INTO texts VALUES (?, ?)", rows)
        return found | new

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        path = ":memory:"
        if self._nameless:
            path = "a temporary file"
        elif self._keep:
            name = assets.fingerprint([FORMAT_VERSION, self._network.digest, self._window])
            path = str(assets.private_file("prepared", f"bert-{name}.sqlite"))
        try:
            with ExitStack() as held:
                if database := self._nameless:
                    held.enter_context(self._lock)
                else:
                    database = held.enter_context(closing(sqlite3.connect(path, timeout=600)))
                held.enter_context(database)
                database.execute("CREATE TABLE IF NOT EXISTS texts (key PRIMARY KEY, vectors)")
                yield database
        except sqlite3.Error as error:
            raise UserError(
                f"The cache of BERT's vectors, {path}, failed: {error}. It is safe to delete."
            ) from error

    def _encode(self, texts: list[_Text]) -> Iterator[tuple[_Text, np.ndarray]]:
        rooms = {text: self._pieces.room_of(text) for text in texts}
        width = round_up(max(rooms.values(), default=1), _WIDTH)
        rows: list[list[tuple[int, _Text]]] = []
        used: list[int] = []  # A text has more pieces than words, so its place numbers its words.
        for text in sorted(texts, key=rooms.__getitem__, reverse=True):
            row = next((i for i, n in enumerate(used) if n + rooms[text] <= width), len(rows))
            if row == len(rows):
                rows.append([])
                used.append(0)
            rows[row].append((used[row], text))
            used[row] += rooms[text]
        for start in range(0, len(rows), _ROWS):
            block = [rows[i] if i < len(rows) else [] for i in range(start, start + _ROWS)]
            vectors = np.asarray(self._run(self._pieces.pack(block, width)), np.float16)
            for words, placed in zip(vectors, block, strict=True):
                yield from ((text, words[first : first + len(text)]) for first, text in placed)

    @functools.cached_property
    def _run(self) -> Any:
        graph, state = nnx.split(nnx.eval_shape(lambda: Bert(self._network, Frozen)))
        nnx.replace_by_pure_dict(state, {"weights": jax.device_put(self._network.weights)})

        @jax.jit
        def run(state: nnx.State, pieces: Pieces) -> jax.Array:
            bert = nnx.merge(graph, state)
            even: Any = np.full(bert.layers, 1 / bert.layers, np.float32)
            return bert(pieces, even, pieces.ids.shape[1])

        return functools.partial(run, state)
