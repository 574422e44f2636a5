"""Gives lower-cased tokens their capitals back."""

from collections.abc import Sequence

from qg_jax.text import treebank


def as_written(words: Sequence[str], capitals: Sequence[bool], context: str) -> list[str]:
    """Tokens as `context` spells them. Where it is lower-cased too, `capitals` is all there is."""
    lowered, cursor, written = context.lower(), 0, []
    if len(lowered) != len(context):  # "İ" becomes two characters.
        lowered = "".join(character.lower()[0] for character in context)
    for token, capital in zip(words, capitals, strict=True):
        word = treebank.plain(token)
        start = lowered.find(word, cursor) if word[0].isalnum() else -1
        if start >= 0:
            cursor = start + len(word)
            word = context[start:cursor]
        if capital != word[0].isupper():
            word = (word[0].upper() if capital else word[0].lower()) + word[1:]
        written.append(word)
    return written
