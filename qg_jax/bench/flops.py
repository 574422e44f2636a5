"""Counts the FLOPs of a model's matrix products, from the jaxpr of its forward pass."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qg_jax.data.buckets import Bucket, Shape
from qg_jax.data.settings import DataSettings
from qg_jax.data.synthetic import synthetic_store
from qg_jax.interfaces import Batch, Seq2Seq
from qg_jax.models.architecture import Architecture
from qg_jax.objectives.settings import STAGES
from qg_jax.runtime import tuning

# The (source, answer) and (source, time) lengths that are traced. Six settle any quadratic.
_ENCODER_LENGTHS = np.array([(32, 2), (40, 2), (48, 2), (32, 4), (40, 4), (32, 8)])
_DECODER_LENGTHS = np.array([(32, 2), (40, 2), (32, 4)])


class Flops(NamedTuple):
    """Of one example's forward pass, with no padding."""

    encoder: float
    decoder_step: float  # Without the output layer.
    output_layer: float  # For one token.
    frozen_encoder: float = 0  # Pretrained layers that take no gradient.
    trains_output: bool = False
    products: int = 3  # That a weight costs in training. Under a small adapter it costs two.


class FlopCounter:
    """Tracing every example would take minutes. But the encoder's count is a quadratic in the
    lengths, and a decoder step's is linear, so a few traces give all the others exactly."""

    def __init__(self, architecture: Architecture) -> None:
        self._architecture = architecture
        data = DataSettings(max_train_examples=1, max_source_words=2)
        self._batcher = architecture.batcher(synthetic_store(data, 0), may_cache=False)
        # An accelerator's recurrences trade arithmetic for kernels. T5 has none, and on a CPU its
        # products are in loops over blocks of rows, whose trips no trace shows.
        forms = "tpu" if architecture.settings.lexicon.is_pretrained else "cpu"
        with tuning.forced(tuning.PLATFORMS[forms]):
            encoders = [self._trace_encoder(*lengths) for lengths in _ENCODER_LENGTHS.tolist()]
            decoders = [self._trace_decoder(*lengths) for lengths in _DECODER_LENGTHS.tolist()]
        # The whole encoder's coefficients, and those of its pretrained network.
        self._encoder, self._network = np.linalg.solve(
            _quadratic(*_ENCODER_LENGTHS.T).T, encoders
        ).T
        steps, features = zip(*decoders, strict=True)
        self._step = np.linalg.solve(_linear(*_DECODER_LENGTHS.T).T, steps)
        self._output = 2 * architecture.vocabulary.output_size * features[0]

    def __call__(self, source: int, answer: int, room: int = 0, time: int = 0) -> Flops:
        """`room` is the ContextReader's, and `time` is how many tokens a step looks back on."""
        network = self._network @ _quadratic(room or source, answer)
        is_tuned = self._architecture.settings.contextual == "tuned"
        is_adapter = self._architecture.settings.is_adapter
        return Flops(
            encoder=(self._encoder - self._network) @ _quadratic(source, answer)
            + is_tuned * network,
            decoder_step=self._step @ _linear(source, time),
            output_layer=self._output,
            frozen_encoder=(not is_tuned) * network,
            trains_output=bool(self._architecture.vocabulary.outputs) and not is_adapter,
            products=3 - is_adapter,
        )

    def _trace_encoder(self, source: int, answer: int) -> tuple[int, int]:
        batch = self._batch(source, answer)
        whole = count_products(self._trace(lambda model: model.encode(batch, None)))
        if self._architecture.settings.contextual == "none":
            return whole, 0
        return whole, count_products(self._trace(lambda model: model.contextual(batch)))

    def _trace_decoder(self, source: int, time: int) -> tuple[float, int]:
        """A step's FLOPs, and the width of its features."""
        batch, tokens = self._batch(source, 2), jnp.ones((1, 1, time), jnp.int32)

        def decode(model: Seq2Seq) -> Any:
            shapes = jax.eval_shape(lambda: model.encode(batch, None))
            memory = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
            return model.unroll(memory, tokens).features

        steps = self._trace(decode)
        return count_products(steps) / time, steps.out_avals[0].shape[-1]

    def _trace(self, function: Callable[[Any], Any]) -> Any:
        architecture = self._architecture
        traced = jax.make_jaxpr(lambda weights: function(architecture.bind({}, weights)))
        return traced(architecture.shapes)

    def _batch(self, source: int, answer: int) -> Batch:
        shape = Shape(source, answer * self._architecture.settings.reads_answer, 0)
        return self._batcher.batch(Bucket(shape, np.arange(1)), range(1))


def count_products(jaxpr: Any) -> int:
    """A loop that the data ends takes as many steps as its stacked outputs are long."""
    flops = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
            flops += 2 * equation.outvars[0].aval.size * depth
        steps = equation.params.get("length", 1)
        if equation.primitive.name == "while":
            steps = equation.outvars[-1].aval.shape[0]
        inner = (value for value in equation.params.values() if hasattr(value, "eqns"))
        flops += steps * sum(map(count_products, inner))
    return flops


def needed_flops(
    kind: str, forward: Flops, tokens: int, samples: int, beam_samples: bool = False
) -> float:
    """The matrix FLOPs that one example needs: no padding, no recomputation, no unforced steps.

    `tokens` is the length of the target in training, and the steps of all slots in search.
    A trained weight costs three products, and a frozen output layer two. SCST trains on the
    reference and the samples, and searches for a greedy question too unless they are beams.
    """
    searched = forward.decoder_step + forward.output_layer
    trained = (
        forward.products * forward.decoder_step + (2 + forward.trains_output) * forward.output_layer
    )
    encoder = (forward.products if kind in STAGES else 1) * forward.encoder + forward.frozen_encoder
    scst = (1 + samples) * trained + (0 if beam_samples else searched)
    each = {"xent": trained, "scst": scst}.get(kind, searched)
    return encoder + tokens * each


def _linear(a: Any, b: Any) -> np.ndarray:
    return np.array([np.ones_like(a), a, b], float)


def _quadratic(a: Any, b: Any) -> np.ndarray:
    return np.array([np.ones_like(a), a, b, a * a, a * b, b * b], float)
