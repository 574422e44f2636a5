"""Where a question's words come from in its source."""

from collections.abc import Sequence

from qg_jax.text.example import Token


def places_of(words: Sequence[str], source: Sequence[Token]) -> list[int | None]:
    """Where the source has each word, best among the same neighbours, and else in lower case."""
    found: dict[str, list[int]] = {word: [] for word in words}
    for place, token in enumerate(source):
        if token.word in found:
            found[token.word].append(place)

    def best(i: int, places: list[int]) -> int | None:
        if len(places) < 2:
            return places[0] if places else None
        return max(places, key=lambda place: fit(i, place))

    def fit(i: int, place: int) -> tuple[int, bool]:
        sides = [d for d in (-1, 1) if 0 <= i + d < len(words) and 0 <= place + d < len(source)]
        return sum(words[i + d] == source[place + d].word for d in sides), not source[place].capital

    return [best(i, found[word]) for i, word in enumerate(words)]


def place_of(words: Sequence[str], i: int, source: Sequence[Token]) -> int | None:
    first = max(i - 1, 0)
    return places_of(words[first : i + 2], source)[i - first]
