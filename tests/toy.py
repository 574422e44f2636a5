"""A tiny model and random examples, made without a parser."""

import dataclasses
import functools
import zlib
from contextlib import closing

import jax
import numpy as np

from qg_jax.data.buckets import Bucket, Shape
from qg_jax.data.store import Store
from qg_jax.data.vectors import WordVectors
from qg_jax.decoding.settings import DecodeSettings
from qg_jax.models.architecture import Architecture
from qg_jax.models.contextual.loading import own_lexicon
from qg_jax.models.graph2seq.codec import Graph2SeqCodec
from qg_jax.models.graph2seq.settings import Graph2SeqSettings
from qg_jax.models.transformer.settings import TransformerSettings
from qg_jax.objectives.settings import ScstSettings
from qg_jax.runtime import devices
from qg_jax.settings import Settings
from qg_jax.text import placeholders
from qg_jax.text.example import Example, Token
from qg_jax.text.vocab import END, FIRST_WORD, Vocabulary
from qg_jax.training.step import TrainStep

VOCABULARY = Vocabulary(tuple(f"w{i}" for i in range(20)), ("A", "B", "C"), ("O", "X"))
EMBED = 8
SHAPE = Shape(source=10, answer=3, target=7)
SETTINGS = Settings(
    batch_size=6,
    dtype="float32",
    scst=ScstSettings(reward="host"),
    model=Graph2SeqSettings(hidden_size=12, hops=2),
    decode=DecodeSettings(beam_size=3, min_words=1, max_words=6),
)
FAST = Graph2SeqSettings(
    hidden_size=12,
    hops=2,
    alignment="hidden",
    answer_distance=3,
    residual=True,
    decoder="dot",
    decoder_size=10,
    output_words=14,
)
TRANSFORMER = TransformerSettings(
    hidden_size=12,
    feed_forward_size=10,
    features=False,
    output_words=14,
    placeholders=True,
)


def vocabulary_of(settings):
    held = placeholders.spellings(VOCABULARY.ner_tags) if settings.placeholders else []
    outputs = settings.output_words and len(held) + settings.output_words
    words = (*held, *VOCABULARY.words)
    return dataclasses.replace(VOCABULARY, words=words, outputs=outputs, placeholders=len(held))


def examples(count=6, seed=0):
    """Sources have repeated and unknown words, and up to three sentences."""
    random = np.random.default_rng(seed)
    spellings = [*VOCABULARY.words, *(f"rare{i}" for i in range(8))]
    made = []
    for n in range(count):
        length = int(random.integers(3, SHAPE.source + 1))
        openings = sorted({0, *random.integers(length, size=random.integers(3)).tolist()})
        tokens = []
        for start, end in zip(openings, [*openings[1:], length], strict=True):
            order = (start + random.permutation(end - start)).tolist()
            heads = {w: order[random.integers(i)] if i else w for i, w in enumerate(order)}
            for i in range(start, end):
                word, pos, ner = (str(random.choice(x)) for x in (spellings, [*"ABC"], [*"OX"]))
                tokens.append(
                    Token(word, i, i + 1, random.random() < 0.3, pos, ner, heads[i] - i, i == start)
                )
        tokens[-1] = tokens[-1]._replace(word=tokens[0].word)
        tokens[1] = tokens[1]._replace(word=f"name{n}")
        first = int(random.integers(length))
        answer = first, min(length, first + int(random.integers(1, SHAPE.answer + 1)))
        question = [
            *random.choice(spellings, random.integers(1, 5)).tolist(),
            f"name{n}",
            tokens[0].word,
        ]
        made.append(Example(n, f"c{n}", tuple(tokens), answer, tuple(question)))
    return made


def batcher_of(store, vocabulary=VOCABULARY, max_target=41):
    """The paper's model's codec, which gives a batch all its parts."""
    return Graph2SeqCodec(SETTINGS.model, store, vocabulary, max_target, None)


def batch_of(rows, shape=SHAPE, size=None, architecture=None):
    store = Store.build(rows, {})
    batcher = architecture.batcher(store, 41) if architecture else batcher_of(store)
    return batcher.batch(Bucket(shape, np.arange(len(rows))), range(size or len(rows)))


def vectors(size=VOCABULARY.size, embed=EMBED):
    table = np.random.default_rng(1).normal(size=(size, embed)).astype(np.float32)
    return WordVectors(table, np.arange(size) >= FIRST_WORD)


@functools.cache
def weights(settings=SETTINGS.model):
    """(architecture, params, frozen). Large random weights and biases, so that every term shows."""
    vocabulary, *_ = own_lexicon(settings, None) or [vocabulary_of(settings)]
    architecture = Architecture(settings, vocabulary, EMBED)
    random = np.random.default_rng(2)
    params = {
        name: random.normal(scale=0.4, size=shape.shape).astype(np.float32)
        for name, shape in architecture.param_shapes.items()
    }
    if settings.output_words:
        params["words.output_bias"][END] += 3  # Or few of its questions would ever end.
    return architecture, params, architecture.frozen(vectors(architecture.vocabulary.size).table)


def by_name(architecture):
    """Variants share the values of the parameters that they share."""
    return {
        name: np.random.default_rng(zlib.crc32(name.encode())).normal(0, 0.4, x.shape).astype("f4")
        for name, x in architecture.param_shapes.items()
    }


def model(settings=SETTINGS.model):
    architecture, *arrays = weights(settings)
    return architecture.bind(*jax.device_put(arrays))


def trained(stage, settings, architecture, params, batch, schedule, words=None):
    """The state after those steps on one batch, on the host, and each step's metrics."""
    words = words or vectors(architecture.vocabulary.size)
    with closing(TrainStep(stage, settings, architecture, words)) as step:
        state, history = step.hold(step.fresh_state(params)), []
        frozen = devices.replicate(architecture.frozen(words.table))
        for one in schedule:
            state, metrics = step(state, frozen, step.feed(batch, [one]))
            history += metrics.read(range(1))
        return step.named(state), history


def changed(settings=SETTINGS, **groups):
    replaced = {
        name: dataclasses.replace(getattr(settings, name), **values)
        for name, values in groups.items()
    }
    return dataclasses.replace(settings, **replaced)
