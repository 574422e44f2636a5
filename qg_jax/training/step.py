"""The compiled training step: the gradient over a batch's parts, and then the update."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float

from qg_jax.data.vectors import WordVectors
from qg_jax.decoding.search import Limits, limits_for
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
from qg_jax.settings import Settings
from qg_jax.stored.checkpoints import TrainState
from qg_jax.training.feed import Fed, Packed, Schedule, StepInputs, bounds, pack
from qg_jax.training.optimizer import FlatLayout, directions


class Constants(NamedTuple):
    frozen: Weights
    vectors: WordVectors | None  # For a reward on the device.
    span: Array  # The first of the fed steps to take, and the one after the last.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Metrics:
    """Means over each step's examples. They are one array, so that reading them is one transfer."""

    values: Float[Array, "step metric"]
    names: tuple[str, ...] = field(metadata={"static": True})

    def read(self, span: range) -> list[dict[str, float]]:
        """It waits for the devices."""
        rows = np.asarray(self.values)[span.start : span.stop].tolist()
        return [dict(zip(self.names, row, strict=True)) for row in rows]


class TrainStep:
    """One stage's step. A shape's program takes up to `most_steps` of them in one dispatch."""

    def __init__(
        self,
        stage: str,
        settings: Settings,
        architecture: Architecture,
        vectors: WordVectors,
        options: devices.Options | None = None,
    ) -> None:
        """Without `options`, the compiler gets those that `bench --tune` chose."""
        self.stage, self._settings, self._architecture = stage, settings, architecture
        self._forms, keys = tuning.current(), settings.scst
        of_stage: StageSettings = getattr(settings, stage)
        self._optimizer = directions(of_stage, architecture.pretrained)
        # A share of the main rate, so that it is halved with that.
        is_bert = settings.model.contextual != "none"
        self._bert_rate = of_stage.bert_learning_rate / of_stage.learning_rate if is_bert else 1
        self.layout = FlatLayout(
            architecture.param_shapes, architecture.pretrained, self._forms.most_joined
        )

        self._rewards, self._vectors = None, None
        if stage == "scst" and keys.reward == "device":
            self._vectors = devices.replicate(vectors)
        elif stage == "scst":
            terms = [kind(keys, architecture.vocabulary) for kind in (Terms, Agreement)]
            self._rewards = RewardPool(Reward(vectors, keys.wmd_weight, keys.linear_cost), *terms)
        # A reward on the host needs a round trip in the middle of every step.
        self.most_steps = 1 if self._rewards else self._forms.steps_per_dispatch

        options = compiler.options(stage) if options is None else options
        steps, roll_out = (tuning.in_forms(self._forms, x) for x in (self._steps, self._roll_out))
        self.program = devices.Program(steps, (None, None, 0), options, agrees=True, donates=True)
        self._rollout_program = devices.Program(roll_out, (None, None, 0), options)

    # On the devices.

    def step(self, state: TrainState, constants: Constants, given: StepInputs) -> Any:
        """The next state, and the step's metrics."""
        params = self.layout.split(state.params)

        @jax.jit  # So that finding its shapes costs no second trace.
        def of_part(part: tuple[Batch, Any]) -> Any:
            return self.gradient(params, constants, given, *part)

        def accumulate(sums: Any, part: tuple[Batch, Any]) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, sums, of_part(part)), None

        parts = given.batch, given.experience
        first = jax.tree.map(lambda x: x[0], parts)
        if len(given.batch.weight) == 1:
            sums = of_part(first)
        else:
            zeros = jax.tree.map(jnp.zeros_like, of_part.eval_shape(first))
            sums = lax.scan(accumulate, zeros, parts)[0]
        # Or XLA would compile the whole update anew for each weight's part of a vector.
        sums = lax.optimization_barrier(self.layout.join(sums))
        return self.update(state, devices.total(sums), given.learning_rate)

    def gradient(
        self,
        params: Weights,
        constants: Constants,
        given: StepInputs,
        batch: Batch,
        experience: Any,
    ) -> Any:
        """Sums over one part's rows: of the gradient and the metrics, and of the rows' weights."""
        objective = self._objective(constants.vectors, given.rollout_key)

        def loss_of(params: Weights) -> Any:
            model = self._architecture.bind(params, constants.frozen)
            loss = objective(model, batch, experience, given.loss_key, given.forcing)
            return loss.total, (loss.metrics | {"loss": loss.total}, loss.weight)

        gradient, (metrics, weight) = jax.grad(loss_of, has_aux=True)(params)
        return (gradient, metrics), weight

    def update(self, state: TrainState, sums: Any, learning_rate: Array) -> Any:
        gradient, metrics = jax.tree.map(lambda x: x / sums[1], sums[0])
        direction, optimizer = self._optimizer.update(gradient, state.optimizer, state.params)
        params = {}
        for name, old in state.params.items():
            share = self._bert_rate if name in self._architecture.pretrained else 1
            params[name] = old - share * learning_rate * direction[name]
        norms = {"gradient_norm": optax.tree.norm(gradient), "weight_norm": optax.tree.norm(params)}
        return TrainState(params, optimizer), metrics | norms

    def _objective(self, vectors: WordVectors | None, rollout_key: Array) -> Objective:
        likelihood, keys = CrossEntropy(self._settings.xent), self._settings.scst
        if self.stage == "xent":
            return likelihood
        critical = scst.SelfCritical(keys, likelihood)
        if vectors is None:
            return critical
        reward = DeviceReward(vectors, keys.wmd_weight, keys.linear_cost)
        return scst.OnDeviceSelfCritical(critical, self._rollouts(rollout_key), reward)

    def _rollouts(self, key: Array) -> scst.Rollouts | scst.BeamRollouts:
        decode, keys = self._settings.decode, self._settings.scst
        if keys.beam_samples:
            decode = dataclasses.replace(decode, beam_size=keys.samples)
            return scst.BeamRollouts(decode, self._architecture.settings.keeps_rows_apart)
        return scst.Rollouts(key, decode.max_words + 1, keys.samples)

    def _steps(self, state: TrainState, constants: Constants, fed: tuple[Packed, Any]) -> Any:
        packed, rewarded = fed

        @jax.jit
        def step(state: TrainState, at: Array) -> tuple[TrainState, Metrics]:
            given = packed.unpack(at)
            if rewarded is not None:
                parts = given.batch.weight.shape
                experience = jax.tree.map(lambda x: x.reshape(*parts, *x.shape[1:]), rewarded)
                given = given._replace(experience=experience)
            state, metrics = self.step(state, constants, given)
            return state, Metrics(jnp.stack([*metrics.values()])[None], tuple(metrics))

        def take(at: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
            state, row = step(carry[0], at)
            return state, lax.dynamic_update_slice_in_dim(carry[1], row.values, at, 0)

        first, end = constants.span
        if self.most_steps == 1:  # A loop would cost a CPU scratch memory, and gain it nothing.
            return step(state, first)
        names = step.eval_shape(state, first)[1].names
        table = jnp.zeros((self.most_steps, len(names)))
        state, table = lax.fori_loop(first, end, take, (state, table))
        return state, Metrics(table, names)

    def _roll_out(self, params: Weights, frozen: Weights, packed: Packed) -> Array:
        """The tokens of a step's rollouts, for the host to reward."""
        model, given = self._architecture.bind(self.layout.split(params), frozen), packed.unpack(0)

        def of_part(part: tuple[Batch, Limits]) -> Array:
            return self._rollouts(given.rollout_key)(
                model, model.encode(part[0], None), *part
            ).tokens

        return lax.collapse(lax.map(of_part, (given.batch, given.experience)), 0, 2)

    # On the host.

    def __call__(
        self, state: TrainState, frozen: Weights, fed: Fed, span: range = range(1)
    ) -> tuple[TrainState, Metrics]:
        """Starts that span of the steps in `fed`. `state` is from `hold`, and is used up."""
        self.make_room(state)
        rewarded = None
        if self._rewards:
            tokens = devices.unshard(self._rollout_program(state.params, frozen, fed.packed))
            rewarded = devices.shard(self._rewards(fed.batches, tokens))
        state, metrics = self.program(state, self.constants(frozen, span), (fed.packed, rewarded))
        metrics.values.copy_to_host_async()
        return state, metrics

    def compile(self, frozen: Weights, fed: Fed) -> None:
        """The programs for that shape. It needs no state, so it can run before the stage begins."""
        state = devices.as_replicated(jax.eval_shape(self.layout.join, self.state_shapes()))
        rewarded = None
        if self._rewards:
            self._rollout_program.compile(state.params, frozen, fed.packed)
            slots, length = 1 + self._settings.scst.samples, self._settings.decode.max_words + 1
            tokens = np.zeros((len(fed.batches.weight), slots, length), np.int32)
            weightless = fed.batches._replace(weight=0 * fed.batches.weight)
            rewarded = devices.shard(self._rewards(weightless, tokens))
        self.program.compile(state, self.constants(frozen, range(1)), (fed.packed, rewarded))

    @property
    def compile_seconds(self) -> float:
        return self.program.compile_seconds + self._rollout_program.compile_seconds

    def constants(self, frozen: Weights, span: range) -> Constants:
        return Constants(frozen, self._vectors, bounds(span))

    def state_shapes(self) -> TrainState:
        shapes = self._architecture.param_shapes
        return TrainState(shapes, jax.eval_shape(self._optimizer.init, shapes))

    def fresh_state(self, params: Weights) -> TrainState:
        """On the host, with a new optimiser."""
        optimizer = jax.tree.map(
            lambda x: np.zeros(x.shape, x.dtype), self.state_shapes().optimizer
        )
        return TrainState(jax.device_get(params), optimizer)

    def hold(self, state: TrainState) -> TrainState:
        """Copies the host's state to the devices, in the layout that steps take."""
        return devices.replicate(self.layout.join(state))

    def named(self, held: Any) -> Any:
        """That state or a part of it, on the host, with each weight under its name."""
        return self.layout.split(jax.device_get(held))

    def places(self, source_words: int) -> range:
        """The rows that this process feeds, of a batch that is padded to so many words."""
        return devices.own_places(self._settings.rows_per_batch, self._parts(source_words))

    def limits(self, batch: Batch) -> Limits:
        """Of the rollouts."""
        return limits_for(batch, self._settings.decode.min_words, self._settings.decode.max_words)

    def feed(self, batches: Batch, schedule: Sequence[Schedule]) -> Fed:
        """Starts to copy this process's rows of up to `most_steps` steps to the devices."""
        packed = self.pack(batches, schedule, jax.local_device_count())
        return Fed(batches, devices.put_shares(packed))

    def pack(self, batches: Batch, schedule: Sequence[Schedule], local_devices: int) -> Packed:
        seed = self._settings.seed, STAGES.index(self.stage)
        split = local_devices, self._parts(batches.source.shape[1])
        return pack((batches, self.limits(batches)), schedule, seed, split, self.most_steps)

    def make_room(self, pending: Any) -> None:
        # A trained output layer holds all its logits, and has a large gradient. A bfloat16 step
        # outgrows the usual room too, and would then fault its pages in again and again.
        is_large = self._architecture.vocabulary.outputs or self._architecture.dtype == "bfloat16"
        devices.make_room(pending, 3 if is_large else 1)

    def close(self) -> None:
        """Ends the reward's workers, and lets go of the compiled programs."""
        if self._rewards:
            self._rewards.close()
        self.program.forget()
        self._rollout_program.forget()

    def _parts(self, source_words: int) -> int:
        """Where long sources are split, it is because they are rare, and would set peak memory."""
        most = self._forms.words_per_part or source_words
        most *= 2 if self._settings.model.lexicon.is_pretrained else 1  # A prompt, and in pieces.
        return self._settings.accumulation_steps * -(-source_words // most)
