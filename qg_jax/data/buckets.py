"""Chooses the few padded shapes that hold a data set most cheaply. Each costs a compilation."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

_ANSWER_COST = 0.15  # Of one more position, relative to one more of the source.
_STEPS = np.array([2, 2, 2])
_MIN_BATCHES_PER_BUCKET = 20


class Shape(NamedTuple):
    source: int
    answer: int
    target: int


class Bucket(NamedTuple):
    shape: Shape
    rows: Int[np.ndarray, "rows"]


def make_buckets(
    lengths: Int[np.ndarray, "rows 3"], most: int, batch_size: int, target_cost: float = 0.4
) -> list[Bucket]:
    """Puts every row in the cheapest shape that holds it. Small data gets fewer shapes."""
    most = max(1, min(most, len(lengths) // (batch_size * _MIN_BATCHES_PER_BUCKET)))
    cells, cell_of_row, counts = np.unique(
        -(-lengths // _STEPS) * _STEPS, axis=0, return_inverse=True, return_counts=True
    )
    prices = np.array([1.0, _ANSWER_COST, target_cost])
    shapes = _cheapest_shapes(cells, counts, most, prices)
    choice = _costs(cells, shapes, prices).argmin(axis=0)[cell_of_row.ravel()]
    return [
        Bucket(Shape(*map(int, shapes[i])), np.flatnonzero(choice == i)) for i in np.unique(choice)
    ]


def _costs(cells: np.ndarray, shapes: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """(shapes, cells): the cost of a row of each cell in each shape, infinite if it is too big."""
    fits = (cells[None] <= shapes[:, None]).all(axis=2)
    return np.where(fits, (shapes @ prices)[:, None], np.inf)


def _cheapest_shapes(
    cells: np.ndarray, counts: np.ndarray, most: int, prices: np.ndarray
) -> np.ndarray:
    """Starts from the shape that holds all, adds the best one at a time, then revisits each."""
    axes = [np.unique(column) for column in cells.T]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    where = tuple(np.searchsorted(axis, column) for axis, column in zip(axes, cells.T, strict=True))
    price = grid @ prices

    def best_addition(shapes: list[np.ndarray]) -> np.ndarray:
        paid = _costs(cells, np.array(shapes), prices).min(axis=0)
        saving = np.zeros(price.shape)
        for level in np.unique(paid):
            held = np.zeros(price.shape)
            held[where] = counts * (paid == level)
            saving += held.cumsum(0).cumsum(1).cumsum(2) * np.maximum(level - price, 0)
        return grid.reshape(-1, 3)[saving.argmax()]

    shapes = [cells.max(axis=0)]
    while len(shapes) < most:
        shapes.append(best_addition(shapes))
    for i in 4 * list(range(1, most)):
        shapes[i] = best_addition(shapes[:i] + shapes[i + 1 :])
    return np.unique(shapes, axis=0)
