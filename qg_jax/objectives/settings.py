"""The `xent` and `scst` keys: each stage's objective, and how it is optimised."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from qg_jax import parts
from qg_jax.errors import UserError
from qg_jax.keys import AUTO, Values, at_least, no_key, one_of, positive, rule, share

STAGES = ("xent", "scst")
NO_STEP_LIMIT = 1_000_000_000
READER = "distilbert/distilbert-base-cased-distilled-squad"


@dataclass(frozen=True)
class StageSettings:
    max_steps: int = at_least(NO_STEP_LIMIT, 1)
    learning_rate: float = positive(1e-3)
    bert_learning_rate: float = positive(2e-5)
    clip_norm: float = positive(10.0)
    eval_every: int = at_least(0, 0)
    halve_after: int = at_least(3, 1)
    stop_after: int = at_least(10, 1)
    warmup_steps: int = at_least(0, 0)
    decay_share: float = share(0.0)
    weight_decay: float = at_least(0.0, 0)

    def decays_before(self, step: int, limit: int) -> bool:
        """Whether the rate has begun to fall by that step, if `max_steps` is `limit`."""
        return step > (1 - self.decay_share) * limit and self.decay_share > 0


@dataclass(frozen=True)
class XentSettings(StageSettings):
    coverage_weight: float = at_least(0.4, 0)
    forcing: float = share(0.75)
    forcing_decay: float = share(0.9999)


@dataclass(frozen=True)
class ScstSettings(StageSettings):
    max_steps: int = at_least(0, 0)
    learning_rate: float = positive(1e-5)
    bert_learning_rate: float = positive(1e-6)
    samples: int = at_least(1, 1)
    bleu: str = one_of("sentence", "linear")
    word_cost: float = at_least(1.15, 0)
    wmd_weight: float = at_least(0.1, 0)
    agreement_weight: float = at_least(0.0, 0)
    reader: str = rule(READER, bool, "the name or folder of a DistilBERT that answers questions")
    rl_weight: float = share(0.99)
    reward: str = one_of(AUTO, "host", "device")
    baseline: str = one_of("greedy", "samples")
    beam_samples: bool = False
    part_keys: Values = no_key(())  # Those of the registered reward terms that have a weight.

    def __post_init__(self) -> None:
        if self.baseline == "samples" and self.samples < 2:
            raise UserError("scst.baseline=samples needs scst.samples of 2 or more.")
        if self.beam_samples and self.baseline != "samples":
            raise UserError(
                "scst.beam_samples needs scst.baseline=samples, since beams are compared with each "
                "other. Set that, or scst.beam_samples=false."
            )
        if self.reward == "device" and self.host_terms:
            raise UserError(f"scst.{self.host_terms[0]}_weight needs scst.reward=host.")

    @property
    def linear_cost(self) -> float | None:
        """What a word costs in the reward, if its BLEU is the linear form."""
        return self.word_cost if self.bleu == "linear" else None

    @property
    def host_terms(self) -> list[str]:
        """The terms of the reward that are in use, and have no form for the device."""
        return ["agreement"] * bool(self.agreement_weight) + self.terms

    @property
    def terms(self) -> list[str]:
        """The registered reward terms that are in use."""
        return [name for name in parts.REWARD_TERMS if f"{name}_weight" in dict(self.part_keys)]


def term_keys(values: Mapping[str, Any]) -> Values:
    """Those of an unregistered term are kept as they are: its model can be used without it."""
    known = parts.defaults_of(parts.REWARD_TERMS)
    kept = {name: value for name, value in values.items() if name not in known}
    for name, term in parts.REWARD_TERMS.items():
        if (keys := dict(term.values(values, "scst")))[f"{name}_weight"]:
            kept |= keys
    return tuple(sorted(kept.items()))
