"""The benchmark's `generate` entry: questions a second from raw text, with everything included."""

import dataclasses
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np

from qg_jax.bench import meters
from qg_jax.bench.workload import BATCHES, DECODER_STEPS, load_corpus
from qg_jax.generation.options import Options
from qg_jax.generation.pipeline import Pipeline
from qg_jax.generation.requests import text_request
from qg_jax.models.architecture import Architecture
from qg_jax.runtime import memory
from qg_jax.settings import Settings
from qg_jax.stored.model_folder import SavedModel, load_model

_ROWS_PER_BATCH = 64
_SENTENCE, _CALLS = ("Ida built a kiln in 1972.", "1972"), 15


def measure_text(settings: Settings, path: Path | None, batches: int | None) -> dict[str, Any]:
    """On a random sample of the training sentences, each with the start of its answer."""
    memory.reuse_freed()
    corpus = load_corpus(settings, synthetic=False)
    if path:
        model = load_model(path)
    else:  # Untrained weights never end a question.
        words = DECODER_STEPS["beam"] - 1
        decode = dataclasses.replace(settings.decode, min_words=words, max_words=words)
        architecture = Architecture(
            settings.model, corpus.vocabulary, corpus.vectors.table.shape[1]
        )
        params = architecture.initial_params(settings.seed)
        model = SavedModel(
            dataclasses.replace(settings, decode=decode), architecture, params, corpus.vectors
        )
    pipeline, store = Pipeline(model), corpus.stores["train"]
    rows = []
    for row in np.random.default_rng(settings.seed).permutation(len(store))[
        : (batches or BATCHES) * _ROWS_PER_BATCH
    ]:
        context, word = (
            store.ids_and_contexts[row][1],
            store.written(row)[store.arrays.answers[row, 0]],
        )
        rows.append((context, None, max(context.find(word), 0)))

    def timed(rows: list[Any]) -> tuple[float, int]:
        start = time.perf_counter()
        outcomes = pipeline.ask(
            (text_request(text, answer, at, "") for text, answer, at in rows), Options()
        )
        count = sum(len(outcome.chosen) for outcome in outcomes)
        return time.perf_counter() - start, count

    timed(rows)
    seconds, count = timed(rows)
    calls = [timed([(*_SENTENCE, None)])[0] for _ in range(_CALLS)]
    return {
        "questions_per_s": count / seconds,
        "questions": count,
        "one_sentence_ms": 1000 * statistics.median(calls),
        "model": str(path) if path else "untrained",
        "peak_rss_mb": meters.peak_rss_mb(),
    }
