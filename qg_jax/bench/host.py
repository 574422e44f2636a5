"""The host's own work for a step: training's whole loop, around steps that compute nothing.

Around real steps, a clock could not tell that work from the device's, nor from waiting for it.
"""

from contextlib import closing
from typing import Any

import jax.numpy as jnp

from qg_jax.bench.workload import Workload
from qg_jax.data.prepare import Corpus
from qg_jax.runtime import tuning
from qg_jax.settings import Settings
from qg_jax.stored.checkpoints import TrainState
from qg_jax.training.feed import StepInputs
from qg_jax.training.step import Constants, TrainStep

_STEPS = 1024
_METRICS = ("nll", "coverage", "loss", "gradient_norm", "weight_norm")


class _Idle(TrainStep):
    """Its programs take and give what the real ones do."""

    def step(self, state: TrainState, constants: Constants, given: StepInputs) -> Any:
        return state, dict.fromkeys(_METRICS, jnp.sum(given.batch.weight))

    def make_room(self, pending: Any) -> None:
        """An accelerator's host does not, and these steps need none."""


def host_ms_per_step(settings: Settings, corpus: Corpus) -> float:
    """Processor time in all threads, for a cross-entropy step that is fed as an accelerator's."""
    forms = tuning.current()
    with tuning.forced(forms if forms.steps_per_dispatch > 1 else tuning.PLATFORMS["gpu"]):
        workload = Workload("xent", settings, corpus, step_class=_Idle)
    with closing(workload):
        if settings.model.has_network:  # Its reader takes far longer, most of all for new text.
            warm_up = workload.sample
            groups = iter(warm_up)
        else:
            warm_up = list(workload.grouping.groups(range(_STEPS)))
            groups = workload.grouping.groups(range(_STEPS))
        workload.compile(warm_up)
        workload.run(warm_up)
        timed = workload.run(groups)
    return 1000 * timed.cpu_seconds / len(timed.steps)
