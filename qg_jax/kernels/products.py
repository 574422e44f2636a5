"""Products with a weight matrix."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from qg_jax.runtime import tuning

_TILE = 32


def project(x: Float[Array, "... inputs"], kernel: Float[Array, "inputs outputs"]) -> Array:
    """`x @ kernel`, in the kernel's precision, as float32. The kernel may be `tiled`.

    The rows are flattened: with more axes, XLA's gradient copies to transpose.
    """
    rows = x.reshape(-1, x.shape[-1]).astype(kernel.dtype)
    if len(kernel) > x.shape[-1]:
        rows = jnp.pad(rows, ((0, 0), (0, -x.shape[-1] % _TILE)))
    found = narrow_product(rows, kernel) if is_narrow(kernel) else rows @ kernel
    return found.astype(jnp.float32).reshape(*x.shape[:-1], -1)


def is_narrow(kernel: Array) -> bool:
    """Whether its products need `narrow_product` to be fast."""
    return kernel.dtype == jnp.bfloat16 and tuning.current().skips_padding


@jax.custom_vjp
def narrow_product(a: Float[Array, "m k"], b: Float[Array, "k n"]) -> Float[Array, "m n"]:
    """Of two bfloat16 matrices, as float32, in the one form that reaches a CPU's matrix unit.

    XLA widens the factors to float32 if either is transposed, or if the result is not float32.
    The automatic gradient has both faults.
    """
    return jnp.matmul(row_major(a), row_major(b), preferred_element_type=jnp.float32)


def _narrow_backward(factors: tuple[Array, Array], d: Array) -> tuple[Array, Array]:
    (a, b), d = factors, d.astype(jnp.bfloat16)
    return narrow_product(d, b.T).astype(a.dtype), narrow_product(a.T, d).astype(b.dtype)


narrow_product.defvjp(lambda a, b: (narrow_product(a, b), (a, b)), _narrow_backward)


def row_major(x: Array) -> Array:
    """Keeps XLA from choosing another layout, or from moving a transpose through a product."""
    return lax.optimization_barrier(x.ravel()).reshape(x.shape)


def unfused(x: Array) -> Array:
    """Keeps a slice or a transpose out of the product next to it, and out of that one's gradient.

    XLA's GPU compiler would fuse the two, and then find no tiling for them.
    """
    if tuning.current().skips_padding:
        return x
    return lax.optimization_barrier(x.reshape(-1, x.shape[-1])).reshape(x.shape)


def tiled(kernel: Float[Array, "inputs outputs"]) -> Array:
    """With rows of zeros up to whole tiles, which XLA would add anew in each trip of a loop."""
    return jnp.pad(kernel, ((0, -len(kernel) % _TILE), (0, 0)))


def composed(first: Float[Array, "a b"], second: Float[Array, "b c"]) -> Float[Array, "a c"]:
    """One kernel for two maps in a row, rounded only once."""
    return jnp.matmul(first, second, precision=lax.Precision.HIGHEST)
