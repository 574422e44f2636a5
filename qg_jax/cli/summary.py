"""What a finished `train` shows on a terminal, in place of its JSON."""

import re
import shlex
import shutil
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from qg_jax.runtime.files import read_json
from qg_jax.text import prose

_STAGES = {"xent": "cross-entropy", "scst": "SCST"}
_SCORES = {"bleu4": "BLEU-4", "rouge_l": "ROUGE-L", "meteor": "METEOR"}
_ROW = "{:<22}{:>10}{:>10}{:>12}{:>12}"
_MOST_SHOWN = 300  # Characters of a context, which can be a whole page.
_WIDEST = 100


class Trained(NamedTuple):
    result: dict[str, Any]  # What a pipe gets.
    workdir: Path
    protocol: str


def summary(trained: Trained) -> str:
    result, workdir, protocol = trained
    run, test = read_json(workdir / "metrics.json")["run"], result["test"][protocol]
    scores = ", ".join(f"{name} {test[key]:.2f}" for key, name in _SCORES.items() if key in test)
    lines = [
        "",
        *_table(run, result.get("dev_before", {}).get(protocol)),
        "",
        *_wrapped(
            f"Test, on {run['data']['test']['examples']:,} examples: {scores}. That is the best "
            f"model on dev, from step {run['best']['step']:,} of {_STAGES[run['best']['stage']]}."
        ),
        *(line for caveat in run.get("data_caveats", ()) for line in _wrapped(f"Note: {caveat}")),
        "",
        "The first test sentences, and the model's questions:",
    ]
    for row in result["questions"]:
        context = row["context"][:_MOST_SHOWN] + "..." * (len(row["context"]) > _MOST_SHOWN)
        question = _as_prose(row["question"], row["context"])
        lines += ["", *_wrapped(context, "  "), *_wrapped(question, "    > ")]
    lines += [
        "",
        f"The model is in {workdir / 'model'}. To ask about your own text:",
        f'  qg-jax generate --model {shlex.quote(str(workdir))} --text "..."',
    ]
    # An escape sequence in a user's file could otherwise redraw the screen, or worse.
    return "\n".join("".join(filter(str.isprintable, line)) for line in lines)


def _table(run: dict[str, Any], before: dict[str, float] | None) -> Iterator[str]:
    yield _ROW.format("", "Dev BLEU-4", "Steps", "Examples/s", "Compiling")
    if before:
        yield _ROW.format("Before training", f"{before['bleu4']:.2f}", "", "", "").rstrip()
    for name, bleu4 in run.get("dev_bleu4_by_stage", {}).items():
        stage = run["stages"][name]
        stepping = stage["seconds"] - stage["compile_seconds"]
        rate = f"{stage['examples'] / stepping:,.1f}" if stepping > 0 else ""
        cells = f"{bleu4:.2f}", f"{stage['step']:,}", rate, f"{stage['compile_seconds']:,.0f} s"
        yield _ROW.format(f"After {_STAGES[name]}", *cells)


def _wrapped(text: str, start: str = "") -> list[str]:
    width = min(shutil.get_terminal_size().columns, _WIDEST)
    return textwrap.wrap(
        " ".join(text.split()), width, initial_indent=start, subsequent_indent=" " * len(start)
    )


def _as_prose(question: str, context: str) -> str:
    """A question is scored as lower-cased tokens. Here a word gets the context's capitals.

    Without a parser, a sentence's first word counts as a name only if another name follows it.
    """
    spellings: dict[str, str] = {}
    for sentence in re.split(r"[.?!]\s", context):
        words = re.findall(r"\w+(?:-\w+)*", sentence)
        opens_with_name = len(words) > 1 and len(words[0]) > len("The") and words[1].istitle()
        for word in words if opens_with_name else words[1:]:
            if spellings.get(word.lower()) != word.lower():  # Lower case, once seen, wins.
                spellings[word.lower()] = word
    text = prose.joined([spellings.get(word, word) for word in question.split()])
    return text[:1].upper() + text[1:] if text else "(no question)"
