"""What is chosen to be asked about."""

import dataclasses

import numpy as np
import pytest
from scipy import special

from qg_jax.generation.answers import fit, phrases
from qg_jax.generation.answers.candidates import candidates
from qg_jax.generation.answers.glosses import definition
from qg_jax.generation.answers.key_terms import KEY, KeyTerms
from qg_jax.generation.answers.referents import Worded, standing_alone
from qg_jax.readers.documents.document import Document
from qg_jax.runtime import assets
from qg_jax.text import annotate
from tests.generation.test_generate import rows_of

SOIL = (
    "A good example is the garden behind the school. The farmer walked across the field in the "
    "morning. The dark layer of rotted leaves is called humus. Many people have seen the worms. "
    "Leaching is a process that washes salts out of the soil. Rain speeds up leaching. "
    "The gardener keeps the mulch in a shed."
)


def sentences(text):
    (tokens,) = annotate.parse_prose([text], assets.fetch_pipeline("en_core_web_sm"))
    return [Worded(tokens[first:end], text) for first, end in phrases.sentences(tokens)]


def spelled(text):
    ((tokens, _),) = sentences(text)
    spans = (phrase.span for phrase in candidates(tokens, text))
    return {text[tokens[first].start : tokens[end - 1].end] for first, end in spans}


def test_whole_phrases_and_lists_are_candidates():
    found = spelled("The mayor of Oslo bought wool, tin and salt from the traders.")
    assert {"The mayor of Oslo", "wool, tin and salt", "the traders"} <= found


@pytest.mark.parametrize("mark", ["'", "’"])
def test_a_piece_of_a_word_is_never_a_candidate(mark):
    text = f"We can{mark}t see the moon, and O{mark}Neill won{mark}t try."
    assert spelled(text) <= {"the moon", "moon", f"O{mark}Neill"}


def test_defined_and_bold_terms_come_first(generator, generate, tmp_path):
    assert {x.answer for x in generator.generate(SOIL, num_questions=2)} == {"humus", "Leaching"}
    (path := tmp_path / "soil.md").write_text(SOIL.replace("mulch", "**mulch**"))
    rows = rows_of(generate("--input", path, "--num_questions=3")[1])
    assert {row["answer"].removeprefix("the ") for row in rows} == {"humus", "Leaching", "mulch"}


@pytest.mark.parametrize(
    ("text", "alone"),
    [
        ("Nora Quill drew the plans. She died in 1901.", "Nora Quill died in 1901."),
        ("The canal froze. A trust bought it in 1975.", "A trust bought the canal in 1975."),
        ("The barges were slow. Their crews slept on deck.", "The barges' crews slept on deck."),
        ("The canal froze. It is hard to say why.", "It is hard to say why."),
        ("The canal froze. When bees swarm, they hum.", "When bees swarm, they hum."),
        ("The canal froze. They went home in 1901.", None),
        ("The firm built a mill. It was sold in 1901.", None),
        ("The canal froze. This stopped the trade in 1901.", None),
    ],
)
def test_a_pronoun_gets_its_referent_or_is_flagged(text, alone):
    before, sentence = sentences(text)
    reading = standing_alone(sentence, before)
    tokens, read = reading.worded
    assert (None if reading.leans else read[tokens[0].start :]) == alone
    assert [read[t.start : t.end].lower() for t in tokens] == [t.word for t in tokens]
    assert [t.head for t in tokens].count(0) == 1
    last = reading.place_of((len(sentence.tokens) - 2, len(sentence.tokens)))
    assert [t.word for t in tokens[slice(*last)]] == [t.word for t in sentence.tokens[-2:]]


@pytest.mark.parametrize(
    ("text", "restated"),
    [
        (
            "Sellers may offer a warranty, a promise to repair the goods.",
            "A warranty is a promise to repair the goods.",
        ),
        (
            "We lay mulch, which is a layer of dead leaves (Berg, 1972).",
            "Mulch is a layer of dead leaves.",
        ),
        (
            "It levies a tariff—that is, a tax on foreign goods—on steel.",
            "A tariff is a tax on foreign goods.",
        ),
        (
            "The compost, a mixture of dead leaves, holds water.",
            "The compost is a mixture of dead leaves.",
        ),
        (
            "Farmers are afraid of weevils: small beetles that eat the grain.",
            "Weevils are small beetles that eat the grain.",
        ),
        ("Ida bought a kiln, a cart with two wheels and a horse.", None),
        ("In the orchard, the owner of the mill keeps bees.", None),
        ("Banks want a cosigner on a loan; that is, a person who will pay it.", None),
        ("Ida raised the rent, which means that the tenants left the town.", None),
        ("Ida keeps two beasts: the goat from the next farm and a pig.", None),
    ],
)
def test_a_definition_in_passing_is_restated_and_nothing_else_is(text, restated):
    (sentence,) = sentences(text)
    found = [x for phrase in candidates(*sentence) if (x := definition(sentence, phrase))]
    assert [x.worded.text for x in found] == [restated] * bool(restated)
    for (tokens, read), term in found:
        assert [read[t.start : t.end].lower() for t in tokens] == [t.word for t in tokens]
        (verb,) = (i for i, token in enumerate(tokens) if not token.head)
        assert verb == term.span[1] == term.head + tokens[term.head].head
        assert all(0 <= i + token.head < len(tokens) for i, token in enumerate(tokens))


def test_a_restated_definition_is_given_back_in_the_users_own_words(generator):
    text = "It is true. Sellers may offer a warranty, a promise to repair the goods."
    (found,) = generator.generate(text, num_questions=1)
    assert found.answer == "a warranty" and text.startswith(found.answer, found.answer_start)
    assert found.sentence == text[12:] and "promise to repair" in found.question


def test_a_bold_lead_in_is_no_key_term():
    text = "Teamwork: the crew shares the teamwork between two shifts."
    ((tokens, _),) = sentences(text)
    terms = KeyTerms(dataclasses.replace(Document.plain(text), terms=frozenset(["Teamwork"])))
    weights = {x.span: terms.weight(tokens, x, text) for x in candidates(tokens, text)}
    assert weights[0, 1] < KEY <= weights[5, 7]


def test_a_sentence_that_leans_is_passed_over_and_counted(generator, caplog):
    text = "Nora Quill drew the plans. She died in 1901. This ended the work in 1902."
    _, second = generator.generate(text)
    assert second.sentence == "She died in 1901." and "Nora Quill" in second.question
    assert text.startswith(second.answer, second.answer_start)
    assert "1 of its sentences lean" in caplog.text


def test_the_fit_finds_the_weights_that_made_its_data():
    random, true = np.random.default_rng(0), {"bias": -1.0, "a": 2.0, "b": -1.5}
    rows = [[name for name in "ab" if random.random() < 0.5] for _ in range(20_000)]
    odds = np.array([true["bias"] + sum(true[name] for name in row) for row in rows])
    labels = random.random(len(rows)) < special.expit(odds)
    assert fit.fit(rows, labels) == pytest.approx(true, abs=0.1)
