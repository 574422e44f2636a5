"""Keeps a question from looping."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from qg_jax.text.vocab import PAD


def would_loop(
    source: Int[Array, "batch source"],
    tokens: Int[Array, "batch slot length"],
    t: Int[Array, ""],
    words: Int[Array, "batch slot count"],
) -> Bool[Array, "batch slot count"]:
    """Whether a word at time `t` would repeat three words, or echo the last one or two.

    A word may be doubled if the source doubles it, as in "Bora Bora".
    """
    past = jnp.pad(tokens, ((0, 0), (0, 0), (3, 0)), constant_values=PAD)
    third, second, last = (past[..., t + back, None] for back in range(3))
    same_lead = (tokens[..., :-2] == second) & (tokens[..., 1:-1] == last)
    again = (same_lead[..., None, :] & (tokens[..., None, 2:] == words[..., None])).any(axis=-1)
    doubled = jnp.where(source[:, 1:] == source[:, :-1], source[:, 1:], PAD)
    may_double = (words[..., None] == doubled[:, None, None]).any(axis=-1) & (words != second)
    return again | ((words == last) & ~may_double) | ((words == second) & (last == third))
