"""From requests to finished questions: parsing, search, polishing and the choice among them."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from qg_jax import assets
from qg_jax.data.batching import Batcher
from qg_jax.data.buckets import Bucket, Shape
from qg_jax.data.store import Store
from qg_jax.errors import UserError
from qg_jax.runtime import devices
from qg_jax.runtime.export import SavedModel
from qg_jax.runtime.steps import Decoder
from qg_jax.text import annotate, questions, topics
from qg_jax.text.example import Passage
from qg_jax.text.polish import Polisher
from qg_jax.text.questions import Candidate, Question
from qg_jax.text.requests import Request
from qg_jax.text.topics import Scope, Topic
from qg_jax.text.vocab import PAD

MAX_N_BEST = 50
_SLOTS = 160  # Beams in a full batch.
_FEW_EXAMPLES = 4  # So few are searched one by one, which is quickest and compiles least.
_CHUNK_ROWS = (1, 32, 256)  # The first questions should not wait for many others.
_CHUNK_CHARACTERS = 200_000


class Wanted(NamedTuple):
    num_questions: int | None = None
    n_best: int = 1

    def check(self) -> None:
        for name, value in self._asdict().items():
            is_count = isinstance(value, int | np.integer) and not isinstance(value, bool)
            if not (is_count and value > 0) and (name, value) != ("num_questions", None):
                raise UserError(f"{name} must be a whole number of 1 or more, not {value!r}.")
        if self.n_best > MAX_N_BEST:
            raise UserError(f"n_best can be {MAX_N_BEST} at most, not {self.n_best}.")

    def each(self, request: Request) -> int:
        """The most questions on one answer. A given answer is the text's only one."""
        if request.answer and self.num_questions:
            return min(self.num_questions, MAX_N_BEST)
        return self.n_best


class Outcome(NamedTuple):
    request: Request
    chosen: list[Candidate]
    notes: list[str]


