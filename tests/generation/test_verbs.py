"""The mending of copied words, whose form may not fit the question."""

import pytest

from qg_jax.generation.polish import Polisher
from qg_jax.text import treebank
from tests.generation.test_answers import sentences


def polished(source, asked):
    ((tokens, _),) = sentences(source)
    return Polisher({}, {"the", "we", "red"})(treebank.tokenize(asked.lower()), tokens, source)


@pytest.mark.parametrize(
    ("source", "asked", "question"),
    [
        ("Ida sold the mill.", "when did ida sold the mill", "When did Ida sell the mill?"),
        ("Ida sells eel.", "what does ida sells", "What does Ida sell?"),
        ("Ida said Bo left.", "who did ida say left", "Who did Ida say left?"),
        ("The man who ran won.", "what did the man who ran do", "What did the man who ran do?"),
        (
            "A gas that does work is called hot.",
            "what is a gas that does work called",
            "What is a gas that does work called?",
        ),
        (
            "In May, Ida sailed north and lost the race.",
            "when did ida sailed north and lost the race",
            "When did Ida sail north and lose the race?",
        ),
        (
            "The incoming and reflected sounds form a wave.",
            "what do the incoming and reflected sounds form",
            "What do the incoming and reflected sounds form?",
        ),
        ("We didn't know it.", "what did we n't know", "What did we not know?"),
        ("We can't see it.", "what ca we see", "What can we see?"),
    ],
)
def test_a_verb_after_did_has_its_base_form(source, asked, question):
    assert polished(source, asked) == question


@pytest.mark.parametrize(
    ("source", "asked", "question"),
    [
        ("Red cells carry oxygen.", "what carry oxygen", "What carries oxygen?"),
        ("Pupils often watch films.", "who often watch films", "Who often watches films?"),
        ("Red cells carry oxygen.", "what does red cells carry", "What do red cells carry?"),
        ("Farmers have left Oslo.", "who have left oslo", "Who has left Oslo?"),
        ("Barges don't sink.", "what do n't sink", "What doesn't sink?"),
        ("The state built a canal.", "what was the state built", "What did the state build?"),
        ("The mill grinds rye.", "what is the mill grinds", "What does the mill grind?"),
        ("The pact was signed in May.", "when did the pact signed", "When was the pact signed?"),
        ("Farmers were paid in salt.", "who paid in salt", "Who was paid in salt?"),
        ("The locks are made of oak.", "what is the locks made of", "What are the locks made of?"),
        ("The lock is made of oak.", "what are the lock made of", "What is the lock made of?"),
    ],
)
def test_a_verb_takes_the_number_and_the_voice_that_it_needs(source, asked, question):
    assert polished(source, asked) == question


@pytest.mark.parametrize(
    ("source", "asked", "question"),
    [
        ("Ida sold the mill in May.", "when did ida buy the mill", "When did Ida sell the mill?"),
        ("A dam slows the flow.", "how does a dam raise the flow", "How does a dam slow the flow?"),
        (
            "The mayor of Oslo closed two schools.",
            "why did the mayor of oslo open two schools",
            "Why did the mayor of Oslo close two schools?",
        ),
    ],
)
def test_a_copied_subject_and_object_keep_their_own_verb(source, asked, question):
    assert polished(source, asked) == question


@pytest.mark.parametrize(
    ("source", "question"),
    [
        ("Ida sold the mill, Old Grey.", "What did Ida call the mill?"),
        ("Ida sold the mill to Bo.", "When did Bo buy the mill?"),
        ("Ida sold the mill to Bo.", "What did Ida give Bo?"),
        ("Ida sold the mill for tax reasons.", "Why did Ida want the mill sold?"),
        ("Ida gave up the mill in May.", "When did Ida lose the mill?"),
        ("Ida did not keep the mill after May.", "When did Ida lose the mill?"),
        ("Ida left the firm in May.", "When did Ida and the firm part?"),
        ("Red cells carry oxygen.", "What do red cells carry?"),
        ("Red cells carry oxygen.", "What cells carry oxygen?"),
        ("The guilds have left Oslo.", "What have the guilds left?"),
        ("Trained pilots have left Oslo.", "What have trained pilots left?"),
        (
            "Ida owned the firm that sailed and lost.",
            "Why did Ida own the firm that sailed and lost?",
        ),
        ("The mill opened in May.", "When was the mill opened?"),
        ("The lock and the gate are made of oak.", "What are the lock and the gate made of?"),
        ("The series is made of oak.", "What is the series made of?"),
        ("In short, mechanics is the study of motion.", "What is mechanics?"),
        ("A number of locks are made of oak.", "What are a number of locks made of?"),
        ("Oak is the first wood builders try.", "What is the first wood builders try?"),
        ("The mill was built by Ida.", "Who built the mill?"),
        ("The firm sold barges.", "What was the name of the barges the firm sold?"),
        ("Farmers were paid, and rents went up.", "Who were paid and rents went up?"),
        (
            'Documentation is often the first "UI" users touch.',
            'What is the first "UI" users touch?',
        ),
        ("The symbol Ca stands for calcium.", "What does the symbol Ca stand for?"),
        ("The letter A is called the mass number.", "What is the letter A called?"),
    ],
)
def test_what_needs_no_mending_is_left(source, question):
    assert polished(source, question) == question
