"""The compiled search that evaluation, generation and the benchmark all run."""

import dataclasses
import functools
from typing import Any

import numpy as np

from qg_jax.decoding import search
from qg_jax.decoding.search import limits_for
from qg_jax.decoding.settings import DecodeSettings
from qg_jax.decoding.step import beam_search, step_function
from qg_jax.interfaces import Batch, Weights
from qg_jax.models.architecture import Architecture
from qg_jax.runtime import compiler, devices, tuning
from qg_jax.runtime.tuning import in_forms


class Predictor:
    """Greedy search for width 1, beam search for more."""

    def __init__(
        self,
        architecture: Architecture,
        settings: DecodeSettings,
        width: int,
        options: devices.Options | None = None,
    ) -> None:
        """Without `options`, the compiler gets those that `bench --tune` chose."""
        length, wanted = settings.max_words + 1, dataclasses.replace(settings, beam_size=width)

        def decode(constants: Any, rows: tuple[Batch, search.Limits]) -> Any:
            (params, frozen, power), (batch, limits) = constants, rows
            model = architecture.bind(params, frozen)
            memory = model.encode(batch, None)
            if width == 1:
                state, step = (
                    model.start(memory, 1, length),
                    step_function(model, memory, batch.source),
                )
                return devices.gathered(search.greedy(step, state, limits, length))
            apart = architecture.settings.keeps_rows_apart
            found = beam_search(model, memory, batch.source, limits, wanted, power, apart)
            return devices.gathered(found)

        if options is None:
            options = compiler.options("greedy" if width == 1 else "beam")
        self._settings, step = settings, in_forms(tuning.current(), decode)
        self.program = devices.Program(step, (None, 0), options, agrees=True)

    def __call__(
        self,
        params: Weights,
        frozen: Weights,
        batch: Batch,
        limits: search.Limits | None = None,
        power: float | None = None,
    ) -> search.Hypotheses:
        """Takes this process's rows, and gives the rows of all, still on the devices."""
        rows = devices.shard((batch, limits or self.limits(batch)))
        return self.program(self.constants(params, frozen, power), rows)

    def compile(self, params: Weights, frozen: Weights, batch: Batch) -> None:
        rows = devices.shard((batch, self.limits(batch)))
        self.program.compile(self.constants(params, frozen), rows)

    def constants(self, params: Weights, frozen: Weights, power: float | None = None) -> Any:
        """The program's first argument. With the length power in it, another compiles nothing."""
        return params, frozen, _on_devices(self._settings.length_power if power is None else power)

    def limits(self, batch: Batch, most: int | None = None) -> search.Limits:
        """The settings' own, but never more than `most` words."""
        longest = min(self._settings.max_words, most or self._settings.max_words)
        return limits_for(batch, self._settings.min_words, longest)


@functools.cache
def _on_devices(number: float) -> Any:
    return devices.replicate(np.float32(number))
