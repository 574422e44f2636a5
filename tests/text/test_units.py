"""The words of users' prose."""

import random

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


@pytest.mark.parametrize(
    "name", ["Rc<T>", "Result<Vec<u8>, E>", "std::io::Read", "Vec::new<T>", "Yahoo!", "assert_eq!"]
)
def test_a_name_keeps_its_marks(name):
    assert words(f"Both {name}, and {name} are") == ["Both", name, ",", "and", name, "are"]


def test_a_comparison_or_an_exclamation_is_no_name():
    assert " ".join(words("Stop! If a<b and c>d, go!")) == "Stop ! If a < b and c > d , go !"


@pytest.mark.parametrize(
    ("text", "opener"),
    [
        ("It ended World War I. The king fled.", "The"),
        ("The force is 450 N. Find the work.", "Find"),
        ("It falls for 2.5 s. Air slows it.", "Air"),
        ("In 1905 A. Berg came.", None),
        ("On May 15 J. Berg came.", None),
        ("See Berg v. The Crown.", None),
    ],
)
def test_a_letter_ends_its_sentence_where_it_is_no_initial(text, opener):
    starts = units.sentence_starts(text, units.token_spans(text))
    later = [word for word, opens in zip(words(text), starts, strict=True) if opens][1:]
    assert later == ([opener] if opener else [])


def test_the_words_are_the_text_without_its_spaces():
    draw = random.Random(0)
    pieces = ["a", "Vec", "<", ">", "::", ", ", " ", "!", "min.", " 3", "I.", " The ", "$x$"]
    for _ in range(500):
        text = "".join(draw.choices(pieces, k=12))
        assert "".join(words(text)).replace(" ", "") == text.replace(" ", "")
