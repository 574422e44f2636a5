"""Writes questions in GIFT, which Moodle imports."""

import html
import re

from qg_jax.writers.quiz import Item


def gift_question(number: int, item: Item) -> str:
    """Multiple choice if it has options, an essay if it has no answer, and else a short answer."""
    if len(item.choices) > 1:
        marks = ("=" if n == item.correct_choice else "~" for n in range(len(item.choices)))
        lines = [mark + _html(choice) for mark, choice in zip(marks, item.choices, strict=True)]
    else:
        accepted = item.answer, re.sub(r"(?i)^(the|an?) (?=\w)", "", item.answer)
        lines = [f"=%100%{_typed(answer)}" for answer in dict.fromkeys(accepted) if answer]
    body = "".join(f"\t{line}\n" for line in [*lines, f"####{_html(item.sentence)}"])
    return f"::Question {number}::[html]{_html(item.question)}{{\n{body}}}\n\n"


def _html(text: str) -> str:
    """A % or a [ at the start would be read as a weight, or as the name of a format."""
    escaped = html.escape(text, quote=False)
    return _escaped(re.sub(r"^[%\[]", lambda found: f"&#{ord(found[0])};", escaped))


def _typed(answer: str) -> str:
    """Moodle compares it as plain text, in which * matches anything.

    An arrow would make it a matching question, and has no escape, so a wildcard parts it.
    """
    pattern = answer.replace("*", "\\*").replace("->", "-*>")
    return "[plain]" * answer.startswith("[") + _escaped(pattern)


def _escaped(text: str) -> str:
    return re.sub(r"[\\~=#{}:]", r"\\\g<0>", " ".join(text.split()))