class Asker:
    def __init__(self, model: SavedModel, shows_progress: bool = False) -> None:
        devices.set_up_compiler()
        self._settings, self._architecture = model.settings, model.architecture
        self.reads_answer, self._shows_progress = model.settings.model.reads_answer, shows_progress
        self._pipeline = assets.fetch_pipeline(model.settings.data.parser)
        self._params, self._frozen = devices.replicate(
            (model.params, model.architecture.frozen(model.vectors.table))
        )
        self._needs = model.architecture.needs(may_cache=False)
        self._polish = Polisher(model.casing or {}, frozenset(model.architecture.vocabulary.words))
        self._decoders: dict[int, Decoder] = {}

    def ask(self, requests: Iterable[Request], wanted: Wanted) -> Iterator[Outcome]:
        """In order. Requests are read a chunk at a time, so that memory stays flat."""
        chunk: list[Request] = []
        sizes, characters = list(_CHUNK_ROWS), 0
        for request in requests:
            chunk.append(request)
            characters += len(request.document.text)
            if len(chunk) >= sizes[0] or characters >= _CHUNK_CHARACTERS:
                yield from self._answer_chunk(chunk, wanted)
                chunk, sizes, characters = [], sizes[1:] or sizes, 0
        yield from self._answer_chunk(chunk, wanted)

    def _answer_chunk(self, requests: Sequence[Request], wanted: Wanted) -> list[Outcome]:
        """A text that gets too few questions is tried again, with more of its answers."""
        count, outcomes = wanted.num_questions, {}
        scope = Scope(self.reads_answer, self._settings.data.max_source_words, count and 3 * count)
        pending = dict(enumerate(requests))
        while pending:
            found = dict(zip(pending, self._topics(list(pending.values()), scope), strict=True))
            widths = {i: self._width(wanted.each(request)) for i, request in pending.items()}
            candidates: dict[int, list[Candidate]] = {i: [] for i in pending}
            for width in set(widths.values()):
                owned = [(i, topic) for i in pending if widths[i] == width for topic in found[i][0]]
                for n, words, likelihood in self._search([topic for _, topic in owned], width):
                    i, topic = owned[n]
                    candidates[i] += self._candidates(pending[i], topic, words, likelihood)
            for i, (own, is_all) in found.items():
                outcomes[i] = self._choose(pending[i], own, candidates[i], wanted)
                sound = sum(one.question.score > 0 for one in outcomes[i].chosen)
                if is_all or count is None or sound >= count:
                    del pending[i]
            scope = scope._replace(effort=scope.effort and 4 * scope.effort)
        return [outcomes[i] for i in range(len(requests))]

    def _topics(self, requests: Sequence[Request], scope: Scope) -> list[tuple[list[Topic], bool]]:
        wanted = [
            {x: Passage(r.document.text[slice(*x)]) for x in topics.pieces_to_parse(r, scope)}
            for r in requests
        ]
        passages = list(dict.fromkeys(passage for own in wanted for passage in own.values()))
        parses = self._bar(annotate.parse_here(passages, self._pipeline), len(passages), "Parsing")
        tokens = dict(zip(passages, parses, strict=True))
        return [
            topics.find_topics(request, {piece: tokens[x] for piece, x in own.items()}, scope)
            for request, own in zip(requests, wanted, strict=True)
        ]

    def _width(self, each: int) -> int:
        """Some beams give the answer away, and some differ only in their punctuation."""
        return max(self._settings.decode.beam_size, 2 * each)

    def _search(self, found: Sequence[Topic], width: int) -> Iterator[tuple[int, list[str], float]]:
        """Every beam: its topic's place, its words, and its tokens' mean log-probability."""
        if not found:
            return
        if width not in self._decoders:
            decode = dataclasses.replace(self._settings.decode, avoid_loops=True)
            self._decoders[width] = Decoder(self._architecture, decode, width)
        store = Store.build([topic.example for topic in found], {})
        batcher = Batcher(store, self._architecture.vocabulary, 0, self._needs)
        extents, power = batcher.extents, self._settings.decode.length_power
        size = 1 if len(found) <= _FEW_EXAMPLES else max(1, _SLOTS // width)
        order = np.argsort(extents[:, 0], kind="stable")
        for start in self._bar(range(0, len(order), size), math.ceil(len(order) / size), "Asking"):
            rows = order[start : start + size]
            batch = batcher.batch(Bucket(_shape(extents[rows]), rows), devices.own_places(size))
            beams = self._decoders[width](self._params, self._frozen, batch)
            tokens, totals = np.asarray(beams.tokens), np.asarray(beams.log_prob)
            for n, slot in zip(*np.nonzero(np.isfinite(totals[: len(rows)])), strict=True):
                mean = totals[n, slot] / (tokens[n, slot] != PAD).sum() ** power
                yield rows[n], batcher.spell(rows[n], tokens[n, slot].tolist()), float(mean)

    def _candidates(
        self, request: Request, topic: Topic, words: list[str], likelihood: float
    ) -> list[Candidate]:
        document, (position, end) = request.document, topic.sentence
        text = self._polish(words, topic.example.source, document.text[slice(*topic.piece)])
        if not any(map(str.isalnum, text)):
            return []
        score, answer, start, marked = max(round(math.exp(likelihood), 4), 1e-4), None, None, (0, 0)
        if topic.answer:
            start, stop = document.in_original(topic.answer)
            answer = document.original[start:stop]
            marked = topic.answer[0] - position, topic.answer[1] - position
            score *= not questions.gives_away(text, document.text[slice(*topic.answer)])
        question = Question(text, score, answer, start, document.text[position:end])
        window = topic.piece[0] + topic.example.source[0].start
        return [
            Candidate(
                question,
                likelihood,
                position if topic.answer else window,
                marked,
                topic.answer or (window,),
            )
        ]

    def _choose(
        self, request: Request, own: Sequence[Topic], candidates: list[Candidate], wanted: Wanted
    ) -> Outcome:
        count, each, notes = wanted.num_questions, wanted.each(request), list(request.notes)
        ranked = questions.distinct(candidates, each)
        chosen = (
            questions.spread(ranked, count) if count else questions.one_answer_a_sentence(ranked)
        )
        if any(topic.is_windowed for topic in own):
            most = self._settings.data.max_source_words
            notes.append(f"a sentence has more than {most} words, so the model read a window of it")
        if request.answer and not self.reads_answer:
            notes.append("this model reads no answer, so the answer only chose the sentence")
        things = "answers" if self.reads_answer else "sentences"
        expected = count or each * len({one.topic for one in chosen})
        if not own:
            notes.append(f"no questions, since no {things} were found to ask about")
        elif len(chosen) < max(expected, 1):
            cause = "search found no more that differ"
            if count and not request.answer and len(own) * each < count:
                cause = f"it has only {len(own)} {things} to ask about, and n_best is {each}"
            notes.append(f"only {len(chosen)} of {max(expected, each)} questions, since {cause}")
        return Outcome(request, chosen, notes)

    def _bar(self, items: Iterable, total: int, label: str) -> Iterable:
        """For one long text, whose row would otherwise show no progress."""
        if not self._shows_progress:
            return items
        return tqdm(items, total=total, desc=label, delay=15, leave=False)


def _shape(extents: np.ndarray) -> Shape:
    """Few shapes, and the same for all texts, so that the compilation cache has them."""
    source, answer, _ = extents.max(axis=0).tolist()
    width = max(32, 1 << (source - 1).bit_length())
    return Shape(width, answer and (8 if answer <= 8 else width), 0)
