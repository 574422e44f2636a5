"""Self-critical sequence training (equation 9), mixed with cross-entropy (equation 11).

A step has three parts: rollouts, their rewards, and the loss. None uses dropout, so the policy
that is differentiated is the one that was sampled, and is the baseline's.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from qg_jax.decoding import search
from qg_jax.decoding.settings import DecodeSettings
from qg_jax.decoding.step import beam_search, step_function
from qg_jax.interfaces import Batch, Loss, Seq2Seq
from qg_jax.numerics import row_keys
from qg_jax.objectives.likelihood import CrossEntropy, DecoderInputs, rescore, shift_right, weighted
from qg_jax.objectives.rewards.device import DeviceReward
from qg_jax.objectives.settings import ScstSettings
from qg_jax.text.vocab import PAD


class Experience(NamedTuple):
    samples: Int[Array | np.ndarray, "batch slot time"]
    rewards: Float[Array | np.ndarray, "batch slot"]
    baseline: Float[Array | np.ndarray, "batch"]  # The greedy question's reward.


class Rollouts(NamedTuple):
    key: Array
    length: int
    samples: int

    def __call__(
        self, model: Seq2Seq, memory: Any, batch: Batch, limits: search.Limits
    ) -> search.Hypotheses:
        """The greedy question, which is the baseline, in slot 0; and then the samples."""
        model, memory = lax.stop_gradient((model, memory))
        step, keys = step_function(model, memory, batch.source), row_keys(self.key, batch.place)
        state = model.start(memory, 1 + self.samples, self.length)
        return search.rollout(step, state, limits, self.length, keys, self.samples)


class BeamRollouts(NamedTuple):
    """The beams as samples, so that a model learns to rank the questions that it will write."""

    settings: DecodeSettings
    keeps_rows_apart: bool = False  # As the model's settings have it.

    def __call__(
        self, model: Seq2Seq, memory: Any, batch: Batch, limits: search.Limits
    ) -> search.Hypotheses:
        """The best beam in slot 0, and then all the beams. It stands in for an unfilled one too."""
        model, memory = lax.stop_gradient((model, memory))
        power, apart = self.settings.length_power, self.keeps_rows_apart
        found = beam_search(model, memory, batch.source, limits, self.settings, power, apart)
        slots = jnp.where(found.log_prob > -jnp.inf, jnp.arange(self.settings.beam_size), 0)
        taken = jnp.arange(len(slots))[:, None], jnp.pad(slots, ((0, 0), (1, 0)))
        return found._replace(tokens=found.tokens[taken], log_prob=found.log_prob[taken])


@dataclass(frozen=True)
class SelfCritical:
    """Equation 11: gamma (r(greedy) - r(sample)) log P(sample) + (1 - gamma) cross-entropy."""

    settings: ScstSettings
    cross_entropy: CrossEntropy

    def __call__(
        self, model: Seq2Seq, batch: Batch, experience: Experience, key: Array, forcing: Array
    ) -> Loss:
        return self.given(model, model.encode(batch, None), batch, experience, key, forcing)

    def given(
        self,
        model: Seq2Seq,
        memory: Any,
        batch: Batch,
        experience: Experience,
        key: Array,
        forcing: Array,
    ) -> Loss:
        samples, rewards, baseline = map(jnp.asarray, experience)
        gamma, slots = self.settings.rl_weight, rewards.shape[1]
        advantage = rewards - baseline[:, None]
        if self.settings.baseline == "samples":  # The mean of the others. Ties give exactly 0.
            advantage = (rewards[:, :, None] - rewards[:, None]).sum(axis=-1) / (slots - 1)
        # A sample with no advantage has no gradient, so it is skipped like padding.
        sampled = DecoderInputs(
            shift_right(samples), jnp.where((advantage != 0)[..., None], samples, PAD)
        )
        questions = self.cross_entropy.decoder_inputs(model, memory, batch, key, forcing).beside(
            sampled
        )
        weights = jnp.pad(gamma * advantage / slots, ((0, 0), (1, 0)), constant_values=1 - gamma)
        found = rescore(model, memory, batch, questions, weights * batch.weight[:, None])
        loss = self.cross_entropy.loss(batch, found, share=1 - gamma)
        metrics = {
            "sample_reward": weighted(batch, rewards.mean(axis=1)),
            "greedy_reward": weighted(batch, baseline),
            "zero_advantage": weighted(batch, (advantage == 0).mean(axis=1)),
        }
        return loss._replace(metrics=loss.metrics | metrics)


class OnDeviceSelfCritical(NamedTuple):
    """The three parts in one program, from one encoding. Its experience is the search's limits."""

    critical: SelfCritical
    roll_out: Rollouts | BeamRollouts
    reward: DeviceReward

    def __call__(
        self, model: Seq2Seq, batch: Batch, experience: search.Limits, key: Array, forcing: Array
    ) -> Loss:
        memory = model.encode(batch, None)
        tokens = self.roll_out(model, memory, batch, experience).tokens
        rewards = self.reward(tokens, batch.target) * (batch.weight > 0)[:, None]
        rewarded = Experience(tokens[:, 1:], rewards[:, 1:], rewards[:, 0])
        return self.critical.given(model, memory, batch, rewarded, key, forcing)
