"""The signs by which a question is marked down, and what they do to the choice."""

import pytest

from qg_jax.generation import faults, questions
from qg_jax.generation.polish import Polisher
from qg_jax.generation.questions import Candidate, Question
from qg_jax.text import treebank
from tests.generation.test_answers import sentences, spelled

SALE = "Nora Quill sold forty barges to Dutch merchants in 1901."
DENIAL = "Dutch merchants never bought Nora Quill's barges."
RUMOUR = "Nora Quill feared that Dutch merchants bought forty barges."


def found(sentence, answer, question=None):
    ((tokens, text),) = sentences(sentence)
    start = text.index(answer)
    inside = [i for i, token in enumerate(tokens) if start <= token.start < start + len(answer)]
    span = inside[0], inside[-1] + 1
    if question is None:
        return {*faults.of_answer(tokens, span)}
    return {*faults.of_wording(question), *faults.of_question(question, tokens, span)}


ANSWERS = [
    ("Nora Quill sold forty barges to:", "Nora Quill", "its sentence is a fragment"),
    ("The figure shows forty barges.", "forty barges", "its sentence points to the page"),
    ("Ohm showed that V = IR holds.", "Ohm", "its sentence has a formula"),
    (RUMOUR, "forty barges", "the answer is in a subordinate clause"),
    ("The mayor of Oslo bought wool.", "Oslo", "the answer only qualifies a noun"),
    ("The mayor of Oslo bought wool.", "The mayor", "the answer is a part of a phrase"),
    ("Nora Quill bought wool and salt.", "wool", "the answer is a part of a phrase"),
    ("Farmers who own barges are rich.", "Farmers", "the answer is a part of a phrase"),
    ("Despite the frost, Nora Quill sailed.", "the frost", "the answer is in an aside"),
    ("Listing 5-15 defines a method.", "Listing 5-15", "the answer is a label"),
    ("Nora Quill answers calls at 202-555-0143.", "202-555-0143", "the answer is a label"),
    ("First, Nora Quill sold forty barges.", "First", "the answer is a label"),
    ("Nora Quill rejected the offer.", "the offer", "the answer is a bare definite"),
]
QUESTIONS = [
    (SALE, "1901", "When did she sell forty barges to Dutch merchants?", "it has a pronoun"),
    (SALE, "1901", "When did Nora Quill sell barges to Nora Quill?", "it repeats a word"),
    (SALE, "Nora Quill", "Who sold forty?", "it is vague"),
    (SALE, "Nora Quill", "Who did what?", "it is very vague"),
    (SALE, "forty barges", "What did Nora Quill sell to what?", "it asks twice"),
    (
        "Nora Quill rejected the offer.",
        "Nora Quill",
        "Who rejected the offer?",
        "it has a bare definite",
    ),
    (
        SALE,
        "Dutch merchants",
        "Nora Quill sold barges to what merchants?",
        "it has a noun of the answer",
    ),
    (SALE, "1901", "When was Nora Quill born?", "it lacks the answer's verb"),
    (DENIAL, "Dutch merchants", "Who bought Nora Quill's barges?", "it lacks a negation"),
    (SALE, "1901", "When did Nora Quill sell?", "it lacks a subject or an object"),
    (
        RUMOUR,
        "Nora Quill",
        "Who feared forty barges?",
        "it joins words that do not belong together",
    ),
    (
        "Like canals, rivers can freeze.",
        "canals",
        "What is rivers can freeze?",
        "it has two main verbs",
    ),
]


@pytest.mark.parametrize("case", [*ANSWERS, *QUESTIONS], ids=lambda case: case[-1])
def test_a_fault_is_seen(case):
    assert case[-1] in found(*case[:-1])


def test_each_fault_has_a_case():
    assert {case[-1] for case in [*ANSWERS, *QUESTIONS]} == faults.COSTS.keys()


@pytest.mark.parametrize(
    ("sentence", "answer", "question"),
    [
        (SALE, "1901", "When did Nora Quill sell forty barges to Dutch merchants?"),
        (SALE, "Nora Quill", "Who sold forty barges to Dutch merchants in 1901?"),
        (DENIAL, "Dutch merchants", "Who never bought Nora Quill's barges?"),
    ],
)
def test_a_sound_question_has_none(sentence, answer, question):
    assert not found(sentence, answer) | found(sentence, answer, question)


@pytest.mark.parametrize(("merit", "places"), [(-1, {0, 9}), (-9, {0, 1})])
def test_a_poor_question_gets_no_turn_for_its_place_or_its_key_term(merit, places):
    pool = [
        Candidate(Question(f"Q{at}?", 0.5, f"a{at}", 0, ""), 0, at, (0, 0), (at, at), own, at == 9)
        for at, own in [(0, 0), (1, 0), (9, merit)]
    ]
    assert {one.position for one in questions.spread(pool, 2, 10)} == places


def test_a_piece_of_a_name_in_code_is_never_a_candidate():
    assert not {"cmp", "std"} & spelled("The help text mentions std::cmp::PartialOrd today.")


@pytest.mark.parametrize(
    ("source", "asked", "question"),
    [
        ("Red cells carry oxygen.", "what carry oxygen", "What carries oxygen?"),
        ("Pupils often watch films.", "who often watch films", "Who often watches films?"),
        ("Red cells carry oxygen.", "what do red cells carry", "What do red cells carry?"),
        ("Red cells carry oxygen.", "what cells carry oxygen", "What cells carry oxygen?"),
    ],
)
def test_who_and_what_take_a_singular_verb(source, asked, question):
    ((tokens, _),) = sentences(source)
    assert Polisher({}, {"red"})(treebank.tokenize(asked), tokens, source) == question
