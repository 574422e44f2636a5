"""The words of users' prose."""

import pytest

from qg_jax.text import units


def words(text):
    return [text[start:end] for start, end in units.token_spans(text)]


@pytest.mark.parametrize(
    "last", ["+4ºC", "4℃", "5kΩ", "30°", "12V", "1.5V", "300K", "½", "H2O", "CO₂", "pH", "50¢"]
)
def test_a_unit_or_a_symbol_does_not_take_the_full_stop(last):
    assert words(f"It gives {last}. Then {last}.") == ["It", "gives", last, ".", "Then", last, "."]


def test_a_scale_of_degrees_is_no_initial():
    assert words("K. Berg saw 5 °K.") == ["K.", "Berg", "saw", "5", "°", "K", "."]


@pytest.mark.parametrize("word", ["J.", "U.S.", "Ph.D.", "Inc.", "etc.", "p.m.", "approx.", "..."])
def test_an_abbreviation_keeps_its_stop(word):
    assert words(f"See {word} there") == ["See", word, "there"]
