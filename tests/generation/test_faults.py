"""The signs by which a question is marked down, and what they do to the choice."""

import pytest

from qg_jax.generation import faults, grammar, questions
from qg_jax.generation.answers.faults import of_answer
from qg_jax.generation.polish import with_its_kind, with_its_question_word
from qg_jax.generation.questions import Candidate, Question
from tests.generation.test_answers import sentences, spelled

SALE = "Nora Quill sold forty barges to Dutch merchants in 1901."
DENIAL = "Dutch merchants never bought Nora Quill's barges."
TOWN = "In Oslo, barges are taxed by weight."
GIFT = "The prize was given to Nora Quill."
HEIR = "Nora Quill's grandfather founded the Dutch shipyard."
RUMOUR = "Nora Quill feared that Dutch merchants bought forty barges."


def parsed(sentence, answer):
    ((tokens, text),) = sentences(sentence)
    start = text.index(answer)
    inside = [i for i, token in enumerate(tokens) if start <= token.start < start + len(answer)]
    return tokens, (inside[0], inside[-1] + 1)


def found(sentence, answer, question=None):
    tokens, span = parsed(sentence, answer)
    if question is None:
        return {*of_answer(tokens, span)}
    return {*faults.of_wording(question), *faults.of_question(question, tokens, span)}


