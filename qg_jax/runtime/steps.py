"""The compiled steps that training, evaluation and the benchmark all run."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array

from qg_jax.decoding import pointer, repeats, search
from qg_jax.interfaces import Batch, Objective
from qg_jax.models.build import Architecture, Weights
from qg_jax.objectives import scst
from qg_jax.objectives.device_rewards import DeviceReward
from qg_jax.objectives.likelihood import CrossEntropy
from qg_jax.objectives.rewards import Reward
from qg_jax.pretrained.vectors import WordVectors
from qg_jax.runtime import devices, optimizers
from qg_jax.settings import STAGES, DecodeSettings, Settings, StageSettings

_WORDS_PER_PART = 48


class TrainState(NamedTuple):
    params: Weights
    optimizer: Any


class Controls(NamedTuple):
    """What changes from step to step. Steps get it as arrays, so that nothing compiles again."""

    step: int
    learning_rate: float
    forcing: float


class Part(NamedTuple):
    """As much of this process's rows as its devices take at once."""

    batch: Batch  # On the host.
    shares: tuple[Batch, search.Limits]  # On the devices.


class _Shared(NamedTuple):
    params: Weights
    frozen: Weights
    vectors: WordVectors | None  # For a reward on the device.
    keys: Array  # The data of two: one for the rollouts and one for the loss.
    forcing: Array


def limits_for(batch: Batch, min_words: Any, max_words: Any) -> search.Limits:
    """Limits for the batch's real rows, from numbers or from one number a row."""
    least, most = (np.where(batch.weight > 0, words, -1) for words in (min_words, max_words))
    return search.Limits(least.astype(np.int32), most.astype(np.int32))  # type: ignore[arg-type]


class Decoder:
    """Greedy search for width 1, beam search for more."""

    def __init__(self, architecture: Architecture, settings: DecodeSettings, width: int) -> None:
        length = settings.max_words + 1

        def decode(weights: tuple[Weights, Weights], rows: tuple[Batch, search.Limits]) -> Any:
            model, (batch, limits) = architecture.bind(*weights), rows
            memory = model.encode(batch, None)
            step, state = (
                pointer.stepper(model, memory, batch.source),
                model.start(memory, width, length),
            )
            if width == 1:
                return search.greedy(step, state, limits, length)
            loops = functools.partial(repeats.would_loop, batch.source)
            veto = loops if settings.avoid_loops else None
            return search.beam(step, state, limits, length, width, veto, settings.length_power)

        self._decode, self._settings = devices.parallel_gather(decode), settings

    def __call__(
        self, params: Weights, frozen: Weights, batch: Batch, limits: search.Limits | None = None
    ) -> search.Found:
        """Takes this process's rows, and gives the rows of all, still on the devices."""
        return self._decode((params, frozen), devices.shard((batch, limits or self.limits(batch))))

    def limits(self, batch: Batch, most: int | None = None) -> search.Limits:
        """The settings' own, but never more than `most` words."""
        longest = min(self._settings.max_words, most or self._settings.max_words)
        return limits_for(batch, self._settings.min_words, longest)


