"""Ask questions about your text."""

from argparse import ArgumentParser, Namespace
from typing import Any

from qg_jax.cli.flags import (
    Overrides,
    count,
    names,
    path,
)
from qg_jax.errors import UserError
from qg_jax.readers.formats import INPUT_FORMATS


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--text", help="the text itself, in place of --input")
    parser.add_argument(
        "--input",
        type=path,
        action="extend",
        nargs="+",
        metavar="PATH",
        help="documents, files of rows, or folders of them; - for standard input",
    )
    parser.add_argument(
        "--input_format", choices=INPUT_FORMATS, help="by default each file's name or content says"
    )
    parser.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="FIELD=NAME",
        help="read a field from the column of that name, as in context=body",
    )
    parser.add_argument(
        "--carry",
        type=names,
        action="extend",
        default=[],
        metavar="NAMES",
        help="input fields to copy to the output, with commas between; context is the passage",
    )
    parser.add_argument(
        "--model",
        type=path,
        help="bundled (the default), best, a model folder, a workdir, or a T5's name on the hub",
    )
    parser.add_argument("--answer", help="what to ask about; without it, answers are proposed")
    parser.add_argument("--answer_start", metavar="N", help="the answer's character offset")
    parser.add_argument(
        "--num_questions", type=count, metavar="N", help="how many to ask of each text"
    )
    parser.add_argument(
        "--n_best",
        type=count,
        metavar="N",
        default=1,
        help="how many to ask on each answer; 1 by default",
    )
    parser.add_argument(
        "--choices", type=count, metavar="N", help="make it multiple choice, with N options each"
    )
    parser.add_argument(
        "--verify", action="store_true", help="have a reader answer each question, and rank by that"
    )
    parser.add_argument(
        "--min_score",
        type=float,
        default=0,
        metavar="X",
        help="drop questions whose score, or with --verify whose agreement, is under X",
    )
    parser.add_argument(
        "--format",
        choices=("jsonl", "csv", "squad", "qa", "html", "gift", "anki"),
        help="of the output; by default the extension of --output says, or else it is jsonl",
    )
    parser.add_argument("--output", type=path, help="the file to write; standard output by default")


def run(flags: Namespace, overrides: Overrides) -> Any:
    if (flags.input is None) == (flags.text is None):
        raise UserError("generate needs either --text or --input. See qg-jax generate --help.")
    from qg_jax.generation.generate import Input, generate
    from qg_jax.generation.inputs import Selection
    from qg_jax.generation.options import Options
    from qg_jax.readers.layouts import column_mapping
    from qg_jax.readers.records import Reading

    reading = Reading(flags.input_format, column_mapping(flags.column, "--column"))
    if flags.text is not None and any(reading):
        raise UserError("--input_format and --column are for --input. --text is plain text.")
    answer = {"answer": flags.answer, "answer_start": flags.answer_start}
    carry = ["context" if name.lower() in ("context", "passage") else name for name in flags.carry]
    given = Input(flags.input or [], flags.text, Selection(reading, [*filter(None, carry)], answer))
    wanted = Options(
        flags.num_questions, flags.n_best, flags.choices, flags.verify, flags.min_score
    )
    generate(given, flags.model, wanted, flags.format, flags.output)
