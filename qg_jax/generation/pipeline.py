"""From requests to finished questions: parsing, search, polishing and the choice among them."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tqdm import tqdm

from qg_jax.errors import UserError
from qg_jax.generation import questions, topics
from qg_jax.generation.choices import Chooser, Meanings
from qg_jax.generation.finishing import finished
from qg_jax.generation.options import Options
from qg_jax.generation.polish import Polisher, with_its_kind, with_its_question_word
from qg_jax.generation.questions import Candidate, Outcome, Question
from qg_jax.generation.requests import Request
from qg_jax.generation.searching import Beam, Searcher, Task
from qg_jax.generation.topics import Found, Scope, Topic
from qg_jax.generation.verify import verified
from qg_jax.models.contextual.reader import Reader
from qg_jax.objectives.settings import READER
from qg_jax.readers.row import Span
from qg_jax.runtime import assets
from qg_jax.runtime.journal import Journal
from qg_jax.runtime.provenance import weights_digest
from qg_jax.settings import flatten
from qg_jax.stored.model_folder import SavedModel
from qg_jax.text import annotate
from qg_jax.text.example import Token

_GROUP_ROWS = 16  # So many are parsed at a time, while earlier ones are searched.
_CHUNK_ROWS = (1, 32, 256)  # The first questions should not wait for many others.
_CHUNK_CHARACTERS = 200_000
_LONG_TEXT = 20_000
Progress = Callable[[str, int, int], None]  # A stage, the work that is done, and all its work.


def _unheard(stage: str, done: int, total: int) -> None:
    pass


class _Parsed(NamedTuple):
    found: Found
    parses: dict[Span, list[Token]]


class _Job(NamedTuple):
    wanted: Options
    journal: Journal | None
    progress: Progress


class Pipeline:
    def __init__(self, model: SavedModel, shows_progress: bool = False) -> None:
        self._settings, self._searcher, self._params = model.settings, Searcher(model), model.params
        self.reads_answer, self._shows_progress = model.settings.model.reads_answer, shows_progress
        self._parser = assets.fetch_pipeline(model.settings.data.parser)
        self._polish = Polisher(model.casing or {}, frozenset(model.architecture.vocabulary.words))

    def identity(self) -> list[Any]:
        """For a fingerprint of all in the model that its questions follow from."""
        return [flatten(self._settings), weights_digest(self._params), str(self._parser)]

    def ask(
        self,
        requests: Iterable[Request],
        wanted: Options,
        journal: Journal | None = None,
    ) -> Iterator[Outcome]:
        """In order. Requests are read a chunk at a time, so that memory stays flat."""
        for chunk in _chunks(requests):
            work = [_identity(request) for request in chunk] if journal else None
            if journal and (kept := journal.get(work)):
                yield from map(Outcome.restored, chunk, kept)
                continue
            # Within a long text, each search is worth keeping too.
            is_long = any(len(request.document.text) > _LONG_TEXT for request in chunk)
            outcomes = self._answer_chunk(
                chunk, _Job(wanted, journal if is_long else None, _unheard)
            )
            if journal:
                journal.put(work, [outcome.stored() for outcome in outcomes])
            yield from outcomes

    def ask_together(
        self, requests: Sequence[Request], wanted: Options, progress: Progress = _unheard
    ) -> list[Outcome]:
        return self._answer_chunk(requests, _Job(wanted, None, progress))

    @functools.cached_property
    def _reader(self) -> Reader:
        return Reader(READER, "verify")

    @functools.cached_property
    def _meanings(self) -> Meanings:
        return Meanings()

    def _answer_chunk(self, requests: Sequence[Request], job: _Job) -> list[Outcome]:
        """A text that gets too few questions is tried again, with more of its answers."""
        wanted, outcomes = job.wanted, {}
        if (wanted.choices or wanted.verify) and not self.reads_answer:
            name = "choices" if wanted.choices else "verify"
            raise UserError(f"{name} needs a model that asks about answers, and this reads none.")
        count, data = wanted.num_questions, self._settings.data
        scope = Scope(
            self.reads_answer,
            data.max_source_words,
            count and 3 * count,
            bool(wanted.choices),
            data.context,
        )
        pending = dict(enumerate(requests))
        while pending:
            found, candidates = self._attempt(pending, scope, job)
            if wanted.verify:
                candidates = verified(self._reader, pending, candidates, wanted, job.progress)
            for i, (its, parses) in found.items():
                outcome = self._choose(pending[i], its, candidates[i], wanted)
                sound = sum(one.question.score > 0 for one in outcome.chosen)
                if its.is_all or count is None or sound >= count:
                    outcomes[i] = self._with_choices(outcome, parses, wanted.choices)
                    del pending[i]
            scope = scope._replace(effort=scope.effort and 4 * scope.effort)
        return [outcomes[i] for i in range(len(requests))]

    def _attempt(
        self, requests: Mapping[int, Request], scope: Scope, job: _Job
    ) -> tuple[dict[int, _Parsed], dict[int, list[Candidate]]]:
        """Each request's topics, and their questions."""
        texts = {i: request.document.text for i, request in requests.items()}
        # Like lengths share a batch, and equal texts a parse.
        order = sorted(requests, key=lambda i: (len(texts[i]), texts[i]))
        found: dict[int, _Parsed] = {}
        owners: list[tuple[int, Topic]] = []

        def groups(bar: tqdm) -> Iterator[list[Task]]:
            for start in range(0, len(order), _GROUP_ROWS):
                group, tasks = order[start : start + _GROUP_ROWS], []
                parsed = self._topics([requests[i] for i in group], scope, job.progress)
                found.update(zip(group, parsed, strict=True))
                for i in group:
                    width = self._width(job.wanted.each(requests[i]))
                    for topic in found[i].found.topics:
                        tasks.append(Task(len(owners), topic.example, width))
                        owners.append((i, topic))
                bar.total = len(owners)
                job.progress("asking", 0, len(owners))
                yield tasks

        candidates: dict[int, list[Candidate]] = {i: [] for i in requests}
        with self._bar(None, 0, "Asking") as bar:
            for n, (place, beams) in enumerate(self._searcher.search(groups(bar), job.journal), 1):
                i, topic = owners[place]
                for beam in beams:
                    if not _has_enough(requests[i], candidates[i], job.wanted):
                        candidates[i] += self._candidates(requests[i], topic, beam)
                bar.update()
                job.progress("asking", n, len(owners))
        return found, candidates

    def _topics(
        self, requests: Sequence[Request], scope: Scope, progress: Progress
    ) -> list[_Parsed]:
        wanted = [
            {x: r.document.text[slice(*x)] for x in topics.pieces_to_parse(r, scope)}
            for r in requests
        ]
        texts = list(dict.fromkeys(text for pieces in wanted for text in pieces.values()))
        parses = self._bar(annotate.parse_prose(texts, self._parser), len(texts), "Parsing")
        tokens = {}
        for text, parse in zip(texts, parses, strict=True):
            tokens[text] = parse
            progress("parsing", len(tokens), len(texts))
        own = [{piece: tokens[text] for piece, text in pieces.items()} for pieces in wanted]
        return [
            _Parsed(topics.find_topics(request, parses, scope), parses)
            for request, parses in zip(requests, own, strict=True)
        ]

    def _width(self, each: int) -> int:
        """Some beams give the answer away, and some differ only in their punctuation."""
        return max(self._settings.decode.beam_size, 2 * each)

    def _candidates(self, request: Request, topic: Topic, beam: Beam) -> list[Candidate]:
        document, (words, likelihood, text) = request.document, beam
        source = topic.example.source
        text = (
            finished(text, source, topic.text) if text else self._polish(words, source, topic.text)
        )
        if not any(map(str.isalnum, text)):
            return []
        score, answer, start = max(round(math.exp(likelihood), 4), 1e-4), None, None
        if topic.answer:
            text = with_its_question_word(text, source, topic.example.answer)
            text = with_its_kind(text, source, topic.example.answer, topic.text)
            start, stop = document.in_original(topic.answer)
            answer = document.original[start:stop]
            score *= not questions.gives_away(text, document.text[slice(*topic.answer)])
        question = Question(text, score, answer, start, request.as_written(topic.sentence))
        # The questions on a given answer are in the model's own order.
        merit = likelihood if request.answer else questions.merit(text, likelihood, topic)
        places = topic.position, topic.sentence, topic.answer
        return [Candidate(question, likelihood, *places, merit, topic.is_key)]

    def _choose(
        self,
        request: Request,
        found: Found,
        candidates: list[Candidate],
        wanted: Options,
    ) -> Outcome:
        count, each, notes = wanted.num_questions, wanted.each(request), list(request.notes)
        ranked, its_topics = questions.distinct(candidates, each), found.topics
        chosen = _pick(request, ranked, count)
        weak = sum(one.strength < wanted.min_score for one in chosen)
        if weak:
            ranked = [one for one in ranked if one.strength >= wanted.min_score]
            chosen = _pick(request, ranked, count)
            notes.append(f"{weak} of its questions are under min_score, and are dropped")
        if any(topic.is_windowed for topic in its_topics):
            most = self._settings.data.max_source_words
            notes.append(f"a sentence has more than {most} words, so the model read a window of it")
        if found.passed_over and not count:
            notes.append(
                f"{found.passed_over} of its sentences lean on earlier ones, and get no question"
            )
        if request.answer and not self.reads_answer:
            notes.append("this model reads no answer, so the answer only chose the sentence")
        things = "answers" if self.reads_answer else "sentences"
        expected = count or each * len({one.topic for one in chosen})
        if not its_topics:
            notes.append(f"no questions, since no {things} were found to ask about")
        elif len(chosen) < max(expected, 1) and (count or not weak):
            cause = "no more reach min_score" if weak else "search found no more that differ"
            if count and not request.answer and len(its_topics) * each < count:
                cause = f"it has only {len(its_topics)} {things} to ask about, and n_best is {each}"
            notes.append(f"only {len(chosen)} of {max(expected, each)} questions, since {cause}")
        return Outcome(request, chosen, notes)

    def _with_choices(
        self, outcome: Outcome, parses: Mapping[Span, list[Token]], count: int | None
    ) -> Outcome:
        if not count:
            return outcome
        chooser, chosen = Chooser(outcome.request.document, parses, self._meanings), []
        for one in outcome.chosen:
            assert one.answer is not None
            options, correct = chooser.options(one.question.question, one.answer, count)
            asked = dataclasses.replace(one.question, choices=options, correct_choice=correct)
            chosen.append(one._replace(question=asked))
        short = sum(len(one.question.choices) < count for one in chosen)
        note = (
            f"{short} of its questions have fewer than {count} choices, since the text has no "
            "more things of their answers' kinds"
        )
        return Outcome(outcome.request, chosen, outcome.notes + [note] * bool(short))

    def _bar(self, items: Iterable | None, total: int, label: str) -> tqdm:
        """For one long text, whose row would otherwise show no progress."""
        is_hidden = not self._shows_progress
        return tqdm(items, total=total, desc=label, delay=15, leave=False, disable=is_hidden)


def _has_enough(request: Request, candidates: list[Candidate], wanted: Options) -> bool:
    """A given answer keeps its first sound beams, so the later ones need no polishing."""
    if not request.answer or wanted.verify:
        return False
    each = wanted.each(request)
    return sum(one.question.score > 0 for one in questions.distinct(candidates, each)) == each


def _pick(request: Request, ranked: list[Candidate], count: int | None) -> list[Candidate]:
    if count:
        return questions.spread(ranked, count, len(request.document.text))
    return questions.one_answer_a_sentence(ranked)


def _chunks(requests: Iterable[Request]) -> Iterator[list[Request]]:
    chunk: list[Request] = []
    sizes, characters = list(_CHUNK_ROWS), 0
    for request in requests:
        chunk.append(request)
        characters += len(request.document.text)
        if len(chunk) >= sizes[0] or characters >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, sizes, characters = [], sizes[1:] or sizes, 0
    if chunk:
        yield chunk


def _identity(request: Request) -> list[Any]:
    document = request.document
    structure = document.paragraphs, sorted(document.asides), sorted(document.terms)
    return [
        document.original,
        document.text,
        structure,
        request.answer,
        request.is_open,
        request.notes,
    ]