ANSWERS = [
    ("Nora Quill sold forty barges to:", "Nora Quill", "its sentence is a fragment"),
    ("where Nora Quill sold barges.", "Nora Quill", "its sentence starts in the middle"),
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
    ("Call (202) 555-0143 for barges.", "202", "the answer is a label"),
    ("Call (202) 555-0143 for barges.", "555-0143", "the answer is a label"),
    ("Nora Quill is able to sail.", "able", "the answer is a part of a phrase"),
    ("Nora Quill owns the oldest barge.", "barge", "the answer is a part of a phrase"),
    ("First, Nora Quill sold forty barges.", "First", "the answer is a label"),
    ("Nora Quill rejected the offer.", "the offer", "the answer is a bare definite"),
    ("Write {% raw %} round the barge's name.", "name", "its sentence has a formula"),
    ("Sell the barges to Dutch merchants.", "Dutch merchants", "its sentence is a command"),
    ("In this case, Nora Quill sells barges.", "Nora Quill", "its sentence continues another"),
    ("If wool is scarce, Nora Quill sails.", "wool", "the answer is in a condition"),
    ("The second barge carries wool.", "The second barge", "the answer points to the text"),
    ("Dutch barges are sturdy.", "sturdy", "the answer is a quality"),
    ("As the barge slows, T becomes large.", "T", "the answer is a symbol"),
    ("There are two things to say of barges.", "two", "the answer counts the author's points"),
    ("Listing 5-15 defines a method.", "Listing", "the answer is a label"),
    ("Barges are listed under /fleet/barges/ now.", "/fleet/barges/", "the answer is a label"),
    ("Dutch or Danish merchants buy wool.", "Danish merchants", "the answer is a part of a phrase"),
    ("Smith, Jones, and their friends sailed.", "Smith", "the answer is a part of a phrase"),
    ("Nora Quill denied that the barges sank.", "the barges", "the answer is in a condition"),
    ("We ask whether Dutch barges are safe.", "Dutch barges", "the answer is in a condition"),
    ("The views of those in power are heard.", "power", "the answer only qualifies a noun"),
    ("The Oslo office has small rooms.", "Oslo", "the answer is a part of a name"),
    ("The count of the barges is now 8.", "8", "the answer is a bare number"),
    ("Old boats with sails are slow.", "Old boats", "the answer is a part of a phrase"),
    ("Old power plants burn coal.", "power plants", "the answer is a part of a phrase"),
    ("Tolls were discussed in Canals.", "Tolls", "its sentence points to the page"),
    ("The rock falls for 2.00 s.", "The rock", "its sentence has a reading"),
    ("In that case, Nora Quill sells barges.", "Nora Quill", "its sentence continues another"),
    ("The planner calls sort_by_key twice.", "The planner", "its sentence has code"),
]
QUESTIONS = [
    (
        "Nora Quill fought in World War II.",
        "Nora Quill",
        "Who fought in World War?",
        "it cuts a name short",
    ),
    (
        "In Oslo, the mayor taxes every barge.",
        "Oslo",
        "What taxes every barge?",
        "it gives the answer another role",
    ),
    (
        "The mill closed in that year.",
        "The mill",
        "What closed in that year?",
        "it has a noun that points back",
    ),
    (
        "In open lobbying, groups call on their members.",
        "open lobbying",
        "Where do groups call on their members?",
        "it asks for another kind of thing",
    ),
    (SALE, "1901", "When did she sell forty barges to Dutch merchants?", "it has a pronoun"),
    (SALE, "1901", "When did Nora Quill sell barges to Nora Quill?", "it repeats a word"),
    (SALE, "Nora Quill", "Who sold forty?", "it is vague"),
    (SALE, "Nora Quill", "Who did what?", "it is very vague"),
    (SALE, "forty barges", "What did Nora Quill sell to what?", "it asks twice"),
    (SALE, "1901", "When did Nora Qu\ufffdll sell forty barges?", "it lacks a character"),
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
    (RUMOUR, "Nora Quill", "Who feared bought forty barges?", "it has two main verbs"),
    (TOWN, "Oslo", "What are barges taxed by weight?", "it lacks the answer's preposition"),
    (SALE, "1901", "What did Nora Quill sell forty barges?", "it has no gap for the answer"),
    (GIFT, "Nora Quill", "Who given the prize?", "its verb has the wrong form"),
    (
        "Nora Quill sold barges, and farmers grew wheat.",
        "Nora Quill",
        "Who sold barges and farmers grew wheat?",
        "it runs on into a second statement",
    ),
    (
        "Nora Quill does not sell wool, but buys salt.",
        "salt",
        "What does Nora Quill sell?",
        "it lacks a negation",
    ),
    (SALE, "1901", "Nora Quill sold forty barges to Dutch merchants?", "it asks nothing"),
    (SALE, "Nora Quill", "Who sold forty barges to us?", "it has a pronoun"),
    (HEIR, "Nora Quill", "Who founded the Dutch shipyard?", "it lacks the answer's noun"),
    (
        "Oslo is an exception to this rule.",
        "Oslo",
        "What is an exception to the rule?",
        "it has a noun that points back",
    ),
    (
        "The Constitution protects Dutch merchants.",
        "The Constitution",
        "Who protects Dutch merchants?",
        "it asks for another kind of thing",
    ),
    (TOWN, "Oslo", "When are barges taxed by weight?", "it asks for another kind of thing"),
    (
        "There are forty barges to sell in Oslo.",
        "forty",
        "How many barges to sell in Oslo?",
        "it has no main verb",
    ),
    (
        "Barges carry wool, salt, and timber.",
        "Barges",
        "What carries wool, salt?",
        "it cuts a list short",
    ),
    (
        "Nora Quill buys wool and sells barges.",
        "wool",
        "What does Nora Quill buy and sells barges?",
        "its verb has the wrong form",
    ),
    (
        "The loss of Fort Quill ended the war.",
        "Fort Quill",
        "What did the loss end the war?",
        "it lacks the answer's preposition",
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
        (
            "Dutch merchants such as Nora Quill buy Swedish timber.",
            "Swedish timber",
            "What do Dutch merchants such as Nora Quill buy?",
        ),
        (HEIR, "Nora Quill", "Whose grandfather founded the Dutch shipyard?"),
        (
            "A rate is the price of a currency in another currency's coins.",
            "A rate",
            "What is the price of a currency in another currency's coins?",
        ),
        (
            "Significant figures indicate the precision of a measuring tool.",
            "Significant figures",
            "What indicates the precision of a measuring tool?",
        ),
        (
            "Nora Quill shipped Dutch barges to the US.",
            "Nora Quill",
            "Who shipped Dutch barges to the US?",
        ),
    ],
)
def test_a_sound_question_has_none(sentence, answer, question):
    assert not found(sentence, answer) | found(sentence, answer, question)


