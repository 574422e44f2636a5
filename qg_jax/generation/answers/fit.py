"""Fits `worth`'s weights to SQuAD's training set: python -m qg_jax.generation.answers.fit"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special
from tqdm import tqdm

from qg_jax.data import squad
from qg_jax.generation.answers import phrases, worth
from qg_jax.generation.answers.candidates import candidates, features
from qg_jax.readers.rows import read_rows
from qg_jax.runtime import assets
from qg_jax.runtime.files import write_json
from qg_jax.text import annotate

_FEWEST_USES, _PENALTY = 30, 4.0
_EVERY = {"train": 3, "dev": 4}  # Of the passages, so many apart are used.


class Case(NamedTuple):
    sentence: tuple[int, int]
    features: list[str]
    is_answer: bool
    is_simplest: bool  # The first that `phrases.propose` gives for its sentence.


def fit(rows: Sequence[list[str]], labels: np.ndarray) -> dict[str, float]:
    counts = Counter(name for row in rows for name in row)
    names = [worth.BIAS, *sorted(name for name, n in counts.items() if n >= _FEWEST_USES)]
    ids = {name: i for i, name in enumerate(names)}
    columns = [[0, *(ids[name] for name in row if name in ids)] for row in rows]
    starts = np.cumsum([0, *map(len, columns)])
    matrix = sparse.csr_array((np.ones(starts[-1]), np.concatenate(columns), starts))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = matrix @ weights
        value = (np.logaddexp(0, logits) - labels * logits).sum() + _PENALTY * weights @ weights
        return value, matrix.T @ (special.expit(logits) - labels) + 2 * _PENALTY * weights

    found = optimize.minimize(loss, np.zeros(len(names)), jac=True, method="L-BFGS-B").x
    return {name: round(float(x), 3) for name, x in zip(names, found, strict=True)}


def _cases(part: str) -> Iterator[Case]:
    answers = defaultdict(set)
    for row in read_rows(squad.squad_file(part), Counter()):
        answers[row.passage.text].add(_core(row.passage.text, *row.answer))
    texts = list(answers)[:: _EVERY[part]]
    parses = annotate.parse_prose(texts, assets.fetch_pipeline("en_core_web_sm"))
    for n, (text, tokens) in enumerate(zip(tqdm(texts, part), parses, strict=True)):
        for first, end in phrases.sentences(tokens):
            sentence = tokens[first:end]
            simplest = phrases.propose(sentence)[:1]
            for phrase in candidates(sentence, text):
                words = sentence[slice(*phrase.span)]
                is_answer = _core(text, words[0].start, words[-1].end) in answers[text]
                yield Case(
                    (n, first), features(sentence, phrase), is_answer, phrase.span in simplest
                )


def _core(text: str, start: int, end: int) -> tuple[int, int]:
    """People may or may not include an article, a quote or a full stop."""
    found = re.fullmatch(r"(?is)\W*(?:(?:the|an?) )?(.*?)\W*", text[start:end])
    return (start + found.start(1), start + found.end(1)) if found else (start, end)


def main() -> None:
    train = list(_cases("train"))
    weights = fit([case.features for case in train], np.array([x.is_answer for x in train]))
    write_json(worth.WEIGHTS, weights)
    by_sentence = defaultdict(list)
    for case in _cases("dev"):
        by_sentence[case.sentence].append(case)
    asked = [cases for cases in by_sentence.values() if any(case.is_answer for case in cases)]
    best = [max(x, key=lambda c: sum(weights.get(name, 0) for name in c.features)) for x in asked]
    simplest = sum(case.is_answer and case.is_simplest for cases in asked for case in cases)
    print(
        f"Of {len(asked)} dev sentences in which a candidate is an answer, the likeliest is one in "
        f"{sum(case.is_answer for case in best) / len(asked):.1%}, and the first entity, number or "
        f"noun phrase in {simplest / len(asked):.1%}."
    )


if __name__ == "__main__":
    main()
