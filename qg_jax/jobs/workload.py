"""The benchmark's workload: real steps on sampled training batches, with fixed lengths.

Untrained weights never end a question, so the lengths are imposed: see docs/performance.md.
"""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from qg_jax.data.batching import Batcher
from qg_jax.data.buckets import Bucket
from qg_jax.data.lexicon import choose_vocabulary
from qg_jax.data.order import TrainingOrder
from qg_jax.data.synthetic import synthetic_store
from qg_jax.interfaces import Flops
from qg_jax.jobs.evaluate import decoding_buckets
from qg_jax.jobs.prepare import Corpus, find_sources, prepare_corpus
from qg_jax.models.build import Architecture
from qg_jax.objectives.likelihood import forcing_rate
from qg_jax.pretrained.vectors import WordVectors
from qg_jax.runtime import devices
from qg_jax.runtime.steps import Controls, Decoder, Learner, limits_for
from qg_jax.settings import STAGES, Settings

DECODER_STEPS = {"greedy": 41, "beam": 12}
BATCHES = 8
_SYNTHETIC_EMBED = 300


class Work(NamedTuple):
    """What one step had to do."""

    examples: int
    decoder_steps: int  # Added over the examples.
    real_tokens: int
    padded_tokens: int
    flops: float


def load_corpus(settings: Settings, synthetic: bool) -> Corpus:
    if not synthetic:
        sources = find_sources(settings.data, needs_answer=settings.model.reads_answer)
        return prepare_corpus(settings.data, sources, settings.model)
    store = synthetic_store(settings.data, settings.seed)
    vocabulary = choose_vocabulary(store, settings.data.vocab_size, settings.model)
    table = np.random.default_rng(0).standard_normal(
        (vocabulary.size, _SYNTHETIC_EMBED), np.float32
    )
    table *= 0.4
    return Corpus({"train": store}, vocabulary, WordVectors(table, np.ones(len(table), bool)))


def needed_flops(kind: str, forward: Flops, tokens: int, samples: int) -> float:
    """The matrix FLOPs that one example needs: no padding, no recomputation, no unforced steps.

    `tokens` is the length of the target in training, and the steps of all slots in search.
    A trained weight costs three products, and a frozen output layer two.
    """
    searched = forward.decoder_step + forward.output_layer
    trained = 3 * forward.decoder_step + (2 + forward.trains_output) * forward.output_layer
    encoder = (3 if kind in STAGES else 1) * forward.encoder + forward.frozen_encoder
    each = {"xent": trained, "scst": (1 + samples) * trained + searched}.get(kind, searched)
    return encoder + tokens * each


class Workload:
    def __init__(
        self, kind: str, settings: Settings, corpus: Corpus, batches: int = BATCHES
    ) -> None:
        self._kind, self._settings, self._steps_taken = kind, settings, 0
        table = corpus.vectors.table
        size = settings.rows_per_batch if kind in STAGES else settings.rows_per_search
        architecture = Architecture(
            settings.model, corpus.vocabulary, table.shape[1], settings.dtype
        )
        params = architecture.initial_params(settings.seed)
        self._frozen = devices.replicate(architecture.frozen(table))
        self._flops = architecture.flops
        max_target = settings.data.max_question_words + 1 if kind in STAGES else 0
        needs = architecture.needs()
        self._batcher = Batcher(corpus.stores["train"], corpus.vocabulary, max_target, needs)
        if kind in STAGES:
            self._learner = Learner(kind, settings, architecture, corpus.vectors)
            self._state = devices.replicate(self._learner.fresh_state(params))
            buckets = self._batcher.buckets(settings.buckets_of(kind), size)
        else:
            words = max(settings.decode.max_words, DECODER_STEPS[kind] - 1)
            width = settings.decode.beam_size if kind == "beam" else 1
            decode = dataclasses.replace(settings.decode, max_words=words)
            self._decoder = Decoder(architecture, decode, width)
            self._params = devices.replicate(params)
            buckets = decoding_buckets(self._batcher, size)
        order = TrainingOrder(buckets, size, [settings.seed])
        # Evenly spaced through a shuffled epoch sorted by shape: random, yet true to the mix.
        epoch = sorted((order[i] for i in range(order.steps_per_epoch)), key=lambda b: b.shape)
        self.batches = [epoch[(2 * i + 1) * len(epoch) // (2 * batches)] for i in range(batches)]
        self.forcing = forcing_rate(settings.xent, len(epoch) // 2)

    def run(self, bucket: Bucket) -> np.ndarray:
        """Assembles a batch and takes one step. Returns each row's (steps, steps of all slots)."""
        settings = self._settings
        batch = self._batcher.batch(bucket, self._places(bucket))
        if self._kind not in STAGES:
            words = DECODER_STEPS[self._kind] - 1
            found = self._decoder(
                self._params, self._frozen, batch, limits_for(batch, words, words)
            )
            return np.stack([found.steps, found.active_steps], axis=1)[: len(bucket.rows)]
        targets = self._batcher.lengths[bucket.rows, 2]
        ends = np.minimum(np.resize(targets - 1, len(batch.weight)), settings.decode.max_words)
        rate = getattr(settings, self._kind).learning_rate
        controls = Controls(self._steps_taken, rate, self.forcing)
        self._steps_taken += 1
        parts = self._learner.feed(batch, limits_for(batch, ends, ends))
        self._state, metrics = self._learner(self._state, self._frozen, parts, controls)
        jax.device_get(metrics)
        return np.stack([targets, targets], axis=1)

    def account(self, bucket: Bucket, steps: np.ndarray) -> Work:
        lengths, samples = self._batcher.lengths[bucket.rows], self._settings.scst.samples
        rooms = self._batcher.rooms[bucket.rows]
        flops = sum(
            needed_flops(
                self._kind, self._flops(source, answer, room, length // 2), tokens, samples
            )
            for (source, answer, _), room, (length, tokens) in zip(
                lengths.tolist(), rooms.tolist(), steps.tolist(), strict=True
            )
        )
        padded = sum(bucket.shape) * len(self._places(bucket))
        return Work(len(lengths), int(steps[:, 0].sum()), int(lengths.sum()), padded, flops)

    def _places(self, bucket: Bucket) -> range:
        if self._kind in STAGES:
            return self._learner.places(bucket.shape.source)
        return devices.own_places(self._settings.rows_per_search)
