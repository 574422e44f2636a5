"""Cross-entropy plus coverage loss (equation 10), with scheduled teacher forcing."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Key

from qg_jax.interfaces import Batch, Loss, Seq2Seq
from qg_jax.kernels.forcing import with_guesses
from qg_jax.numerics import row_keys
from qg_jax.objectives.settings import XentSettings
from qg_jax.text.vocab import PAD, START


def forcing_rate(settings: XentSettings, step_in_epoch: int) -> float:
    return settings.forcing * settings.forcing_decay**step_in_epoch


def shift_right(tokens: Int[Array, "... time"]) -> Int[Array, "... time"]:
    """The decoder's inputs when it is fed `tokens`."""
    return jnp.concatenate([jnp.full_like(tokens[..., :1], START), tokens[..., :-1]], axis=-1)


def forcing_coins(key: Key[Array, ""], steps: int, rate: Float[Array, ""]) -> Bool[Array, "time"]:
    """One coin a time step, for all rows on all devices, whatever the padded length."""
    return jax.vmap(jax.random.uniform)(row_keys(key, jnp.arange(steps))) < rate


def scheduled_inputs(
    model: Seq2Seq, memory: Any, batch: Batch, forced: Bool[Array, "time"]
) -> tuple[Int[Array, "batch 1 time"], Any]:
    """The reference at forced steps, and the model's own best token at the others.

    Finding those first, without gradient, leaves the loss one plain `unroll`, with the output
    layer outside the scan. Also gives the states for that `unroll`, if it took every step.
    """
    inputs, time = shift_right(batch.target)[:, None], jnp.arange(batch.target.shape[-1])
    guessed = _real(batch) & ~forced & (time > 0)
    return with_guesses(*lax.stop_gradient((model, memory)), batch.source, inputs, guessed)


class DecoderInputs(NamedTuple):
    """Questions for the decoder to score. It reads `inputs`, and is asked for `targets`."""

    inputs: Int[Array, "batch slot time"]
    targets: Int[Array, "batch slot time"]  # PAD where nothing is asked.
    states: Any = None  # The decoder's before each input, if choosing the inputs found them.

    def beside(self, other: "DecoderInputs") -> "DecoderInputs":
        """The slots of both."""

        def joined(*parts: Array) -> Array:
            time = max(x.shape[-1] for x in parts)
            widths = [((0, 0), (0, 0), (0, time - x.shape[-1])) for x in parts]
            padded = [
                jnp.pad(x, w, constant_values=PAD) for x, w in zip(parts, widths, strict=True)
            ]
            return jnp.concatenate(padded, axis=1)

        return DecoderInputs(joined(self.inputs, other.inputs), joined(self.targets, other.targets))


class Rescored(NamedTuple):
    loss: Float[Array, ""]  # The weighted sum of the questions' negative log-probabilities.
    log_probs: Float[Array, "batch slot"]  # Without gradient.
    penalties: Float[Array, "batch slot"]  # For coverage.


def rescore(
    model: Seq2Seq,
    memory: Any,
    batch: Batch,
    questions: DecoderInputs,
    weights: Float[Array, "batch slot"],
) -> Rescored:
    """The log-probability of each question under teacher forcing, and its coverage loss."""
    real = questions.targets != PAD
    readout = model.unroll(memory, jnp.where(real, questions.inputs, PAD), questions.states)
    loss, log_probs = model.head.loss(readout, batch.source, questions.targets, real, weights)
    penalty = 0.0 if readout.coverage_penalty is None else readout.coverage_penalty
    penalties = jnp.where(real, penalty, 0)
    return Rescored(loss, log_probs.sum(axis=-1), penalties.sum(axis=-1))


@dataclass(frozen=True)
class CrossEntropy:
    """Equation 10: the sum over a question's steps of -log P(word) + lambda covloss."""

    settings: XentSettings

    def __call__(
        self, model: Seq2Seq, batch: Batch, experience: Any, key: Array, forcing: Array
    ) -> Loss:
        dropout_key, coin_key = jax.random.split(key)
        memory = model.encode(batch, row_keys(dropout_key, batch.place))
        return self.given(model, memory, batch, coin_key, forcing)

    def given(self, model: Seq2Seq, memory: Any, batch: Batch, key: Array, forcing: Array) -> Loss:
        """The loss from a memory that is already encoded."""
        questions = self.decoder_inputs(model, memory, batch, key, forcing)
        return self.loss(batch, rescore(model, memory, batch, questions, batch.weight[:, None]))

    def decoder_inputs(
        self, model: Seq2Seq, memory: Any, batch: Batch, key: Array, forcing: Array
    ) -> DecoderInputs:
        inputs, states = shift_right(batch.target)[:, None], None
        if self.settings.forcing < 1 or self.settings.forcing_decay < 1:
            forced = forcing_coins(key, inputs.shape[-1], forcing)
            inputs, states = scheduled_inputs(model, memory, batch, forced)
        return DecoderInputs(inputs, jnp.where(_real(batch), batch.target[:, None], PAD), states)

    def loss(self, batch: Batch, found: Rescored, share: float = 1) -> Loss:
        """Adds the coverage term. The first slot is this objective's, with weight `share`."""
        nll = -weighted(batch, found.log_probs[:, 0])
        coverage = weighted(batch, found.penalties[:, 0])
        total = found.loss + share * self.settings.coverage_weight * coverage
        return Loss(total, batch.weight.sum(), {"nll": nll, "coverage": coverage})


def weighted(batch: Batch, values: Float[Array, "batch"]) -> Float[Array, ""]:
    """A sum and not a product of vectors, whose factors an accelerator would round."""
    return (batch.weight * values).sum()


def _real(batch: Batch) -> Bool[Array, "batch 1 time"]:
    return ((batch.target != PAD) & (batch.weight[:, None] > 0))[:, None]
