"""Joins a model to search, which sees only a step function."""

import functools
from typing import Any

from jaxtyping import Array, Int

from qg_jax.decoding import repeats, search
from qg_jax.decoding.settings import DecodeSettings
from qg_jax.interfaces import Choices, Seq2Seq
from qg_jax.kernels.rows import take_rows


def step_function(model: Seq2Seq, memory: Any, source: Int[Array, "batch source"]) -> search.Step:
    """A model and its memory as the step function that search takes."""

    def step(
        state: Any, tokens: Array, active: Array, count: int, uniform: Array | None
    ) -> tuple[Choices, Any]:
        readout, state = model.step(memory, state, tokens)
        return model.head.choices(readout, source, active, count, uniform), state

    return step


def beam_search(
    model: Seq2Seq,
    memory: Any,
    source: Int[Array, "batch source"],
    limits: search.Limits,
    settings: DecodeSettings,
    power: float | Array,
    keeps_rows_apart: bool,
) -> search.Hypotheses:
    """`power` is the length power. With `keeps_rows_apart`, the last few rows may go on alone."""
    width, length = settings.beam_size, settings.max_words + 1

    def steps_for(memory: Any, source: Array) -> tuple[search.Step, search.Constraint | None]:
        loops = functools.partial(repeats.would_loop, source)
        return step_function(model, memory, source), loops if settings.avoid_loops else None

    def narrow(some: Array) -> tuple[search.Step, search.Constraint | None]:
        return steps_for(*take_rows((memory, source), some))

    state, (step, constraint) = model.start(memory, width, length), steps_for(memory, source)
    return search.beam(
        step, state, limits, length, width, constraint, power, narrow if keeps_rows_apart else None
    )
