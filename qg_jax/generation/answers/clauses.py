"""Takes an answer's own clause out of a sentence that joins several statements.

From "Ida built the mill, but Olav built the dam", a model may ask "Who built the dam, but Olav".
"""

import itertools
import re
from collections.abc import Iterator, Sequence

from qg_jax.generation.answers.candidates import ancestors, children_of
from qg_jax.generation.answers.referents import Worded
from qg_jax.readers.row import Span
from qg_jax.text.example import Token

_JOINED = ("conj", "ccomp", "parataxis")
_LEANING = {"this", "these", "those", "such", "both", "other", "others", "former", "latter"}
_FEWEST_WORDS = 5


def own_clause(sentence: Worded, answer: Span) -> Worded:
    """As a sentence, in which every word keeps its offset. The whole, if the clause needs it."""
    tokens, text = sentence
    edges = [-1, *_joints(tokens), len(tokens)]
    before, end = next(pair for pair in itertools.pairwise(edges) if answer[0] < pair[1])
    first = before + 1
    while first < end and tokens[first].pos in (",", "CC"):
        first += 1
    while first < end and tokens[end - 1].pos in (",", ".", ":"):
        end -= 1
    words = [
        token if first <= i + token.head < end and token.head else token._replace(head=0)
        for i, token in enumerate(tokens[first:end], first)
    ]
    leans = first and any(x.pos.startswith("PRP") or x.word in _LEANING for x in words)
    is_inside = first <= answer[0] and answer[1] <= end
    roots = (i for i, x in enumerate(words) if not x.head and x.dep in ("ROOT", *_JOINED))
    root = next(roots, None)
    if len(edges) == 2 or root is None or leans or not is_inside or len(words) < _FEWEST_WORDS:
        return sentence
    words[root] = words[root]._replace(dep="ROOT")
    start, stop = words[0].start, words[-1].end
    is_plain = re.fullmatch("[a-z]+", text[start : words[0].end])
    opening = text[start].upper() if is_plain else text[start]
    words[0] = words[0]._replace(capital=opening.isupper(), opens_sentence=True)
    words.append(Token(".", stop, stop + 1, False, ".", "O", root - len(words), False, "punct"))
    return Worded(words, f"{text[:start]}{opening}{text[start + 1 : stop]}.")


def _joints(tokens: Sequence[Token]) -> Iterator[int]:
    """The marks and conjunctions across which the parse links two statements, and nothing else."""
    for at, token in enumerate(tokens):
        if token.word not in (";", ":") and token.dep != "cc":
            continue
        crossing = [
            i
            for i, x in enumerate(tokens)
            if x.dep not in ("punct", "cc") and (i < at) != (i + x.head < at)
        ]
        if len(crossing) == 1 and not _is_enclosed(tokens[:at]):
            ends = crossing[0], crossing[0] + tokens[crossing[0]].head
            is_joined = token.word in (";", ":") or tokens[ends[0]].dep == "conj"
            if is_joined and all(_heads_a_statement(tokens, i, at) for i in ends):
                yield at


def _heads_a_statement(tokens: Sequence[Token], verb: int, at: int) -> bool:
    if not 0 <= verb < len(tokens) or tokens[verb].dep not in ("ROOT", *_JOINED):
        return False
    roles = {tokens[i].dep for i in children_of(tokens, verb)}
    # "He says that A, and B" may report B too.
    is_reported = tokens[at].dep == "cc" and any(
        tokens[i].dep not in ("ROOT", "conj") for i in (verb, *ancestors(tokens, verb))
    )
    return bool(roles & {"nsubj", "nsubjpass", "expl"}) and "mark" not in roles and not is_reported


def _is_enclosed(before: Sequence[Token]) -> bool:
    words = [token.word for token in before]
    return words.count("``") != words.count("''") or words.count("-lrb-") != words.count("-rrb-")
