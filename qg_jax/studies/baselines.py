"""Asks a model folder, or reads from a file, the questions of a run's test set."""

import logging
from pathlib import Path

from qg_jax.errors import UserError
from qg_jax.evaluation.evaluate import warn_of_leak
from qg_jax.evaluation.predict import beam_predictions
from qg_jax.evaluation.predictions import Prediction, scored
from qg_jax.evaluation.score import final_scores
from qg_jax.readers.fields import BadRow, Problems, fields_of, is_blank, text_field
from qg_jax.readers.records import read_table
from qg_jax.runtime import compiler
from qg_jax.stored.model_folder import is_model_folder, load_model
from qg_jax.studies.results import Result, System
from qg_jax.text import treebank

log = logging.getLogger(__name__)


def is_outside_system(path: Path) -> bool:
    return path.is_file() or is_model_folder(path)


def outside_system(path: Path, beside: Result, tokenized: bool) -> System:
    """It is scored as `beside` is, against that run's references."""
    rows = _read_questions(path, beside, tokenized) if path.is_file() else _decoded(path, beside)
    return System(str(path), beside.settings, {"test": final_scores([scored(rows)])[0]}, rows)


def _decoded(path: Path, beside: Result) -> list[Prediction]:
    """With the model's own search settings, as `evaluate` would."""
    model = load_model(path)
    warn_of_leak(model.settings.data, beside.settings.data)
    store = beside.store(model.settings.model.reads_answer)
    compiler.set_up()
    log.info("Asking %s the test questions of %s", path, beside.name)
    return beam_predictions(model, model.settings, {"test": store})["test"]


def _read_questions(path: Path, beside: Result, tokenized: bool) -> list[Prediction]:
    """One for each of the run's test rows, in any order."""
    wanted = [str(row.id) for row in beside.predictions]
    references = {str(row.id): _letters(row.reference.split()) for row in beside.predictions}
    if len(references) < len(wanted):
        raise UserError(
            f"The test set of {beside.name} repeats an id, so {path} cannot be matched."
        )
    split = str.split if tokenized else treebank.tokenize
    problems, questions = Problems(path), dict[str, str]()
    for place, record in read_table(path, problems, column="question"):
        try:
            fields = fields_of(record)
            name = text_field(fields, "id")
            if name in questions or name not in references:
                cause = "stands twice" if name in questions else f"is not tested by {beside.name}"
                raise BadRow(f"the id {name[:40]!r} {cause}")
            questions[name] = " ".join(split(text_field(fields, "question", may_be_empty=True)))
            theirs = "" if is_blank(fields.get("reference")) else text_field(fields, "reference")
            if theirs and _letters(split(theirs)) != references[name]:
                raise BadRow(f"its reference is not that of {beside.name}, so the test sets differ")
        except BadRow as error:
            problems.add(place, error)
    problems.raise_any()
    if lacking := [name for name in wanted if name not in questions]:
        raise UserError(
            f"{path} has no question for {len(lacking)} of the {len(wanted)} test rows of "
            f"{beside.name}. The first such id is {lacking[0]!r}."
        )
    return [row._replace(question=questions[str(row.id)]) for row in beside.predictions]


def _letters(tokens: list[str]) -> str:
    """What two spellings of one text share."""
    return "".join(filter(str.isalnum, "".join(map(treebank.plain, tokens))))
