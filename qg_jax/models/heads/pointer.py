"""The pointer mixture: P(w) = (1 - gate) P_vocabulary(w) + gate (attention on w in the source).

Neither training nor search builds that distribution: they ask only for the entries they need.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from qg_jax.interfaces import Choices, Readout
from qg_jax.kernels import softmax
from qg_jax.kernels.softmax import OutputLayer
from qg_jax.models.heads.projection import Projection
from qg_jax.numerics import IMPOSSIBLE
from qg_jax.text.vocab import END, PAD

_TINY = 1e-30


class PointerHead(nnx.Module):
    """The pointer-generator of See et al. 2017 (appendix A). Their p_gen is 1 - gate."""

    def __init__(self, output: Projection) -> None:
        self.output = output

    def loss(
        self,
        readout: Readout,
        source: Int[Array, "batch source"],
        targets: Int[Array, "batch slot time"],
        real: Bool[Array, "batch slot time"],
        weights: Float[Array, "batch slot"],
    ) -> tuple[Float[Array, ""], Float[Array, "batch slot time"]]:
        attention, copy_logit = _pointer_of(readout)
        # The mixture is (1 - gate) (P_vocabulary + odds of the gate x attention on the word).
        log_p_gen = jax.nn.log_sigmoid(-copy_logit)
        log_copied = copy_logit + _copied(attention, targets[..., None] == source[:, None, None, :])
        each = weights[..., None] * real
        total, generated = self.output.layer().cross_entropy(
            readout.features.reshape(targets.size, -1),
            log_copied.ravel(),
            softmax.Tokens(targets.ravel(), real.ravel(), each.ravel()),
        )
        log_probs = log_p_gen + jnp.logaddexp(generated.reshape(targets.shape), log_copied)
        return total - (each * log_p_gen).sum(), lax.stop_gradient(jnp.where(real, log_probs, 0))

    def choices(
        self,
        readout: Readout,
        source: Int[Array, "batch source"],
        active: Bool[Array, "batch slot"],
        count: int,
        uniform: Float[Array, "batch slot"] | None,
    ) -> Choices:
        layer, (attention, copy_logit) = self.output.layer(), _pointer_of(readout)
        sources = jnp.broadcast_to(source[:, None], attention.shape)
        slots = _Rows(readout.features, attention, copy_logit, sources, uniform)
        return softmax.for_active(layer, functools.partial(_choose, layer, count), slots, active)

    def argmax(self, readout: Readout, source: Int[Array, "batch source"]) -> Int[Array, "batch 1"]:
        features, attention, logit = (x[:, 0] for x in (readout.features, *_pointer_of(readout)))
        word, of_word, of_source = softmax.likeliest(self.output.layer(), features, source)
        same = source[:, :, None] == source[:, None]
        copied = jnp.where(same, attention[:, None], 0).sum(axis=-1)
        p_gen, gate = jax.nn.sigmoid(-logit), jax.nn.sigmoid(logit)
        of_copy, copy = softmax.argmax(p_gen[:, None] * of_source + gate[:, None] * copied, source)
        return jnp.where(of_copy > p_gen * of_word, copy, word)[:, None]

    def resize(self, old_ids: Int[np.ndarray, "outputs"]) -> None:
        self.output.resize(old_ids)


def coverage_loss(
    attention: Float[Array, "... source"], coverage: Float[Array, "... source"]
) -> Array:
    """Equation 10's covloss: the attention that goes where earlier steps' has already gone."""
    return jnp.minimum(attention, coverage).sum(axis=-1)


class _Rows(NamedTuple):
    features: Float[Array, "rows embed"]
    attention: Float[Array, "rows source"]
    copy_logit: Float[Array, "rows"]
    source: Int[Array, "rows source"]
    uniform: Float[Array, "rows"] | None


def _pointer_of(readout: Readout) -> tuple[Array, Array]:
    assert readout.attention is not None and readout.copy_logit is not None
    return readout.attention, readout.copy_logit


def _copied(attention: Array, same: Array) -> Array:
    """The log of the attention on each word. `same` marks the source positions that hold it."""
    mass = jnp.maximum((attention * same).sum(axis=-1), _TINY)
    return jnp.where(same.any(axis=-1), jnp.log(mass), IMPOSSIBLE)


def _mix(generated: Array, attention: Array, same: Array, copy_logit: Array) -> Array:
    copied = _copied(attention, same)
    return jnp.logaddexp(
        jax.nn.log_sigmoid(-copy_logit) + generated, jax.nn.log_sigmoid(copy_logit) + copied
    )


def _choose(layer: OutputLayer, count: int, rows: _Rows) -> Choices:
    features, attention, copy_logit, source, uniform = rows
    gate = jax.nn.sigmoid(copy_logit)
    rescaled = None
    if uniform is not None:
        # One number picks the branch, and what is left of it picks within the branch.
        copies, rescaled = softmax.inverse_cdf(jnp.stack([1 - gate, gate], axis=1), uniform)
    asked = jnp.concatenate([jnp.full((len(source), 1), END), source], axis=1)
    found = softmax.summarise(layer, features, asked, count, rescaled)

    ids = jnp.concatenate([found.best, found.drawn[:, None], asked], axis=1)
    same = ids[:, :, None] == source[:, None, :]
    mixed = _mix(found.log_probs, attention[:, None], same, copy_logit[:, None])
    n = found.best.shape[1]
    of_best, of_drawn, of_end, of_source = (
        mixed[:, :n],
        mixed[:, n],
        mixed[:, n + 1],
        mixed[:, n + 2 :],
    )

    # Copying only adds probability, so the mixture's best words are among the vocabulary's best
    # and the source's. Each must stand once: at its first source position, if it has one.
    # No placeholder is among the vocabulary's best, so only those of the source can be chosen.
    words = jnp.concatenate([found.best, source], axis=1)
    before = np.vstack([np.ones((n, source.shape[1]), bool), np.tri(source.shape[1], k=-1) > 0])
    stands = ~((words[:, :, None] == source[:, None]) & before).any(axis=-1) & (words != PAD)
    candidates = jnp.where(stands, jnp.concatenate([of_best, of_source], axis=1), -jnp.inf)
    log_probs, places = lax.top_k(candidates, min(count, candidates.shape[1]))
    words = jnp.take_along_axis(words, places, axis=1)

    drawn = found.drawn
    if rescaled is not None:
        position = jnp.arange(len(source)), softmax.inverse_cdf(attention, rescaled)[0]
        drawn = jnp.where(copies, source[position], drawn)
        of_drawn = jnp.where(copies, of_source[position], of_drawn)
    return Choices(words, log_probs, of_end, drawn, of_drawn)
