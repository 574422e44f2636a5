"""What is put right in the question of a model that writes ordinary text."""

import pytest

from qg_jax.generation.finishing import finished
from tests.generation.test_answers import sentences


def finish(source, asked):
    ((tokens, text),) = sentences(source)
    return finished(asked, tokens, text)


@pytest.mark.parametrize(
    ("source", "asked", "question"),
    [
        ("A pore is 5 μm wide.", "What is 5 m wide?", "What is 5 μm wide?"),
        ("The gap lasts for Δt.", "What doesn't last for t?", "What doesn't last for Δt?"),
        ("Heat raises ΔS.", "What raises S in the U.S.?", "What raises ΔS in the U.S.?"),
        ("An Rc<T> counts owners.", "What does RcT> count?", "What does Rc<T> count?"),
        ("Ice forms at −5 degrees.", "What forms at 5 degrees?", "What forms at −5 degrees?"),
        ('It means "all is equal."', 'What means "all is equal?"', 'What means "all is equal"?'),
        ("The guilds keep a seal.", "What does the guilds keep?", "What do the guilds keep?"),
        ("It is 3.5.", "What is 3.5.", "What is 3.5?"),
        ("Red cells carry oxygen.", "what carry oxygen", "What carries oxygen?"),
    ],
)
def test_a_question_is_mended(source, asked, question):
    assert finish(source, asked) == question


@pytest.mark.parametrize(
    ("source", "question"),
    [
        ("The energy E changes by ΔE.", "What changes E?"),
        ("The step is Δx or δx.", "What is x?"),
        ("A push gives Δa.", "What does a push give?"),
        ("Guilds use seals.", "What do guilds use?"),
        ('The flag says "U.S."', 'What says "U.S."?'),
    ],
)
def test_what_is_sound_or_unsure_is_left(source, question):
    assert finish(source, question) == question
