"""Products with a weight matrix."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, DTypeLike, Float

from qg_jax.runtime import tuning

_TILE = 64


def project(x: Float[Array, "... inputs"], kernel: Float[Array, "inputs outputs"]) -> Array:
    """`x @ kernel`, in the kernel's precision, as float32. The kernel may be `tiled`.

    The rows are flattened: with more axes, XLA's gradient copies to transpose.
    """
    rows = x.reshape(-1, x.shape[-1])
    if len(kernel) > x.shape[-1]:
        rows = jnp.pad(rows, ((0, 0), (0, -x.shape[-1] % _TILE)))
    if kernel.shape[1] == 1:  # No matrix unit takes a vector, so rounding would only add passes.
        kernel = kernel.astype(jnp.float32)
    return product(rows, kernel, kernel.dtype).reshape(*x.shape[:-1], -1)


def product(
    a: Float[Array, "m k"], b: Float[Array, "k n"], dtype: DTypeLike
) -> Float[Array, "m n"]:
    """`a @ b` with both factors rounded to `dtype`. The sums and the result are float32."""
    return _narrow(a, b) if dtype == jnp.bfloat16 else jnp.matmul(a, b)


@jax.custom_vjp
def _narrow(a: Array, b: Array) -> Array:
    """The automatic gradient would widen its factors, and then round its results."""
    a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    if tuning.current().skips_padding:  # XLA's CPU compiler widens a transposed factor too.
        a, b = row_major(a), row_major(b)
    return jnp.matmul(a, b, preferred_element_type=jnp.float32)


def _narrow_backward(factors: tuple[Array, Array], d: Array) -> tuple[Array, Array]:
    """A gradient has its factor's type, so only that of a bfloat16 weight is rounded."""
    a, b, d = (x.astype(jnp.bfloat16) for x in (*factors, d))
    return _narrow(d, b.T).astype(factors[0].dtype), _narrow(a.T, d).astype(factors[1].dtype)


_narrow.defvjp(lambda a, b: (_narrow(a, b), (a, b)), _narrow_backward)


def row_major(x: Array) -> Array:
    """Keeps XLA from choosing another layout, or from moving a transpose through a product."""
    return lax.optimization_barrier(x.ravel()).reshape(x.shape)


def moved(move: Callable[[Array], Array], frozen: Array) -> Array:
    """`move(frozen)`, for a gather, a slice or a transpose of an array that takes no gradient.

    A CPU moves bfloat16 as integers, since XLA would first widen the whole array.
    """
    if frozen.dtype != jnp.bfloat16 or not tuning.current().skips_padding:
        return move(frozen)
    bits = move(lax.bitcast_convert_type(frozen, jnp.uint16))
    return lax.bitcast_convert_type(bits, jnp.bfloat16)


def unfused(x: Array) -> Array:
    """Keeps a slice or a transpose out of the product next to it, and out of that one's gradient.

    XLA's GPU compiler would fuse the two, and then find no tiling for them.
    """
    if tuning.current().skips_padding:
        return x
    return lax.optimization_barrier(x.reshape(-1, x.shape[-1])).reshape(x.shape)


def tiled(kernel: Float[Array, "... inputs outputs"], axis: int = -2) -> Array:
    """With zeros up to whole tiles on the summed axis, which a GPU would add in each loop trip."""
    if tuning.current().skips_padding:
        return kernel
    widths = [(0, 0)] * kernel.ndim
    widths[axis] = 0, -kernel.shape[axis] % _TILE
    return jnp.pad(kernel, widths)


def composed(first: Float[Array, "a b"], second: Float[Array, "b c"]) -> Float[Array, "a c"]:
    """One kernel for two maps in a row, rounded only once."""
    return jnp.matmul(first, second, precision=lax.Precision.HIGHEST)
