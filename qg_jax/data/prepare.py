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
    summary: dict[str, Any] = {}
    for part, store in stores.items():
        folder = _store_folder(data, part, sources[part])
        summary[part] = describe(store) | {"folder": folder and str(folder)}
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
    folder = _lexicon_folder(data, sources["train"], lexicon)
    if folder and folder.is_dir():
        stores = _stores(data, sources, unprepared)
        vocabulary, found = _open_lexicon(folder)
    else:
        vector_path = vectors.fetch(data.vectors)
        stores = _stores(data, sources, unprepared)
        vocabulary = choose_vocabulary(stores["train"], data.vocab_size, lexicon)
        if data.general_words:
            general = vectors.commonest_words(vector_path, data.general_words)
            vocabulary = with_general_words(vocabulary, general)
        found = vectors.load(vector_path, vocabulary)
        if folder:
            _save_lexicon(folder, vocabulary, found)
            vocabulary, found = _open_lexicon(folder)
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
        if folder and folder.is_dir():
            if NO_ANSWER in Store.open(folder).counts:
                source.read(Counter())  # It refuses them, if this model needs answers.
        else:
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

    def parsed(part: str) -> Store:
        rows, counts = unprepared[part]
        examples = annotate(
            rows, pipeline, data.max_source_words, counts, f"Parsing {part}", data.context
        )
        return Store.build(examples, counts)

    stores = {}
    for part, source in sources.items():
        folder = _store_folder(data, part, source)
        if folder is None:
            stores[part] = parsed(part)
        else:
            if not folder.is_dir():
                assets.make_room(folder)
                parsed(part).save(folder)
            stores[part] = Store.open(folder)
        store = stores[part]
        notes = "".join(f"; {what}: {count}" for what, count in store.counts.items())
        log.info("%s: %d examples from %s%s", part, len(store), source.name, notes)
    return stores


def _save_lexicon(folder: Path, vocabulary: Vocabulary, found: vectors.WordVectors) -> None:
    assets.make_room(folder)
    if folder.is_dir():  # Another job has made it meanwhile, and may be reading it.
        return
    with staged(folder) as scratch:
        scratch.mkdir(assets.FOLDER_MODE)
        header = {"format_version": FORMAT_VERSION, **dataclasses.asdict(vocabulary)}
        write_json(scratch / "vocab.json", header)
        for name, array in found._asdict().items():
            np.save(scratch / f"{name}.npy", array, allow_pickle=False)


def _open_lexicon(folder: Path) -> tuple[Vocabulary, vectors.WordVectors]:
    vocabulary = Vocabulary.from_lists(read_versioned(folder / "vocab.json", FORMAT_VERSION))
    arrays = (open_array(folder / f"{name}.npy") for name in vectors.WordVectors._fields)
    return vocabulary, vectors.WordVectors(*arrays)


def _store_folder(data: DataSettings, part: str, source: Source) -> Path | None:
    return _folder(source, _store_name(data, part, source))


def _lexicon_folder(data: DataSettings, train: Source, lexicon: LexiconSettings) -> Path | None:
    store = _store_name(data, "train", train)
    inputs = [store, data.vocab_size, vectors.identity(data.vectors), *recipe(lexicon)]
    inputs += [f"general {data.general_words}"] if data.general_words else []
    return _folder(train, f"lexicon-{assets.fingerprint(inputs)}")


def _store_name(data: DataSettings, part: str, source: Source) -> str:
    parser = assets.pipeline_identity(data.parser)
    inputs = [FORMAT_VERSION, source.digest, data.cap(part), data.max_source_words, parser]
    inputs += [f"context {data.context}"] if data.context else []
    return f"examples-{assets.fingerprint(inputs)}"


def _folder(source: Source, name: str) -> Path | None:
    """None for piped text, which is prepared in memory."""
    return None if source.is_piped else assets.private_entry("prepared", name)