@pytest.mark.parametrize(
    ("sentence", "answer", "question"),
    [
        (TOWN, "Oslo", "Where are barges taxed by weight?"),
        (TOWN, "Oslo", "What city are barges taxed in?"),
        (GIFT, "Nora Quill", "Who was the prize given to?"),
        ("The mill was built by Nora Quill.", "Nora Quill", "Who built the mill?"),
        (SALE, "1901", "What year did Nora Quill sell forty barges?"),
        (SALE, "Dutch merchants", "Who did Nora Quill sell forty barges to?"),
        (RUMOUR, "Dutch merchants", "Who did Nora Quill fear bought forty barges?"),
        (RUMOUR, "Nora Quill", "Who feared Dutch merchants bought forty barges?"),
        ("The mill opened in 1901.", "1901", "When was the mill opened?"),
        ("Flat boats are called barges.", "barges", "What are flat boats called?"),
    ],
)
def test_grammar_that_looks_like_a_fault_is_none(sentence, answer, question):
    tokens, span = parsed(sentence, answer)
    assert not [*grammar.faults(question, tokens, span)]


@pytest.mark.parametrize(("merit", "places"), [(-1, {0, 9}), (-9, {0, 1})])
def test_a_poor_question_gets_no_turn_for_its_place_or_its_key_term(merit, places):
    pool = [
        Candidate(Question(f"Q{at}?", 0.5, f"a{at}", 0, ""), 0, at, (0, 0), (at, at), own, at == 9)
        for at, own in [(0, 0), (1, 0), (9, merit)]
    ]
    assert {one.position for one in questions.spread(pool, 2, 10)} == places


@pytest.mark.parametrize(
    ("sentence", "answer", "asked", "wanted"),
    [
        ("A flat boat is one that has no keel.", "A flat boat", "is one that", "boat"),
        ("Flat boats are those that have no keel.", "Flat boats", "are those that", "boats"),
        (
            "A free port of call is one in which ships pay no toll.",
            "A free port of call",
            "is one in which",
            "port of call",
        ),
        ("A barge is one that has no keel.", "A barge", "is one that", None),
        ("A flat boat is one of the cheapest.", "A flat boat", "is one of", None),
    ],
)
def test_one_and_those_get_the_noun_that_they_stand_for(sentence, answer, asked, wanted):
    question = with_its_kind(f"What {asked} floats?", *parsed(sentence, answer), sentence)
    assert question == (
        f"What kind of {wanted} {asked} floats?" if wanted else f"What {asked} floats?"
    )


@pytest.mark.parametrize(
    ("sentence", "answer", "opener"),
    [
        ("Marxism opposes the tolls.", "Marxism", "What"),
        ("Barges.org opposes the tolls.", "Barges.org", "What"),
        ("Nora Quill opposes the tolls.", "Nora Quill", "Who"),
        ("The Emperor opposes the tolls.", "The Emperor", "Who"),
        ("The farmer opposes the tolls.", "The farmer", "Who"),
    ],
)
def test_a_thing_is_not_asked_for_with_who(sentence, answer, opener):
    question = with_its_question_word("Who opposes the tolls?", *parsed(sentence, answer))
    assert question == f"{opener} opposes the tolls?"


def test_a_generated_question_gets_that_noun(generator):
    text = "An irreversible process is one that depends on path."
    (asked,) = generator.generate(text, answer="An irreversible process")
    assert asked.question == "What kind of process is one that depends on path?"


def test_a_piece_of_a_name_in_code_is_never_a_candidate():
    assert not {"cmp", "std"} & spelled("The help text mentions std::cmp::PartialOrd today.")
    assert {x for x in spelled("The call returns a Weak<T>.") if "Weak" in x} == {"a Weak<T>"}
