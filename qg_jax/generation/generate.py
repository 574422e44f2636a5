"""The `generate` command: streams texts in and questions out, and reports each row's troubles."""

import itertools
import logging
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from qg_jax.errors import UserError
from qg_jax.generation import formats
from qg_jax.generation.inputs import Selection, count_rows, files_in, read_requests
from qg_jax.generation.options import Options
from qg_jax.generation.pipeline import Pipeline
from qg_jax.generation.questions import Outcome
from qg_jax.generation.requests import Request, text_request
from qg_jax.readers.fields import BadRow, Problems, field_name
from qg_jax.runtime.journal import open_journal
from qg_jax.stored.model_folder import BUNDLED, load_model
from qg_jax.writers.output import check_output, is_stream, open_output

log = logging.getLogger(__name__)

_COUNTED_BYTES = 200_000_000
_NOTES_SHOWN = 20  # Of each kind.


class Input(NamedTuple):
    paths: Sequence[Path]
    text: str | None
    selection: Selection


def generate(
    given: Input, model: Path | None, wanted: Options, format_: str | None, output: Path | None
) -> None:
    """Bad rows and files do not stop the others. They are raised as one error at the end."""
    wanted.check()
    output = None if str(output) == "-" else output
    files = files_in(given.paths, output)
    check_output(output, files)
    layout, reader = _layout(format_, output, wanted), _Reader(given, files)
    requests = iter(reader)
    if (first := next(requests, None)) is None:
        reader.raise_any(has_questions=False)
        raise UserError(f"{', '.join(map(str, given.paths))} has no rows.")
    pipeline = Pipeline(load_model(model or BUNDLED), shows_progress=True)
    if layout.format in formats.NEED_ANSWERS and not pipeline.reads_answer:
        raise UserError(
            f"--format={layout.format} needs a model that asks about answers, and this reads none."
        )
    with ExitStack() as held:
        journal = None
        # A stopped job's journal holds its text, and text that was piped in must stay off the disk.
        if layout.is_file and output and all(path.is_file() and str(path) != "-" for path in files):
            journal = held.enter_context(open_journal(output, [pipeline.identity(), wanted]))
        file = held.enter_context(open_output(output))
        held.enter_context(
            logging_redirect_tqdm([logging.getLogger("qg_jax")] if sys.stderr.isatty() else [])
        )
        outcomes = pipeline.ask(itertools.chain([first], requests), wanted, journal)
        outcomes = _reported(_with_bar(outcomes, files, given.selection), file)
        is_quiz = layout.format in formats.QUIZZES
        formats.write(map(formats.in_text_order, outcomes) if is_quiz else outcomes, layout, file)
    reader.raise_any(has_questions=True)


def _layout(format_: str | None, output: Path | None, wanted: Options) -> formats.Layout:
    named = formats.named_format(output)
    format_, is_file = format_ or named, output is not None and not is_stream(output)
    if output and named not in (None, format_) and (named, format_) != ("jsonl", "qa"):
        log.warning("%s will hold %s. For %s, leave --format out", output, format_, named)
    if output and not format_ and output.suffix:
        log.warning("%s will hold JSON Lines. For another format, add --format", output)
    if format_ == "anki" and not output and sys.stdout.isatty():
        raise UserError("An Anki deck is not text. Give --output=NAME.apkg.")
    name = output.stem if output and is_file else "Questions"
    return formats.Layout(format_ or "jsonl", name, wanted.choices or 0, wanted.verify, is_file)


class _Reader:
    """The requests of all inputs, and what was wrong with them."""

    def __init__(self, given: Input, files: Sequence[Path]) -> None:
        self._given, self._files = given, files
        self._problems: list[Problems] = []
        self._failures: list[str] = []

    def __iter__(self) -> Iterator[Request]:
        selection, are_many = self._given.selection, len(self._files) > 1
        if self._given.text is not None:
            yield self._of_text(self._given.text)
        for path in self._files:
            self._problems.append(Problems(path, lambda message: log.error("error: %s", message)))
            read = 0
            try:
                for request in read_requests(path, self._problems[-1], selection, are_many):
                    read += 1
                    yield request
            except UserError as error:  # The rows before the damage still get their questions.
                sequel = " Only the rows before that have their questions." * bool(read)
                self._failures.append(f"{error}{sequel}")

    def raise_any(self, has_questions: bool) -> None:
        others = has_questions and len(self._files) > 1 and self._failures
        messages = self._failures + ["The other files have their questions."] * bool(others)
        for bad in (problems for problems in self._problems if problems.count):
            kept = f"{bad.name}: bad rows: {bad.count}. The others have their questions."
            messages.append(kept if has_questions else f"{bad.name} has no good rows.")
        if messages:
            raise UserError("\n".join(messages))

    def _of_text(self, text: str) -> Request:
        _, carry, answer = self._given.selection
        try:
            request = text_request(text, answer["answer"], answer["answer_start"], "--text")
        except BadRow as error:
            raise UserError(f"--text: {error}.") from error
        if others := [name for name in carry if field_name(name) != "context"]:
            raise UserError(f"--text has no field {others[0]!r} to carry, only its context.")
        return request._replace(carried=dict.fromkeys(carry, text))


def _with_bar(
    outcomes: Iterable[Outcome], files: Sequence[Path], selection: Selection
) -> Iterator[Outcome]:
    """The rows of one file are counted, but only once the first questions are out."""
    path = files[0] if len(files) == 1 else None
    with tqdm(desc="Generating", unit=" texts", delay=2, leave=False) as bar:
        for n, outcome in enumerate(outcomes):
            yield outcome
            if n == 1 and path and path.is_file() and path.stat().st_size < _COUNTED_BYTES:
                bar.total = count_rows(path, selection.reading)
            bar.update()


def _reported(outcomes: Iterable[Outcome], file: IO[bytes]) -> Iterator[Outcome]:
    kinds: Counter[str] = Counter()
    for outcome in outcomes:
        for note in outcome.notes:
            kinds[kind := re.sub(r"\d+", "N", note)] += 1
            if kinds[kind] <= _NOTES_SHOWN:
                log.warning("warning: %s: %s", outcome.request.place, note)
        yield outcome
        file.flush()
    for kind, count in kinds.items():
        if count > _NOTES_SHOWN:
            log.warning("warning: %d more rows where %s", count - _NOTES_SHOWN, kind)
