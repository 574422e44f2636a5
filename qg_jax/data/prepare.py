"""Builds what training reads, once: the annotated stores, the vocabulary and its vectors."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from qg_jax.data import vectors
from qg_jax.data.lexicon import choose_vocabulary, recipe, with_general_words
from qg_jax.data.settings import PARTS, DataSettings, LexiconSettings
from qg_jax.data.sources import Source, source_of
from qg_jax.data.store import FORMAT_VERSION, Store, open_array
from qg_jax.errors import UserError
from qg_jax.readers.row import Row
from qg_jax.readers.rows import NO_ANSWER
from qg_jax.runtime import assets
from qg_jax.runtime.files import read_versioned, staged, write_json
from qg_jax.text.annotate import annotate
from qg_jax.text.vocab import Vocabulary

log = logging.getLogger(__name__)

_TIED = LexiconSettings()


@dataclass(frozen=True)
class Corpus:
    stores: Mapping[str, Store]
    vocabulary: Vocabulary
    vectors: vectors.WordVectors


def prepare(
    data: DataSettings, lexicon: LexiconSettings = _TIED, needs_answer: bool = True
) -> dict[str, Any]:
    """The `prepare` command."""
    sources = find_sources(data, needs_answer=needs_answer)
    corpus = None if lexicon.is_pretrained else prepare_corpus(data, sources, lexicon)
    stores = corpus.stores if corpus else prepare_stores(data, sources)
    summary: dict[str, Any] = {
        part: describe(store) | {"folder": str(_store_folder(data, part, sources[part]))}
        for part, store in stores.items()
    }
    if corpus is None:
        return summary
    pretrained = int(corpus.vectors.pretrained.sum())
    return summary | {
        "vocabulary": {"words": len(corpus.vocabulary.words), "with_vector": pretrained}
    }


def describe(store: Store) -> dict[str, Any]:
    return {"examples": len(store), "counts": dict(store.counts)}


def find_sources(
    data: DataSettings, parts: tuple[str, ...] = PARTS, needs_answer: bool = True
) -> dict[str, Source]:
    # The user's own files first, so that a wrong path is reported before anything is downloaded.
    order = sorted(parts, key=lambda part: not getattr(data, part))
    found = {part: source_of(data, part, needs_answer) for part in order}
    return {part: found[part] for part in parts}


def source_digests(sources: Mapping[str, Source]) -> dict[str, str]:
    return {f"{part} data": source.digest for part, source in sources.items()}


def prepare_corpus(
    data: DataSettings, sources: Mapping[str, Source], lexicon: LexiconSettings = _TIED
) -> Corpus:
    """Everything that can be refused is checked before the parser starts."""
    unprepared = _read_unprepared(data, sources)
    vector_path = None
    if not _lexicon_folder(data, sources["train"], lexicon).is_dir():
        vector_path = vectors.fetch(data.vectors)
    stores = _stores(data, sources, unprepared)
    folder = _lexicon_folder(data, sources["train"], lexicon)
    if not folder.is_dir():
        vocabulary = choose_vocabulary(stores["train"], data.vocab_size, lexicon)
        vector_path = vector_path or vectors.fetch(data.vectors)
        if data.general_words:
            general = vectors.commonest_words(vector_path, data.general_words)
            vocabulary = with_general_words(vocabulary, general)
        found = vectors.load(vector_path, vocabulary)
        assets.make_room(folder)
        with staged(folder) as scratch:
            header = {"format_version": FORMAT_VERSION, **dataclasses.asdict(vocabulary)}
            write_json(scratch / "vocab.json", header)
            for name, array in found._asdict().items():
                np.save(scratch / f"{name}.npy", array, allow_pickle=False)
    vocabulary = Vocabulary.from_lists(read_versioned(folder / "vocab.json", FORMAT_VERSION))
    found = vectors.WordVectors(*(open_array(folder / f"{n}.npy") for n in ("table", "pretrained")))
    log.info(
        "Vocabulary: %d words, of which %d have no vector in %s and get a fixed random one",
        len(vocabulary.words),
        len(vocabulary.words) - found.pretrained.sum(),
        data.vectors,
    )
    return Corpus(stores, vocabulary, found)


def prepare_store(data: DataSettings, part: str, needs_answer: bool = True) -> Store:
    return prepare_stores(data, find_sources(data, (part,), needs_answer))[part]


def prepare_stores(data: DataSettings, sources: Mapping[str, Source]) -> dict[str, Store]:
    return _stores(data, sources, _read_unprepared(data, sources))


def _read_unprepared(
    data: DataSettings, sources: Mapping[str, Source]
) -> dict[str, tuple[list[Row], Counter[str]]]:
    unprepared = {}
    for part, source in sources.items():
        folder = _store_folder(data, part, source)
        if folder.is_dir() and NO_ANSWER in Store.open(folder).counts:
            source.read(Counter())  # It refuses them, if this model needs answers.
        if not folder.is_dir():
            counts: Counter[str] = Counter()
            rows = source.read(counts)
            if not rows:
                raise UserError(f"{source.name} has no answerable rows for {part}.")
            used = rows[: data.cap(part)]
            if len(used) < len(rows):
                counts["rows past the cap"] = len(rows) - len(used)
            unprepared[part] = used, counts
    return unprepared


def _stores(
    data: DataSettings,
    sources: Mapping[str, Source],
    unprepared: Mapping[str, tuple[list[Row], Counter[str]]],
) -> dict[str, Store]:
    if unprepared:
        pipeline = assets.fetch_pipeline(data.parser)
    stores = {}
    for part, source in sources.items():
        folder = _store_folder(data, part, source)
        if not folder.is_dir():
            assets.make_room(folder)
            rows, counts = unprepared[part]
            examples = annotate(
                rows, pipeline, data.max_source_words, counts, f"Parsing {part}", data.context
            )
            Store.build(examples, counts).save(folder)
        stores[part] = store = Store.open(folder)
        notes = "".join(f"; {what}: {count}" for what, count in store.counts.items())
        log.info("%s: %d examples from %s%s", part, len(store), source.name, notes)
    return stores


def _store_folder(data: DataSettings, part: str, source: Source) -> Path:
    parser = assets.pipeline_identity(data.parser)
    inputs = [FORMAT_VERSION, source.digest, data.cap(part), data.max_source_words, parser]
    inputs += [f"context {data.context}"] if data.context else []
    return assets.cache_dir() / "prepared" / f"examples-{assets.fingerprint(inputs)}"


def _lexicon_folder(data: DataSettings, train: Source, lexicon: LexiconSettings) -> Path:
    store = _store_folder(data, "train", train)
    inputs = [store.name, data.vocab_size, vectors.identity(data.vectors), *recipe(lexicon)]
    inputs += [f"general {data.general_words}"] if data.general_words else []
    return store.with_name(f"lexicon-{assets.fingerprint(inputs)}")
