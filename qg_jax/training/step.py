"""The compiled training step: the gradient of an objective, and the update."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array

from qg_jax.data.vectors import WordVectors
from qg_jax.decoding import search
from qg_jax.decoding.search import limits_for
from qg_jax.interfaces import Batch, Objective, Weights
from qg_jax.models.architecture import Architecture
from qg_jax.objectives import scst
from qg_jax.objectives.likelihood import CrossEntropy
from qg_jax.objectives.rewards.agreement import Agreement
from qg_jax.objectives.rewards.device import DeviceReward
from qg_jax.objectives.rewards.host import Reward
from qg_jax.objectives.rewards.pool import RewardPool
from qg_jax.objectives.rewards.terms import Terms
from qg_jax.objectives.settings import STAGES, StageSettings
from qg_jax.runtime import compiler, devices, tuning
from qg_jax.runtime.tuning import in_forms
from qg_jax.settings import Settings
from qg_jax.training import optimizers


class TrainState(NamedTuple):
    params: Weights
    optimizer: Any


class Schedule(NamedTuple):
    """What changes from step to step. Steps get it as arrays, so that nothing compiles again."""

    step: int
    learning_rate: float
    forcing: float


class Microbatch(NamedTuple):
    """As much of this process's rows as its devices take at once."""

    batch: Batch  # On the host.
    shares: tuple[Batch, search.Limits]  # On the devices.


class Replicated(NamedTuple):
    """What a gradient needs besides its rows."""

    params: Weights
    frozen: Weights
    vectors: WordVectors | None  # For a reward on the device.
    keys: Array  # The data of two: one for the rollouts and one for the loss.
    forcing: Array


