"""The output formats of `generate`. All but Anki's stream, as pieces of text."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from qg_jax.generation.questions import Candidate, Outcome
from qg_jax.generation.requests import Request
from qg_jax.readers.row import Span
from qg_jax.writers.anki import write_deck
from qg_jax.writers.gift import gift_question
from qg_jax.writers.pages import render
from qg_jax.writers.quiz import Item
from qg_jax.writers.spreadsheet import csv_line

QUIZZES = ("html", "gift", "anki")
NEED_ANSWERS = ("squad", "qa")
SUFFIXES = {"jsonl": ".jsonl", "csv": ".csv", "html": ".html", "gift": ".gift", "anki": ".apkg"}
_FIELDS = ("question", "score", "answer", "answer_start", "sentence")
_OURS = {"id", *_FIELDS, "answers", "choices", "correct_choice", "agreement"}


class Layout(NamedTuple):
    """What an output has, besides its questions."""

    format: str = "jsonl"
    name: str = "Questions"  # Of an Anki deck.
    choices: int = 0  # Each row has room for so many.
    is_verified: bool = False
    is_file: bool = False


def named_format(path: Path | None) -> str | None:
    named = {suffix: name for name, suffix in SUFFIXES.items()} | {".htm": "html"}
    return named.get(path.suffix.lower()) if path else None


def write(outcomes: Iterable[Outcome], layout: Layout, file: IO[bytes]) -> None:
    if layout.format == "anki":
        write_deck(_items(outcomes), layout.name, file)
    else:
        file.writelines(text.encode() for text in _WRITERS[layout.format](outcomes, layout))


def in_text_order(outcome: Outcome) -> Outcome:
    return outcome._replace(chosen=sorted(outcome.chosen, key=lambda x: x.answer or x.sentence))


def row_of(request: Request, one: Candidate, layout: Layout) -> dict[str, Any]:
    row = {"id": request.id} | {name: getattr(one.question, name) for name in _FIELDS}
    return row | _extras(request, one, layout)


def _extras(request: Request, one: Candidate, layout: Layout) -> dict[str, Any]:
    """The fields that a flag asked for. A carried one never takes the name of one of ours."""
    names = ["agreement"] * layout.is_verified + ["choices", "correct_choice"] * bool(
        layout.choices
    )
    carried = {f"input_{x}" if x in _OURS else x: value for x, value in request.carried.items()}
    if "context" in carried and not request.is_row:  # A whole book in every row would not do.
        document = request.document
        start, end = document.in_original(_passage_span(request, one))
        carried |= {"context": document.original[start:end], "context_start": start}
    elif "context" in carried:
        carried["context_start"] = 0
    return {name: getattr(one.question, name) for name in names} | carried


def _rows(outcomes: Iterable[Outcome], layout: Layout) -> Iterator[dict[str, Any]]:
    return (row_of(request, one, layout) for request, chosen, _ in outcomes for one in chosen)


def _json(value: Any) -> str:
    """Readable, but without the characters that some programs take for line ends."""
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[\x85\u2028\u2029\ud800-\udfff]", lambda x: f"\\u{ord(x[0]):04x}", text)


def _json_lines(outcomes: Iterable[Outcome], layout: Layout) -> Iterator[str]:
    return (_json(row) + "\n" for row in _rows(outcomes, layout))


def _csv(outcomes: Iterable[Outcome], layout: Layout) -> Iterator[str]:
    def cells(row: dict[str, Any]) -> dict[str, Any]:
        if layout.choices:
            options, correct = row.pop("choices"), row.pop("correct_choice")
            padded = itertools.zip_longest("abcdefgh"[: layout.choices], options, fillvalue="")
            row |= {f"choice_{letter}": option for letter, option in padded}
            row["correct_choice"] = "" if correct is None else "ABCDEFGH"[correct]
        return {name: _json(x) if isinstance(x, dict | list) else x for name, x in row.items()}

    rows = map(cells, _rows(outcomes, layout))
    first = list(itertools.islice(rows, 1))
    names = list(first[0]) if first else ["id", *_FIELDS]
    header = ",".join(x if x.isidentifier() else csv_line([x])[:-1] for x in names)
    yield "\ufeff" * layout.is_file + header + "\n"  # Excel takes a file without it for ANSI.
    yield from (csv_line(row.values()) for row in itertools.chain(first, rows))


def _passage_span(request: Request, one: Candidate) -> Span:
    return request.document.paragraph_of(one.sentence) or one.sentence


def _passage(request: Request, chosen: Sequence[Candidate]) -> tuple[str, list[Span]]:
    """The user's own text, unless that would put markup into it; and the answers' places in it."""
    document, spans = request.document, [one.answer for one in chosen if one.answer]
    places = [document.in_original(span) for span in spans]
    is_plain = request.written.text == document.original and all(
        document.original[slice(*place)].lower() == document.text[slice(*span)].lower()
        for place, span in zip(places, spans, strict=True)
    )
    return (document.original, places) if is_plain else (document.text, spans)


class _DistinctIds:
    """SQuAD's ids must be distinct, so a repeated one gets -2, -3 and so on."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def __call__(self, request: Request) -> str:
        unused = name = str(request.id)
        while unused in self._uses:
            self._uses[name] += 1
            unused = f"{name}-{self._uses[name]}"
        self._uses[unused] = 1
        return unused


