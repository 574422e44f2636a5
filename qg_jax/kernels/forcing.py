"""Feeds a decoder its own best tokens at the steps that are not teacher-forced."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from qg_jax.interfaces import Seq2Seq
from qg_jax.runtime import tuning
from qg_jax.text.vocab import END


def with_guesses(
    model: Seq2Seq,
    memory: Any,
    source: Int[Array, "batch source"],
    inputs: Int[Array, "batch 1 time"],
    guessed: Bool[Array, "batch 1 time"],
) -> tuple[Int[Array, "batch 1 time"], Any]:
    """`inputs`, with the likeliest word or END after the tokens before it wherever `guessed`.

    Also gives the decoder's state before each input, if it took every step.
    """
    guess = _where_needed if tuning.current().skips_padding else _throughout
    return guess(model, memory, source, inputs, guessed)


def _where_needed(
    model: Seq2Seq, memory: Any, source: Array, inputs: Array, guessed: Array
) -> tuple[Array, None]:
    def fill(t: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
        state, inputs = carry
        readout, state = model.step(memory, state, inputs[..., t - 1])
        choices = model.head.choices(readout, source, guessed[..., t], 1, None)
        ends = choices.end_log_prob >= choices.log_probs[..., 0]
        guess = jnp.where(ends, END, choices.words[..., 0])
        return state, inputs.at[..., t].set(jnp.where(guessed[..., t], guess, inputs[..., t]))

    length = inputs.shape[-1]
    last = (guessed * jnp.arange(length)).max()
    return lax.fori_loop(1, last + 1, fill, (model.start(memory, 1, length), inputs))[1], None


def _throughout(
    model: Seq2Seq, memory: Any, source: Array, inputs: Array, guessed: Array
) -> tuple[Array, Any]:
    """A branch or an early end would make an accelerator wait for the host."""

    def advance(carry: tuple[Any, Array], coming: tuple[Array, ...]) -> Any:
        (readout, state), (is_guessed, reference) = model.step(memory, *carry), coming
        guess = model.head.argmax(readout, source)
        return (state, jnp.where(is_guessed, guess, reference)), carry

    first = model.start(memory, 1, inputs.shape[-1]), inputs[..., 0]
    coming = tuple(jnp.moveaxis(jnp.roll(x, -1, axis=-1), -1, 0) for x in (guessed, inputs))
    states, tokens = lax.scan(advance, first, coming, unroll=tuning.current().decoder_unroll)[1]
    return jnp.moveaxis(tokens, 0, -1), states
