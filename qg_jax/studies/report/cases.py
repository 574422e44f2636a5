"""The case study: a few test sentences, each run's question, and what its model attended to."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from qg_jax.data.store import Store
from qg_jax.errors import UserError
from qg_jax.interfaces import Batch, Weights
from qg_jax.objectives.likelihood import shift_right
from qg_jax.runtime import compiler
from qg_jax.stored.model_folder import load_model
from qg_jax.studies.results import Result, System
from qg_jax.text import treebank

log = logging.getLogger(__name__)

_CASES = 3
_LEGIBLE_WORDS = 22
_LINKS_SHOWN = 3  # For each word. The dynamic graph has too many to read.
_LETTER_PIXELS, _GAP_PIXELS = 7.3, 12


class Arc(NamedTuple):
    start: float
    end: float
    height: float
    strength: float


class Graph(NamedTuple):
    centres: list[float]  # Of the words.
    arcs: list[Arc]
    width: float
    height: float


class Inside(NamedTuple):
    source: list[str]
    steps: list[tuple[str, float, list[float]]]  # Each word with its copy gate and attention.
    graph: Graph | None


class Case(NamedTuple):
    passage: tuple[str, str, str]  # Before the answer, the answer, and after it.
    reference: str
    questions: list[tuple[str, str, Inside | None]]  # By run.


class Study(NamedTuple):
    cases: list[Case]
    gaps: list[str]  # What could not be drawn, and why.


def study(results: Sequence[System]) -> Study:
    """On the first run's test set. The sentences are drawn at random, never by their scores."""
    first = results[0]
    lengths = np.array([len(row.context.split()) for row in first.predictions])
    shuffled = np.random.default_rng(0).permutation(len(lengths))
    rows = sorted(shuffled.tolist(), key=lambda row: max(lengths[row], _LEGIBLE_WORDS))[:_CASES]
    cases = [
        Case((first.predictions[i].context, "", ""), first.predictions[i].reference, [])
        for i in rows
    ]
    gaps, with_answer = [], any(result.settings.model.reads_answer for result in results)
    for result in results:
        insides: Sequence[Inside | None] = len(rows) * [None]
        if result.test_set != first.test_set:
            gaps.append(f"{result.name} is left out: it has another test set.")
            continue
        try:
            if isinstance(result, Result):
                store = result.store()
                cases = [
                    c._replace(passage=_passage(store, i, with_answer))
                    for c, i in zip(cases, rows, strict=True)
                ]
                insides = _look_inside(result, store, rows)
        except UserError as error:
            log.warning("The weights of %s are not drawn: %s", result.name, error)
            gaps.append(f"The weights of {result.name} are not drawn: {error}")
        for case, row, inside in zip(cases, rows, insides, strict=True):
            case.questions.append((result.name, result.predictions[row].question, inside))
    return Study(cases, gaps)


def _passage(store: Store, row: int, with_answer: bool) -> tuple[str, str, str]:
    words, (first, end) = store.written(row), store.arrays.answers[row] * with_answer
    return " ".join(words[:first]), " ".join(words[first:end]), " ".join(words[end:])


def _look_inside(result: Result, store: Store, rows: list[int]) -> list[Inside]:
    """Feeds the model its own question, which repeats the steps that found it."""
    compiler.set_up()
    _, architecture, params, vectors, _ = load_model(result.workdir.model)
    asked = [
        dataclasses.replace(
            store.example(i), question=tuple(result.predictions[i].question.split())
        )
        for i in rows
    ]
    batcher = architecture.batcher(Store.build(asked, {}), max_target=10**6, may_cache=False)

    @jax.jit
    def run(params: Weights, frozen: Weights, batch: Batch) -> Any:
        model = architecture.bind(params, frozen)
        readout = model.unroll(model.encode(batch, None), shift_right(batch.target)[:, None])
        if readout.attention is None or readout.copy_logit is None:
            raise UserError("its decoder gives no attention to draw.")
        return jax.nn.sigmoid(readout.copy_logit[:, 0]), readout.attention[:, 0], model.links(batch)

    (bucket,) = batcher.buckets(1, len(rows))
    batch = batcher.batch(bucket, range(len(rows)))
    gates, attention, links = jax.device_get(run(params, architecture.frozen(vectors.table), batch))
    insides = []
    for i in range(len(rows)):
        source = [*map(treebank.plain, batcher.store.source(i))]
        steps = [
            (treebank.plain(word), float(gates[i, t]), attention[i, t, : len(source)].tolist())
            for t, word in enumerate(batcher.store.question(i))
        ]
        insides.append(Inside(source, steps, None if links is None else _graph(source, links[i])))
    return insides


def _graph(words: list[str], links: np.ndarray) -> Graph:
    edges = [0.0, *itertools.accumulate(_LETTER_PIXELS * len(w) + _GAP_PIXELS for w in words)]
    centres = [(left + right) / 2 for left, right in itertools.pairwise(edges)]
    weights = links[: len(words), : len(words)] * (1 - np.eye(len(words)))
    arcs = [
        Arc(
            centres[u],
            centres[v],
            8 + 13 * abs(u - v) ** 0.7,
            float(weights[v, u] / weights[v].max()),
        )
        for v in range(len(words))
        for u in np.argsort(-weights[v])[:_LINKS_SHOWN].tolist()
        if weights[v, u] > 0
    ]
    return Graph(centres, arcs, edges[-1], max((arc.height for arc in arcs), default=0) + 4)
