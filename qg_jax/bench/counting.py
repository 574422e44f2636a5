"""`bench --target`: compiles a real step for an absent GPU, and counts its kernels."""

import dataclasses
import time
from typing import Any

import jax
import numpy as np

from qg_jax.bench import census
from qg_jax.bench.workload import DECODER_STEPS, load_corpus, predictor_for
from qg_jax.data.buckets import Bucket, Shape
from qg_jax.data.synthetic import synthetic_store
from qg_jax.interfaces import Batch
from qg_jax.keys import AUTO
from qg_jax.models.architecture import Architecture
from qg_jax.numerics import round_up
from qg_jax.objectives.settings import STAGES
from qg_jax.runtime import tuning
from qg_jax.settings import Settings, with_values
from qg_jax.training.feed import Schedule
from qg_jax.training.step import TrainStep

SHAPE = Shape(source=40, answer=8, target=16)
_OPEN_TRIPS = 14  # About a question's length.
_SHORT_SOURCE = 4  # Words that fit the shape in any model's pieces. Only the shape counts.


def as_on_a_gpu(settings: Settings) -> Settings:
    """With the reward on the device, since only then is an SCST step one program."""
    dtype = "bfloat16" if settings.dtype == AUTO else settings.dtype
    return with_values(settings, {"dtype": dtype, "scst.reward": "device"})


def count_step(kind: str, settings: Settings, target: str = "h100") -> dict[str, Any]:
    """`kernels`, `open_loops`, `scratch_mb`, `compile_seconds`, and each of the `loops`."""
    compiled, seconds = compile_step(kind, settings, target)
    trips = DECODER_STEPS.get(kind, _OPEN_TRIPS)
    found = census.count(str(compiled.as_text()), trips, one_step=kind in STAGES)
    memory: Any = compiled.memory_analysis()
    return {
        "kernels": found.kernels,
        "open_loops": sum(loop.trips is None for loop in found.loops),
        "scratch_mb": memory.temp_size_in_bytes / 1e6,
        "compile_seconds": seconds,
        "loops": [loop._asdict() for loop in found.loops],
    }


def compile_step(kind: str, settings: Settings, target: str) -> tuple[jax.stages.Compiled, float]:
    """The very program that training or search would run there, and the seconds that it took."""
    device, settings = census.device(target), as_on_a_gpu(settings)
    corpus = load_corpus(settings, synthetic=True)
    table = corpus.vectors.table
    with tuning.forced(tuning.PLATFORMS["gpu"]):
        architecture = Architecture(
            settings.model, corpus.vocabulary, table.shape[1], settings.dtype
        )
        if kind == "beam":
            architecture = architecture.merged()
        params, frozen = architecture.blank_params(), architecture.frozen(table)
        batch = _batch(kind, settings, architecture)
        arguments: tuple[Any, ...]
        if kind in STAGES:
            train_step = TrainStep(kind, settings, architecture, corpus.vectors, {})
            fed = train_step.pack(batch, [Schedule(0, 0, 0)], local_devices=1), None
            state = train_step.layout.join(train_step.fresh_state(params))
            program = train_step.program
            arguments = state, train_step.constants(frozen, range(1)), fed
        else:
            predictor = predictor_for(kind, settings, architecture, {})
            shares = jax.tree.map(lambda x: x[None], (batch, predictor.limits(batch)))
            program, arguments = predictor.program, (predictor.constants(params, frozen), shares)
    began = time.perf_counter()
    compiled = program.lower_for(device, *arguments).compile(census.OPTIONS)
    return compiled, time.perf_counter() - began


def _batch(kind: str, settings: Settings, architecture: Architecture) -> Batch:
    data = dataclasses.replace(settings.data, max_train_examples=1, max_source_words=_SHORT_SOURCE)
    trains = kind in STAGES
    shape = Shape(SHAPE.source, SHAPE.answer * settings.model.reads_answer, SHAPE.target * trains)
    batcher = architecture.batcher(synthetic_store(data, 0), shape.target, may_cache=False)
    rows = round_up(settings.rows_per_batch, settings.accumulation_steps if trains else 1)
    return batcher.batch(Bucket(shape, np.arange(1)), range(rows))
