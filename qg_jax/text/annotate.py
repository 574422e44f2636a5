"""Sentences, POS tags, entities and dependency heads, from a spaCy pipeline."""

import contextlib
import functools
import itertools
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from qg_jax.errors import UserError
from qg_jax.readers.documents.atoms import FORMULA
from qg_jax.readers.row import Passage, Row, Span
from qg_jax.runtime.workers import cores, worker_pool
from qg_jax.text import treebank, units
from qg_jax.text.example import Example, Token, make_example

_PASSAGES_PER_TASK = 64
# A worker takes seconds to start, which is what parsing this many characters takes.
_CHARACTERS_PER_WORKER = 150_000


def annotate(
    rows: Sequence[Row],
    pipeline: Path,
    max_words: int,
    counts: Counter[str],
    label: str,
    neighbours: int = 0,
) -> list[Example]:
    """One Example for each row, in order. Each distinct passage is parsed once."""
    places: dict[Passage, list[int]] = {}
    for place, row in enumerate(rows):
        places.setdefault(row.passage, []).append(place)
    examples = {}
    parses = zip(places, _parse_all(list(places), pipeline), strict=True)
    for passage, tokens in tqdm(parses, total=len(places), desc=label, unit=" passages"):
        for place in places[passage]:
            question = rows[place].question
            words = treebank.tokenize(question) if passage.capitals is None else question.split(" ")
            examples[place] = make_example(
                rows[place], tokens, words, max_words, counts, neighbours
            )
    return [examples[place] for place in range(len(rows))]


def parse(passages: Sequence[Passage], pipeline: Path) -> list[list[Token]]:
    return _parse([_split(passage) for passage in passages], pipeline, is_prose=False)


def parse_prose(texts: Sequence[str], pipeline: Path) -> Iterator[list[Token]]:
    """A user's text, in this process, a few pieces at a time."""
    for task in _tasks(texts):
        with _thread_pools().limit(limits=1, user_api="blas"):  # More would spin beside search.
            parses = _parse([_split_prose(text) for text in task], pipeline, is_prose=True)
        yield from parses


class _Split(NamedTuple):
    words: list[str]
    spans: list[Span]
    surface: list[str]  # What the pipeline reads.
    sentence_starts: Any = None


def _split(passage: Passage) -> _Split:
    text, capitals = passage
    if capitals is None:
        spans = treebank.token_spans(text)
        return _Split(treebank.spell(text, spans), spans, [text[slice(*span)] for span in spans])
    spans = [match.span() for match in re.finditer("[^ ]+", text)]
    words = [text[start:end] for start, end in spans]
    surface = [
        word[0].upper() + word[1:] if capital else treebank.plain(word)
        for word, capital in zip(words, capitals, strict=True)
    ]
    return _Split(words, spans, surface)


def _split_prose(text: str) -> _Split:
    spans = units.token_spans(text)
    written = (units.unmarked(text[slice(*span)]) for span in spans)
    # The pipeline knows neither formulas, nor the marks in a name, nor curly apostrophes.
    surface = ["x" if FORMULA.fullmatch(word) else word.replace("’", "'") for word in written]
    return _Split(treebank.spell(text, spans), spans, surface, units.sentence_starts(text, spans))


def _parse(splits: Sequence[_Split], pipeline: Path, is_prose: bool) -> list[list[Token]]:
    from spacy.tokens import Doc

    if len(_load(pipeline, is_prose).vocab) > treebank.MOST_WORDS_SEEN:
        _load.cache_clear()
    nlp = _load(pipeline, is_prose)
    # Every kind of passage reaches the pipeline as spaced tokens, so that it tags them alike.
    docs = [Doc(nlp.vocab, words=x.surface, sent_starts=x.sentence_starts) for x in splits]
    return [
        [
            Token(
                word=sys.intern(word),
                start=start,
                end=end,
                capital=token.text[0].isupper(),
                pos=sys.intern(token.tag_),
                ner=sys.intern(token.ent_type_ or "O"),
                head=token.head.i - token.i,
                opens_sentence=bool(token.is_sent_start),
                dep=token.dep_ if is_prose else "",
                lemma=_lemma(nlp, token) if is_prose else "",
            )
            for token, word, (start, end) in zip(doc, split.words, split.spans, strict=True)
        ]
        for doc, split in zip(nlp.pipe(docs), splits, strict=True)
    ]


def _lemma(nlp: Any, token: Any) -> str:
    if not token.tag_.startswith("VB") or "lemmatizer" not in nlp.component_names:
        return ""
    token.pos_ = "VERB"
    return nlp.get_pipe("lemmatizer").lemmatize(token)[0].lower()


def _parse_all(passages: list[Passage], pipeline: Path) -> Iterator[list[Token]]:
    _load(pipeline, False)  # Fails here, with its own message, and not in a worker.
    workers = min(cores(), sum(len(p.text) for p in passages) // _CHARACTERS_PER_WORKER)
    if workers < 2:
        for task in _tasks(passages):
            yield from parse(task, pipeline)
    else:
        with worker_pool(workers) as pool:
            work = functools.partial(parse, pipeline=pipeline)
            yield from itertools.chain.from_iterable(pool.map(work, _tasks(passages)))


def _tasks(passages: Sequence[Any]) -> list[Sequence[Any]]:
    starts = range(0, len(passages), _PASSAGES_PER_TASK)
    return [passages[start : start + _PASSAGES_PER_TASK] for start in starts]


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@functools.cache
def _load(pipeline: Path, is_prose: bool) -> Any:
    """spaCy's BLIS has only slow kernels for a CPU that it does not know, such as Zen 5.

    Prose therefore multiplies with NumPy. Training data does not, since other rounding could change
    a tag, and with it the vocabulary that a stored run must find again.
    """
    import spacy
    from thinc.api import use_ops

    try:
        with use_ops("numpy", use_blis=False) if is_prose else contextlib.nullcontext():
            nlp = spacy.load(
                pipeline, exclude=["attribute_ruler", "senter"], disable=["lemmatizer"]
            )
    except (OSError, ValueError) as error:
        raise UserError(f"The spaCy pipeline in {pipeline} does not load: {error}") from error
    if missing := [name for name in ("tagger", "parser", "ner") if name not in nlp.pipe_names]:
        raise UserError(
            f"The spaCy pipeline in {pipeline} has no {' and no '.join(missing)}. "
            "Set data.parser to a full one, such as en_core_web_sm."
        )
    return nlp
