"""Searches a prepared store for the best question of every row."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from tqdm import tqdm

from qg_jax.auto import resolved
from qg_jax.data.batching import Batcher
from qg_jax.data.buckets import Bucket
from qg_jax.data.order import in_batches
from qg_jax.data.store import Store
from qg_jax.decoding.search import Hypotheses
from qg_jax.evaluation.predictions import Prediction
from qg_jax.evaluation.predictor import Predictor
from qg_jax.interfaces import Batch, Weights
from qg_jax.numerics import round_up
from qg_jax.runtime import compiler, devices, tuning
from qg_jax.runtime.journal import Journal
from qg_jax.settings import Settings
from qg_jax.stored.model_folder import SavedModel

# Padding costs search little, since most of its work is in the output layer.
_DECODING_BUCKETS = 4
_USUAL_WORDS, _USUAL_PIECES = 20, 36
_ROW_STEP = 8
# With more positions, a large model's search takes gigabytes, so a CPU first ends the last one.
_MANY_POSITIONS = 4000
# Searches a batch. A number lowers decode.max_words to it.
Decode = Callable[[Batch, int | None], Hypotheses]


class BeamSearch:
    """A config's beam search. It compiles once, for any weights of the model's architecture."""

    def __init__(
        self, model: SavedModel, settings: Settings, before_batch: Callable[[], None] = lambda: None
    ) -> None:
        self._settings, self._before_batch = settings, before_batch
        self._architecture = model.architecture
        architecture = model.architecture.in_precision(resolved(settings).dtype).merged()
        self._predictor = Predictor(architecture, settings.decode, settings.decode.beam_size)
        self._frozen = devices.replicate(architecture.frozen(model.vectors.table))

    def __call__(
        self,
        params: Weights,
        store: Store,
        part: str,
        journal: Journal | None = None,
        power: float | None = None,
    ) -> list[Prediction]:
        """`power` takes the place of `decode.length_power`."""
        params = self._architecture.merged_params(params)
        predictor, weights = self._predictor, (devices.replicate(params), self._frozen)
        is_large = self._architecture.settings.lexicon.is_pretrained
        last: Hypotheses | None = None

        def decode(batch: Batch, most: int | None) -> Hypotheses:
            nonlocal last
            self._before_batch()
            if is_large and batch.source.size > _MANY_POSITIONS:
                devices.make_room(last, usual_steps=1)
            limits = predictor.limits(batch, most)
            last = devices.start_beside(predictor, *weights, batch, limits, power)
            return last

        batcher, size = self._architecture.batcher(store), search_size(self._settings, len(store))
        tasks = compilations(predictor, *weights, batcher, size)
        compiler.ahead(tasks, "search", self._before_batch)
        return predict(decode, batcher, size, f"Beam search on {part}", journal)


def beam_predictions(
    model: SavedModel,
    settings: Settings,
    stores: Mapping[str, Store],
    before_batch: Callable[[], None] = lambda: None,
) -> dict[str, list[Prediction]]:
    search = BeamSearch(model, settings, before_batch)
    return {part: search(model.params, store, part) for part, store in stores.items()}


def search_size(settings: Settings, examples: int) -> int:
    """The rows that all devices together search at once, of so many examples."""
    if (each := tuning.current().search_rows) is None:
        return settings.rows_per_search
    # Who has to split a training batch has no memory to spare.
    most = max(each * devices.count() // settings.accumulation_steps, settings.rows_per_search)
    return min(most, round_up(examples, _ROW_STEP))


def compilations(
    predictor: Predictor, params: Weights, frozen: Weights, batcher: Batcher, batch_size: int
) -> list[Callable[[], None]]:
    """One for each shape that `predict` takes."""
    places, stands_for = devices.own_places(batch_size), batcher.representatives()
    return [
        functools.partial(predictor.compile, params, frozen, batcher.batch(bucket, places))
        for bucket in decoding_buckets(batcher, batch_size)
        if (stands_for[bucket.rows] == bucket.rows).any()
    ]


def decoding_buckets(batcher: Batcher, batch_size: int) -> list[Bucket]:
    return batcher.buckets(_DECODING_BUCKETS, batch_size)


def predict(
    decode: Decode, batcher: Batcher, batch_size: int, label: str, journal: Journal | None = None
) -> list[Prediction]:
    """The best question for every row, in the store's order.

    A batch takes as many steps as its longest row. So the first pass gives up on the few long
    ones, and a second takes them together. The questions are the same.
    """
    store, stands_for = batcher.examples, batcher.representatives()
    kept = _kept_batches(journal) if journal else []
    questions = {row: question for batch in kept for row, question in batch}
    is_open, numbers = stands_for == np.arange(len(store)), itertools.count(len(kept))
    is_open[list(questions)] = False
    shapes, given_up = decoding_buckets(batcher, batch_size), 0
    usual = _USUAL_PIECES if batcher.vocabulary.subwords else _USUAL_WORDS

    def started(
        buckets: list[Bucket], is_last_pass: bool
    ) -> Iterator[tuple[Hypotheses, int | None]]:
        for bucket in buckets:
            is_usual = not is_last_pass and given_up <= batch_size + len(questions) // 4
            most = usual if is_usual else None
            yield decode(batcher.batch(bucket, devices.own_places(batch_size)), most), most

    with tqdm(total=int(is_open.sum()), desc=label, unit=" examples", leave=False) as bar:
        for is_last_pass in (False, True):
            buckets = in_batches([Bucket(x, rows[is_open[rows]]) for x, rows in shapes], batch_size)
            # Each result is read once the next search is under way, so that the devices never wait.
            pairs = itertools.pairwise(itertools.chain(started(buckets, is_last_pass), [None]))
            for bucket, (result, _) in zip(buckets, pairs, strict=True):
                assert result is not None
                tokens, steps = np.asarray(result[0].tokens), np.asarray(result[0].steps)
                for n, row in enumerate(bucket.rows.tolist()):
                    if result[1] is not None and steps[n] > result[1]:
                        given_up += 1
                    else:
                        questions[row] = " ".join(batcher.spell(row, tokens[n, 0].tolist()))
                        is_open[row] = False
                        bar.update()
                if journal:
                    done = [row for row in bucket.rows.tolist() if not is_open[row]]
                    journal.put(next(numbers), [(row, questions[row]) for row in done])
    return [
        Prediction(name, context, questions[stands_for[row]], " ".join(store.question(row)))
        for row, (name, context) in enumerate(store.ids_and_contexts)
    ]


def _kept_batches(journal: Journal) -> list[list[tuple[int, str]]]:
    results = map(journal.get, itertools.count())
    return list(itertools.takewhile(lambda batch: batch is not None, results))
