"""How a pretrained encoder and decoder is told which answer to ask about."""

import re

HIGHLIGHT = "<hl>"
_STARRED = re.compile(r"(?s)(.*?)\* (.+?) \*(.*) Answer: \2 Generate a question:\s*")
_HIGHLIGHTED = re.compile(rf"(?s)generate question:(.*?){HIGHLIGHT}(.*?){HIGHLIGHT}(.*)")


def prompt(style: str, before: str, answer: str, after: str) -> list[str]:
    """Its runs of text. The token `<hl>` stands between them."""
    before, answer, after = before.strip(), answer.strip(), after.strip()
    if style == "highlighted":
        return [f"generate question: {before}".strip(), answer, after]
    return [f"{before} * {answer} * {after} Answer: {answer} Generate a question:".lstrip()]


def passage_and_answer(text: str) -> tuple[str, str] | None:
    """Of a prompt in either style."""
    found = _STARRED.fullmatch(text.strip()) or _HIGHLIGHTED.fullmatch(text.strip())
    return found and (" ".join(" ".join(found.groups()).split()), found[2].strip())
