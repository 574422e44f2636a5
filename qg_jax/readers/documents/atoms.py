"""Addresses and formulas, each of which is one word, and is never cleaned, cut or asked about."""

import re

from qg_jax.readers.row import Span

_WITHIN_PARAGRAPH = r"(?:[^`\n]|\n(?!\s*\n)){1,2000}?"
FORMULA = re.compile(
    rf"\$\${_WITHIN_PARAGRAPH}\$\$"
    r"|\\\([^`\n]{1,500}?\\\)"
    # In Markdown, \[1\] is only a bracket.
    rf"|\\\[(?=[^\]]{{0,500}}[=^_{{]){_WITHIN_PARAGRAPH}\\\]"
    # Pandoc's rule, by which "$5 and $6" is no formula.
    r"|(?<![\w\\$])\$(?![\s$])[^$`\n]{1,500}(?<![\s\\(])\$(?![\w$])"
)
_ADDRESS = (
    r"\b(?:(?:https?|ftp)://|www\.)(?:[^\s<>\"“”()\[\]]|\([^\s()]*+\))*"
    r"(?:[^\s<>\"“”’'()\[\].,;:!?]|\([^\s()]*+\))"
    r"|(?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[a-z0-9-]++)+"
)
ATOM = re.compile(f"{FORMULA.pattern}|{_ADDRESS}")
_SIGN = re.compile(r"[$\\@]|://|www\.")


def atoms_of(text: str) -> list[Span]:
    return [found.span() for found in ATOM.finditer(text)] if _SIGN.search(text) else []
