"""Batched greedy, sampled and beam search over any step function. Each stops when all rows end."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Key

from qg_jax.decoding import search
from qg_jax.interfaces import Batch, Choices, InPlace
from qg_jax.kernels.rows import stragglers
from qg_jax.text.vocab import END, PAD, START

# (state, last tokens, active slots, count, uniform or None) -> (choices, state). The state is
# opaque but for its leading (batch, slot) axes. Choices for inactive slots are ignored.
Step = Callable[[Any, Array, Array, int, Array | None], tuple[Choices, Any]]
# (tokens so far, time, each slot's next words) -> which of those words are ruled out.
Constraint = Callable[[Array, Array, Array], Array]
_SPARE = 3  # Further words to look at, for those that are.
# (some rows' numbers) -> the step function and the constraint for those rows alone.
Narrow = Callable[[Array], tuple[Step, Constraint | None]]


class Limits(NamedTuple):
    min_words: Int[Array, "batch"]
    max_words: Int[Array, "batch"]  # Negative for a row to skip, such as filler.


class Hypotheses(NamedTuple):
    tokens: Int[Array, "batch slot length"]  # Words, END, then PAD.
    log_prob: Float[Array, "batch slot"]  # Summed over the tokens; -inf for an unfilled beam.
    steps: Int[Array, "batch"]  # How many steps each row was searched for.
    active_steps: Int[Array, "batch"]  # The same, added over its slots.


def greedy(step: Step, state: Any, limits: Limits, length: int) -> Hypotheses:
    """`state` has one slot, and `length` exceeds every `max_words`."""
    return rollout(step, state, limits, length, keys=None, samples=0)


def rollout(
    step: Step,
    state: Any,
    limits: Limits,
    length: int,
    keys: Key[Array, "batch"] | None,
    samples: int,
) -> Hypotheses:
    """The greedy question in slot 0, and multinomial samples in the `samples` slots after it.

    A sample follows the model's own distribution, as a policy gradient needs. So it may end
    before `min_words`, and it is cut, with no END, once it has more than `max_words`.
    """
    shape = (len(limits.max_words), 1 + samples)
    is_sample = jnp.arange(shape[1]) > 0
    least, most = limits.min_words[:, None], limits.max_words[:, None]
    uniform = None
    if keys is not None:
        uniform = jax.vmap(lambda key: jax.random.uniform(key, (length, shape[1])))(keys)

    def advance(loop: _Rollout) -> _Rollout:
        t = loop.t
        now = None if uniform is None else uniform[:, t]
        choices, state = step(loop.state, loop.last, loop.active, 1, now)
        ends = (t >= most) | ((t >= least) & (choices.end_log_prob >= choices.log_probs[..., 0]))
        token = jnp.where(is_sample, choices.drawn, jnp.where(ends, END, choices.words[..., 0]))
        gain = jnp.where(ends, choices.end_log_prob, choices.log_probs[..., 0])
        gain = jnp.where(is_sample, choices.drawn_log_prob, gain)
        token = jnp.where(loop.active, token, PAD)
        return _Rollout(
            t=t + 1,
            state=state,
            last=token,
            active=loop.active & (token != END) & (t < most),
            tokens=_written(loop.tokens, t, token),
            log_prob=loop.log_prob + jnp.where(loop.active, gain, 0),
        )

    first = _Rollout(
        t=jnp.int32(0),
        state=state,
        last=jnp.full(shape, START, jnp.int32),
        active=jnp.broadcast_to(most >= 0, shape),
        tokens=jnp.full((*shape, length), PAD, jnp.int32),
        log_prob=jnp.zeros(shape),
    )
    done = lax.while_loop(lambda loop: loop.active.any(), advance, first)
    steps = (done.tokens != PAD).sum(axis=-1)
    return Hypotheses(done.tokens, done.log_prob, steps.max(axis=1), steps.sum(axis=1))


def beam(
    step: Step,
    state: Any,
    limits: Limits,
    length: int,
    width: int,
    constraint: Constraint | None = None,
    power: float | Array = 1,
    narrow: Narrow | None = None,
) -> Hypotheses:
    """The `width` best questions by mean log-probability, END counted, best first.

    The mean divides by the length to the `power`, so that more than 1 favours long questions.

    A question ends only if that is among the step's `width` best moves. A row stops when it has
    `width` ended questions, and no open one has a better mean so far than the worst of them.

    The last few rows take about twice the usual steps. With `narrow`, they may go on alone.
    """
    rows = len(limits.max_words)
    blank = jnp.full((rows, width, length), PAD, jnp.int32)
    is_open = (limits.max_words[:, None] >= 0) & (jnp.arange(width) == 0)
    first = _Beams(
        t=jnp.int32(0),
        state=state,
        last=jnp.where(is_open, jnp.int32(START), PAD),
        tokens=blank,
        log_prob=jnp.where(is_open, 0.0, -jnp.inf),
        ended=blank,
        ended_means=jnp.full((rows, width), -jnp.inf),
        steps=jnp.zeros(rows, jnp.int32),
        active_steps=jnp.zeros(rows, jnp.int32),
    )
    few = stragglers(rows) if narrow else 0
    advance = functools.partial(_advance_beams, step, constraint, limits, power)
    done = lax.while_loop(lambda loop: _is_open(loop).sum() > few, advance, first)
    if narrow and few:
        late = jnp.argsort(~_is_open(done))[:few]
        rest, limits = jax.tree.map(lambda x: x[late] if x.ndim else x, (done, limits))
        advance = functools.partial(_advance_beams, *narrow(late), limits, power)
        rest = lax.while_loop(lambda loop: _is_open(loop).any(), advance, rest)
        done = jax.tree.map(lambda x, new: x.at[late].set(new) if x.ndim else new, done, rest)
    log_prob = done.ended_means * jnp.maximum((done.ended != PAD).sum(axis=-1), 1) ** power
    return Hypotheses(done.ended, log_prob, done.steps, done.active_steps)


def _advance_beams(
    step: Step, constraint: Constraint | None, limits: Limits, power: Any, loop: "_Beams"
) -> "_Beams":
    rows, width = loop.log_prob.shape
    least, most = limits.min_words[:, None], limits.max_words[:, None]

    def pick(x: Array, slots: Array) -> Array:
        return x[jnp.arange(rows)[:, None], slots]

    t, active = loop.t, loop.log_prob > -jnp.inf
    choices, state = step(
        loop.state, loop.last, active, width + (_SPARE if constraint else 0), None
    )
    grown = loop.log_prob[..., None] + choices.log_probs
    if constraint:
        grown = jnp.where(constraint(loop.tokens, t, choices.words), -jnp.inf, grown)
    grown = jnp.where(t < most, grown.reshape(rows, -1), -jnp.inf)
    closed = jnp.where(t >= least, loop.log_prob + choices.end_log_prob, -jnp.inf)
    log_prob, moves = lax.top_k(grown, width)

    better = (jnp.concatenate([log_prob, closed], axis=1)[:, None] > closed[..., None]).sum(-1)
    means = jnp.where(better < width, closed / (t + 1) ** power, -jnp.inf)
    ended_means, kept = lax.top_k(jnp.concatenate([loop.ended_means, means], axis=1), width)
    ended = jnp.concatenate([loop.ended, _written(loop.tokens, t, END)], axis=1)

    parents = moves // choices.words.shape[-1]
    words = pick(choices.words.reshape(rows, -1), moves)
    hopeful = log_prob[:, :1] / (t + 1) ** power > ended_means[:, -1:]
    log_prob = jnp.where(hopeful, log_prob, -jnp.inf)
    return _Beams(
        t=t + 1,
        state=jax.tree.map(lambda x: x if _stays(x) else pick(x, parents), state, is_leaf=_stays),
        last=jnp.where(log_prob > -jnp.inf, words, PAD),
        tokens=_written(pick(loop.tokens, parents), t, words),
        log_prob=log_prob,
        ended=pick(ended, kept),
        ended_means=ended_means,
        steps=loop.steps + active.any(axis=1),
        active_steps=loop.active_steps + active.sum(axis=1),
    )


def _is_open(loop: "_Beams") -> Bool[Array, "batch"]:
    return (loop.log_prob > -jnp.inf).any(axis=1)


def _stays(part: Any) -> bool:
    return isinstance(part, InPlace)


def _written(tokens: Array, t: Array, new: Any) -> Array:
    """A choice and not an update, which an accelerator could not join with its neighbours."""
    return jnp.where(jnp.arange(tokens.shape[-1]) == t, jnp.asarray(new)[..., None], tokens)


class _Rollout(NamedTuple):
    t: Int[Array, ""]
    state: Any
    last: Int[Array, "batch slot"]
    active: Bool[Array, "batch slot"]
    tokens: Int[Array, "batch slot length"]
    log_prob: Float[Array, "batch slot"]


class _Beams(NamedTuple):
    t: Int[Array, ""]
    state: Any
    last: Int[Array, "batch slot"]
    tokens: Int[Array, "batch slot length"]
    log_prob: Float[Array, "batch slot"]  # -inf for a slot that is not open.
    ended: Int[Array, "batch slot length"]
    ended_means: Float[Array, "batch slot"]
    steps: Int[Array, "batch"]
    active_steps: Int[Array, "batch"]


def limits_for(batch: Batch, min_words: Any, max_words: Any) -> search.Limits:
    """Limits for the batch's real rows, from numbers or from one number a row."""
    least, most = (np.where(batch.weight > 0, words, -1) for words in (min_words, max_words))
    return search.Limits(least.astype(np.int32), most.astype(np.int32))  # type: ignore[arg-type]
