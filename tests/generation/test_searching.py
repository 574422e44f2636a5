"""How examples are put into batches as they come."""

import random
from collections import Counter

import pytest

from qg_jax.generation.searching import Sizes, Task, batches
from qg_jax.text.example import Example


def task(place, words, width=5):
    return Task(place, Example(place, "", words * (None,), (0, 1), ()), width)


@pytest.mark.parametrize("seed", range(20))
def test_each_task_is_in_one_batch_and_no_batch_is_spare(seed):
    draw = random.Random(seed)
    tasks = [
        task(n, draw.randint(1, 100), draw.choice([5, 5, 20, 100]))
        for n in range(draw.choice([0, 3, 40, 300]))
    ]
    step = draw.randint(1, 50)
    made = list(batches(tasks[start : start + step] for start in range(0, len(tasks), step)))
    assert sorted(one for own, _ in made for one in own) == tasks
    assert all(len({one.width for one in own}) == 1 and len(own) <= size for own, size in made)
    short = Counter(own[0].width for own, size in made if len(own) < size)
    assert set(short.values()) <= {1}


def test_a_full_batch_does_not_wait_for_later_groups():
    groups = ([task(16 * n + i, 10 + 40 * (i % 2)) for i in range(16)] for n in range(100))
    own, size = next(batches(groups))
    assert [one.place for one in own] == list(range(0, 2 * size, 2))
    assert next(groups)[0].place == 2 * size


def test_only_a_few_tasks_in_all_are_searched_one_by_one():
    def sizes(count):
        return [size for _, size in batches([[task(n, 9) for n in range(count)]])]

    assert sizes(3) == [1, 1, 1] and sizes(35) == [32, 32]


def test_a_large_model_can_have_smaller_batches():
    made = batches([[task(n, 9) for n in range(35)]], Sizes(slots=80))
    assert [(len(own), size) for own, size in made] == [(16, 16), (16, 16), (3, 16)]
