"""The types through which data, models, objectives and search meet.

Shapes name these axes: `batch` for examples, and `slot` for an example's beams or samples.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jraph
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key

Weights = dict[str, Any]  # Arrays by dotted name.


class Batch(NamedTuple):
    """Every leaf starts with the example axis, so a batch shards by example."""

    weight: Float[Array, "batch"]  # 0 for a filler row.
    place: Int[Array, "batch"]  # In the global batch: random draws follow it to any device.
    source: Int[Array, "batch source"]  # Word ids, copy ids for unknown words, then PAD.
    capitals: Int[Array, "batch source"]
    pos: Int[Array, "batch source"]
    ner: Int[Array, "batch source"]
    answer: Int[Array, "batch answer"]  # Of width 0 for a model that reads none.
    graph: jraph.GraphsTuple | None  # One padded graph for each example, stacked.
    target: Int[Array, "batch time"]  # The question, END, then PAD.
    contextual: Any = None  # What the model's ContextReader made of the words.
    # In words: negative before the answer, 0 inside it. None for a model that reads no answer.
    answer_distance: Any = None


Wording = tuple[Sequence[str], Sequence[str]]  # A source and its answer, as they were written.


class ContextReader(Protocol):
    """The host's side of a pretrained contextual embedding."""

    def room(self, wording: Wording) -> int:
        """The positions that an example needs on the source axis, if more than its words."""

    def inputs(self, rows: Sequence[Wording], source: int, answer: int) -> Any:
        """Arrays for a batch whose axes are padded to `source` and `answer`."""


class InPlace(NamedTuple):
    """A part of a decoder's state that search leaves as it is, when it reorders the slots."""

    value: Any


class Readout(NamedTuple):
    """What a decoder step gives the head. Only a pointer needs more than the features."""

    features: Float[Array, "*position embed"]
    attention: Float[Array, "*position source"] | None = None
    copy_logit: Float[Array, "*position"] | None = None
    coverage_penalty: Float[Array, "*position"] | None = None


class Choices(NamedTuple):
    """What search needs of the next token's distribution."""

    words: Int[Array, "batch slot count"]  # The likeliest, best first; never END.
    log_probs: Float[Array, "batch slot count"]
    end_log_prob: Float[Array, "batch slot"]
    drawn: Int[Array, "batch slot"]  # The token, END included, that `uniform` selects.
    drawn_log_prob: Float[Array, "batch slot"]


class Head(Protocol):
    """A model's output: the distribution of the next token, given a readout and the source."""

    def loss(
        self,
        readout: Readout,
        source: Int[Array, "batch source"],
        targets: Int[Array, "batch slot time"],
        real: Bool[Array, "batch slot time"],
        weights: Float[Array, "batch slot"],
    ) -> tuple[Float[Array, ""], Float[Array, "batch slot time"]]:
        """The weighted sum of negative log-probabilities; and, without gradient, each target's."""

    def choices(
        self,
        readout: Readout,
        source: Int[Array, "batch source"],
        active: Bool[Array, "batch slot"],
        count: int,
        uniform: Float[Array, "batch slot"] | None,
    ) -> Choices:
        """The `count` likeliest words, END and a sample, for the active slots."""

    def argmax(self, readout: Readout, source: Int[Array, "batch source"]) -> Int[Array, "batch 1"]:
        """The likeliest word or END, for one slot, in fewer kernels than `choices` takes."""

    def resize(self, old_ids: Int[np.ndarray, "outputs"]) -> None:
        """Takes a new list of outputs. Each has its old id, or -1 if it is a new word."""


class Seq2Seq(Protocol):
    """A model family. Memory is constant; every leaf of a state starts with (batch, slot),
    except within an `InPlace`."""

    head: Head

    def encode(self, batch: Batch, keys: Key[Array, "batch"] | None) -> Any:
        """The memory. `keys` turns dropout on, for the decoder too."""

    def start(self, memory: Any, slots: int, length: int) -> Any:
        """The state before the first of at most `length` steps."""

    def step(
        self, memory: Any, state: Any, tokens: Int[Array, "batch slot"]
    ) -> tuple[Readout, Any]:
        """A slot whose token is PAD is not open, and nothing reads what the step gives it."""

    def unroll(
        self, memory: Any, tokens: Int[Array, "batch slot time"], states: Any = None
    ) -> Readout:
        """What stepping through `tokens` from the start would give, except at trailing PADs.

        A caller that has stepped may pass the state before each token, time first, to save work.
        """

    def links(self, batch: Batch) -> Float[Array, "batch source source"] | None:
        """For display: the weight that each word gives to each other in the passage graph."""


class Loss(NamedTuple):
    """Sums over a device's rows. The update adds them over devices and divides by `weight`."""

    total: Float[Array, ""]
    weight: Float[Array, ""]
    metrics: dict[str, Float[Array, ""]]


class Objective(Protocol):
    def __call__(
        self,
        model: Seq2Seq,
        batch: Batch,
        experience: Any,
        key: Key[Array, ""],
        forcing: Float[Array, ""],
    ) -> Loss:
        """`experience` is what the objective needs besides the batch, such as judged rollouts."""