def _without_passage(request: Request) -> Request:
    """For the formats that have a `context` of their own."""
    return request._replace(carried={n: x for n, x in request.carried.items() if n != "context"})


def _squad(outcomes: Iterable[Outcome], layout: Layout) -> Iterator[str]:
    yield '{"version": "1.1", "data": ['
    separator, distinct = "\n", _DistinctIds()
    for request, chosen, _ in outcomes:
        context, spans = _passage(request, chosen)
        qas = [
            {
                "id": distinct(request),
                "question": one.question.question,
                "answers": [{"text": context[start:end], "answer_start": start}],
            }
            | _extras(_without_passage(request), one, layout)
            for one, (start, end) in zip(chosen, spans, strict=True)
        ]
        paragraph = {"context": context, "qas": qas}
        yield separator + _json({"title": str(request.id), "paragraphs": [paragraph]})
        separator = ",\n"
    yield "\n]}\n"


def _flat_squad(outcomes: Iterable[Outcome], layout: Layout) -> Iterator[str]:
    """The rows of Hugging Face's SQuAD. In a whole file, a question's context is its paragraph."""
    distinct = _DistinctIds()
    for request, chosen, _ in outcomes:
        whole, spans = _passage(request, chosen) if request.is_row else ("", [])
        for n, one in enumerate(chosen):
            if request.is_row:
                context, (start, end) = whole, spans[n]
            else:
                first, last = _passage_span(request, one)
                context = request.document.text[first:last]
                start, end = (edge - first for edge in one.answer or ())
            row = {
                "id": distinct(request),
                "title": str(request.id),
                "context": context,
                "question": one.question.question,
                "answers": {"text": [context[start:end]], "answer_start": [start]},
            }
            yield _json(row | _extras(_without_passage(request), one, layout)) + "\n"


def _items(outcomes: Iterable[Outcome]) -> Iterator[Item]:
    for request, chosen, _ in outcomes:
        for one in chosen:
            (first, last), asked = one.sentence, one.question
            edges = itertools.pairwise([first, *(one.answer or (last, last)), last])
            before, answer, after = (request.document.text[start:end] for start, end in edges)
            yield Item(
                *(request.id, asked.question, asked.score, before, answer, after),
                *(asked.choices, asked.correct_choice),
            )


def _html(outcomes: Iterable[Outcome], layout: Layout) -> Iterator[str]:
    return render("quiz.html", items=_items(outcomes))


def _gift(outcomes: Iterable[Outcome], layout: Layout) -> Iterator[str]:
    return itertools.starmap(gift_question, enumerate(_items(outcomes), 1))


_WRITERS: dict[str, Callable[[Iterable[Outcome], Layout], Iterator[str]]] = {
    "jsonl": _json_lines,
    "csv": _csv,
    "squad": _squad,
    "qa": _flat_squad,
    "html": _html,
    "gift": _gift,
}