class Learner:
    """One stage's training step: a gradient for each part of the batch, then the one update.

    The update is compiled apart, since it does not depend on the batch's shape.
    """

    def __init__(
        self, stage: str, settings: Settings, architecture: Architecture, vectors: WordVectors
    ) -> None:
        self._stage, self._settings, self._architecture = stage, settings, architecture
        own: StageSettings = getattr(settings, stage)
        self._optimizer = optimizers.directions(own, architecture.pretrained)
        self._bert_rate = own.bert_learning_rate / own.learning_rate  # Halved with the main one.
        self._reward = Reward(vectors, settings.scst.wmd_weight)
        self._judges_on_host = stage == "scst" and settings.scst.reward == "host"
        judges_on_device = stage == "scst" and settings.scst.reward == "device"
        self._device_vectors = devices.replicate(vectors) if judges_on_device else None
        self._explore = devices.parallel_map(self._explore_on_device)
        self._differentiate = devices.parallel_map(self._differentiate_on_device)
        self._add = devices.parallel_add()
        self._update = devices.parallel_update(self._update_on_device)

    def fresh_state(self, params: Weights) -> TrainState:
        """On the host, with a new optimiser."""
        shapes = jax.eval_shape(self._optimizer.init, params)
        optimizer = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        return TrainState(jax.tree.map(np.array, params), optimizer)

    def places(self, source_words: int) -> range:
        """The rows that this process feeds, of a batch that is padded to so many words."""
        return devices.own_places(self._settings.rows_per_batch, self._parts(source_words))

    def feed(self, batch: Batch, limits: search.Limits | None = None) -> list[Part]:
        """Splits this process's rows, and starts to copy them to the devices."""
        decode, count = self._settings.decode, self._parts(batch.source.shape[1])
        rows = batch, limits or limits_for(batch, decode.min_words, decode.max_words)
        parts = [jax.tree.map(lambda x, i=i: np.split(x, count)[i], rows) for i in range(count)]
        return [Part(part[0], devices.shard(part)) for part in parts]

    def __call__(
        self, state: TrainState, frozen: Weights, parts: list[Part], controls: Controls
    ) -> tuple[TrainState, dict[str, Array]]:
        """The next state, and metrics as means over the batch's examples. `state` is used up."""
        entropy = [self._settings.seed, STAGES.index(self._stage), controls.step]
        keys = np.random.SeedSequence(entropy).generate_state(4).reshape(2, 2)
        keys, forcing, learning_rate = devices.replicate(
            (keys, np.float32(controls.forcing), np.float32(controls.learning_rate))
        )
        shared = _Shared(state.params, frozen, self._device_vectors, keys, forcing)
        sums = None
        for part in parts:
            # A trained output layer holds all its logits, and has a large gradient.
            devices.make_room((state, sums), 3 if self._architecture.vocabulary.outputs else 1)
            found = self._differentiate(shared, self._judged(shared, part))
            sums = found if sums is None else self._add(sums, found)
        return self._update(state, learning_rate, sums)

    def _parts(self, source_words: int) -> int:
        """Long sources are rare, and should not set the peak memory."""
        return self._settings.accumulation_steps * -(-source_words // _WORDS_PER_PART)

    def _judged(self, shared: _Shared, part: Part) -> tuple[Batch, Any]:
        """The shares of the batch and of the objective's experience."""
        if not self._judges_on_host:
            return part.shares
        tokens = devices.unshard(self._explore(shared, part.shares))
        return part.shares[0], devices.shard(scst.judge(self._reward, part.batch, tokens))

    def _explore_on_device(self, shared: _Shared, rows: tuple[Batch, search.Limits]) -> Array:
        model = self._architecture.bind(shared.params, shared.frozen)
        return self._explorer(shared)(model, model.encode(rows[0], None), *rows).tokens

    def _explorer(self, shared: _Shared) -> scst.Explorer:
        length, samples = self._settings.decode.max_words + 1, self._settings.scst.samples
        return scst.Explorer(_key(shared.keys[0]), length, samples)

    def _objective(self, shared: _Shared) -> Objective:
        likelihood = CrossEntropy(self._settings.xent)
        if self._stage == "xent":
            return likelihood
        critical = scst.SelfCritical(self._settings.scst, likelihood)
        if shared.vectors is None:
            return critical
        reward = DeviceReward(shared.vectors, self._settings.scst.wmd_weight)
        return scst.SelfContained(critical, self._explorer(shared), reward)

    def _differentiate_on_device(self, shared: _Shared, rows: tuple[Batch, Any]) -> Any:
        def loss_of(params: Weights) -> Any:
            model = self._architecture.bind(params, shared.frozen)
            loss = self._objective(shared)(model, *rows, _key(shared.keys[1]), shared.forcing)
            return loss.total, (loss.metrics | {"loss": loss.total}, loss.weight)

        gradient, (metrics, weight) = jax.grad(loss_of, has_aux=True)(shared.params)
        return (gradient, metrics), weight

    def _update_on_device(self, state: TrainState, learning_rate: Array, own: Any) -> Any:
        sums, weight = devices.total(own)
        gradient, metrics = jax.tree.map(lambda x: x / weight, sums)
        direction, optimizer = self._optimizer.update(gradient, state.optimizer, state.params)
        params = {}
        for name, old in state.params.items():
            share = self._bert_rate if name in self._architecture.pretrained else 1
            params[name] = old - share * learning_rate * direction[name]
        norms = {"gradient_norm": optax.tree.norm(gradient), "weight_norm": optax.tree.norm(params)}
        return TrainState(params, optimizer), metrics | norms


def _key(data: Array) -> Array:
    return jax.random.wrap_key_data(data, impl="threefry2x32")
