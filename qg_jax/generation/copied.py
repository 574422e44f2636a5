"""Where a question's words come from in its source."""

from collections.abc import Sequence

from qg_jax.text.example import Token


def place_of(words: Sequence[str], i: int, source: Sequence[Token]) -> int | None:
    """Where the source has the word, best among the same neighbours, and else in lower case."""

    def fit(place: int) -> tuple[int, bool]:
        sides = [d for d in (-1, 1) if 0 <= i + d < len(words) and 0 <= place + d < len(source)]
        return sum(words[i + d] == source[place + d].word for d in sides), not source[place].capital

    return max(
        (n for n, token in enumerate(source) if token.word == words[i]), key=fit, default=None
    )


def places_of(words: Sequence[str], source: Sequence[Token]) -> list[int | None]:
    return [place_of(words, i, source) for i in range(len(words))]