class TrainStep:
    """One stage's training step: a gradient for each part of the batch, then the one update.

    Called, it takes one step, and has the update compiled apart, since that does not depend on the
    batch's shape. `dispatch` joins its two halves into a program of several steps.
    """

    def __init__(
        self,
        stage: str,
        settings: Settings,
        architecture: Architecture,
        vectors: WordVectors,
        options: devices.Options | None = None,
    ) -> None:
        """Without `options`, the compiler gets those that `bench --tune` chose."""
        self._stage, self._settings, self.architecture = stage, settings, architecture
        self.forms = tuning.current()
        self.options = options = compiler.options(stage) if options is None else options
        of_stage: StageSettings = getattr(settings, stage)
        self._optimizer = optimizers.directions(of_stage, architecture.pretrained)
        # A share of the main rate, so that it is halved with that.
        is_bert = settings.model.contextual != "none"
        self._bert_rate = of_stage.bert_learning_rate / of_stage.learning_rate if is_bert else 1
        terms = [kind(settings.scst, architecture.vocabulary) for kind in (Terms, Agreement)]
        self._reward_keys = settings.scst.wmd_weight, settings.scst.linear_cost
        self._rewards = RewardPool(Reward(vectors, *self._reward_keys), *terms)
        self.rewards_on_host = stage == "scst" and settings.scst.reward == "host"
        rewards_on_device = stage == "scst" and settings.scst.reward == "device"
        self.device_vectors = devices.replicate(vectors) if rewards_on_device else None
        self._roll_out, self._differentiate = (
            devices.Program(in_forms(self.forms, step), (None, 0), options)
            for step in (self._roll_out_on_device, self.differentiate_on_device)
        )
        self._add = devices.Program(add, (0, 0), options, donates=True)
        update = in_forms(self.forms, self.update_on_device)
        self._update = devices.Program(update, (None, None, 0), options, agrees=True, donates=True)
        self.programs = [self._roll_out, self._differentiate, self._add, self._update]

    def fresh_state(self, params: Weights) -> TrainState:
        """On the host, with a new optimiser."""
        shapes = jax.eval_shape(self._optimizer.init, params)
        optimizer = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        return TrainState(jax.tree.map(np.array, params), optimizer)

    def parts(self, source_words: int) -> int:
        """Where long sources are split, it is because they are rare, and would set peak memory."""
        most = self.forms.words_per_part or source_words
        most *= 2 if self._settings.model.lexicon.is_pretrained else 1  # A prompt, and in pieces.
        return self._settings.accumulation_steps * -(-source_words // most)

    def places(self, source_words: int) -> range:
        """The rows that this process feeds, of a batch that is padded to so many words."""
        return devices.own_places(self._settings.rows_per_batch, self.parts(source_words))

    def limits(self, batch: Batch) -> search.Limits:
        """The settings' own, for rollouts."""
        return limits_for(batch, self._settings.decode.min_words, self._settings.decode.max_words)

    def keys(self, step: int) -> np.ndarray:
        entropy = [self._settings.seed, STAGES.index(self._stage), step]
        return np.random.SeedSequence(entropy).generate_state(4).reshape(2, 2)

    def feed(self, batch: Batch, limits: search.Limits | None = None) -> list[Microbatch]:
        """Splits this process's rows, and starts to copy them to the devices."""
        rows, count = (batch, limits or self.limits(batch)), self.parts(batch.source.shape[1])
        parts = [jax.tree.map(lambda x, i=i: np.split(x, count)[i], rows) for i in range(count)]
        return [Microbatch(part[0], devices.shard(part)) for part in parts]

    def __call__(
        self, state: TrainState, frozen: Weights, parts: list[Microbatch], schedule: Schedule
    ) -> tuple[TrainState, dict[str, Array]]:
        """The next state, and metrics as means over the batch's examples. `state` is used up."""
        shared, learning_rate = self._shared(state, frozen, schedule)
        sums = None
        for part in parts:
            self.make_room((state, sums))
            found = self._differentiate(shared, self._with_rewards(shared, part))
            sums = found if sums is None else self._add(sums, found)
        return self._update(state, learning_rate, sums)

    def compile(self, state: TrainState, frozen: Weights, parts: list[Microbatch]) -> None:
        """All of a call that depends on the batch's shape."""
        shared, (batch, rows) = self._shared(state, frozen, Schedule(0, 0, 0))[0], parts[0]
        if self.rewards_on_host:
            self._roll_out.compile(shared, rows)
            slots, length = 1 + self._settings.scst.samples, self._settings.decode.max_words + 1
            tokens = np.zeros((len(batch.weight), slots, length), np.int32)
            blank = self._rewards(batch._replace(weight=0 * batch.weight), tokens)
            self._differentiate.compile(shared, (rows[0], devices.shard(blank)))
        else:
            self._differentiate.compile(shared, rows)

    def make_room(self, pending: Any) -> None:
        # A trained output layer holds all its logits, and has a large gradient. A bfloat16 step
        # outgrows the usual room too, and would then fault its pages in again and again.
        is_large = self.architecture.vocabulary.outputs or self._settings.dtype == "bfloat16"
        devices.make_room(pending, 3 if is_large else 1)

    def close(self) -> None:
        """Ends the reward's workers, and lets go of the compiled programs."""
        self._rewards.close()
        for program in self.programs:
            program.forget()

    def _shared(
        self, state: TrainState, frozen: Weights, schedule: Schedule
    ) -> tuple[Replicated, Any]:
        """Also the learning rate."""
        rates = np.float32(schedule.forcing), np.float32(schedule.learning_rate)
        keys, forcing, learning_rate = devices.replicate((self.keys(schedule.step), *rates))
        return Replicated(state.params, frozen, self.device_vectors, keys, forcing), learning_rate

    def _with_rewards(self, shared: Replicated, part: Microbatch) -> tuple[Batch, Any]:
        """The shares of the batch and of the objective's experience."""
        if not self.rewards_on_host:
            return part.shares
        tokens = devices.unshard(self._roll_out(shared, part.shares))
        return part.shares[0], devices.shard(self._rewards(part.batch, tokens))

    def _roll_out_on_device(self, shared: Replicated, rows: tuple[Batch, search.Limits]) -> Array:
        model = self.architecture.bind(shared.params, shared.frozen)
        return self._rollouts(shared)(model, model.encode(rows[0], None), *rows).tokens

    def _rollouts(self, shared: Replicated) -> scst.Rollouts | scst.BeamRollouts:
        length, samples = self._settings.decode.max_words + 1, self._settings.scst.samples
        if self._settings.scst.searches_by_beam:
            narrows = self.forms.skips_padding and self.architecture.settings.keeps_rows_apart
            decode = dataclasses.replace(self._settings.decode, beam_size=samples)
            return scst.BeamRollouts(decode, narrows)
        return scst.Rollouts(_key(shared.keys[0]), length, samples)

    def _objective(self, shared: Replicated) -> Objective:
        likelihood = CrossEntropy(self._settings.xent)
        if self._stage == "xent":
            return likelihood
        critical = scst.SelfCritical(self._settings.scst, likelihood)
        if shared.vectors is None:
            return critical
        reward = DeviceReward(shared.vectors, *self._reward_keys)
        return scst.OnDeviceSelfCritical(critical, self._rollouts(shared), reward)

    def differentiate_on_device(self, shared: Replicated, rows: tuple[Batch, Any]) -> Any:
        """Sums over the device's rows, which `add` joins and `update_on_device` takes."""

        def loss_of(params: Weights) -> Any:
            model = self.architecture.bind(params, shared.frozen)
            loss = self._objective(shared)(model, *rows, _key(shared.keys[1]), shared.forcing)
            return loss.total, (loss.metrics | {"loss": loss.total}, loss.weight)

        gradient, (metrics, weight) = jax.grad(loss_of, has_aux=True)(shared.params)
        return (gradient, metrics), weight

    def update_on_device(self, state: TrainState, learning_rate: Array, gradients: Any) -> Any:
        sums, weight = devices.total(gradients)
        gradient, metrics = jax.tree.map(lambda x: x / weight, sums)
        direction, optimizer = self._optimizer.update(gradient, state.optimizer, state.params)
        params = {}
        for name, old in state.params.items():
            share = self._bert_rate if name in self.architecture.pretrained else 1
            params[name] = old - share * learning_rate * direction[name]
        norms = {"gradient_norm": optax.tree.norm(gradient), "weight_norm": optax.tree.norm(params)}
        return TrainState(params, optimizer), metrics | norms


def add(earlier: Any, sums: Any) -> Any:
    return jax.tree.map(jax.lax.add, earlier, sums)


def _key(data: Array) -> Array:
    return jax.random.wrap_key_data(data, impl="threefry2x32")
