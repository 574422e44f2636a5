"""From text to answers, and from tokens to the questions that a person sees."""

import random

import numpy as np
import pytest

from qg_jax.data.capitals import learn_casing
from qg_jax.data.store import Store
from qg_jax.decoding.repeats import would_loop
from qg_jax.generation import questions
from qg_jax.generation.answers import phrases
from qg_jax.generation.polish import Polisher
from qg_jax.generation.questions import Candidate, Question
from qg_jax.generation.requests import text_request
from qg_jax.readers.documents.document import Document
from qg_jax.readers.documents.markdown import read_markdown
from qg_jax.readers.row import Passage
from qg_jax.runtime import assets
from qg_jax.text import annotate, treebank
from qg_jax.text.example import Example


def parsed(text):
    return annotate.parse([Passage(text)], assets.fetch_pipeline("en_core_web_sm"))[0]


@pytest.mark.parametrize(
    ("source", "question"),
    [
        ("The iPod left NASA in 1914–18.", "Why did the iPod leave NASA in 1914–18?"),
        (
            "Rivers flood McCoy's farm (a big one).",
            "Which rivers don't flood McCoy's farm (a big one)?",
        ),
        ("It cost $5, or 20% more.", 'What "cost" $5, and 20% of the farmers\' pay?'),
        ("She moved.", "Did I move to the United States, or to other states in Europe?"),
        ("He read The Times of London.", "Who read the paper of London?"),
    ],
)
def test_polishing_undoes_tokenising(source, question):
    casing = {"united states": "United States", "europe": "Europe"}
    polish = Polisher(casing, {"the", "rivers", "it"})
    assert polish(treebank.tokenize(question), parsed(source), source) == question


def test_stray_marks_go():
    words = [",", "who", "``", "built", "-lrb-", "-rrb-", "it", "-rsb-", "?", ",", ",", "then", "."]
    assert Polisher({}, ())(words, [], "") == "Who built it, then?"


def test_capitals_are_learned_from_the_middle_of_sentences():
    texts = [*3 * ["Many love the United States and the BBC."], "Some states are united."]
    asked = tuple(treebank.tokenize("many united states and bbc"))
    rows = [Example(0, text, tuple(parsed(text)), (0, 1), asked) for text in texts]
    assert learn_casing(Store.build(rows, {})) == {"bbc": "BBC", "united states": "United States"}


def test_entities_come_before_numbers_and_noun_phrases():
    text = "Marie Curie's old notebooks were sold in Paris in 1995 [12]."
    tokens = parsed(text)
    found = [text[tokens[a].start : tokens[b - 1].end] for a, b in phrases.propose(tokens)]
    assert found[:3] == ["Marie Curie", "Paris", "1995"] and "12" not in found


def test_the_loop_veto_equals_its_definition():
    tokens = np.random.default_rng(0).integers(4, 7, (40, 2, 9))
    words, source = np.broadcast_to(np.arange(4, 8), (40, 2, 4)), np.tile([4, 4, 5, 6], (40, 1))
    for t in (0, 1, 3, 8):
        found = np.asarray(would_loop(source, tokens * (np.arange(9) < t), t, words))
        for place in np.ndindex(words.shape):
            q = [*tokens[place[:2]][:t], words[place]]
            repeats = any(q[i : i + 3] == q[-3:] for i in range(len(q) - 3))
            echoes = q[-2:] == q[-4:-2] or q[-3:] == [4, 4, 4] or q[-2:] in ([5, 5], [6, 6])
            assert found[place] == (repeats or echoes), q


def test_the_choice_is_exact_and_puts_giveaways_last():
    generator = random.Random(0)
    for _ in range(100):
        pool = []
        for _ in range(generator.randint(1, 30)):
            position, score = generator.randrange(8), generator.choice([0, generator.random()])
            asked = Question(f"Q{generator.randrange(25)}?", score, "a", 0, "")
            pool.append(Candidate(asked, 0, position, (0, 0), (position, generator.randrange(2))))
        ranked, count = questions.distinct(pool, 2), generator.randint(1, 12)
        chosen = questions.spread(ranked, count, 8)
        scores = [one.question.score for one in chosen]
        assert len({one.question.question for one in chosen}) == min(count, len(ranked))
        sound = [one for one in ranked if one.question.score]
        assert scores == sorted(scores, reverse=True) and np.count_nonzero(scores) == min(
            count, len(sound)
        )
        assert len({one.position for one in chosen}) >= min(
            count, len({one.position for one in sound})
        )
    assert questions.gives_away("Who built the KILN?", "a kiln") and not questions.gives_away(
        "Whose party?", "art"
    )


def test_the_pieces_of_a_text_lose_nothing_and_stay_short():
    generator = random.Random(0)
    for parts in (["word ", "ends. Next ", "\n"], ["word "], ["x"], ["a", " ", "\n", "\r\n\r\n"]):
        text = "".join(generator.choices(parts, k=12_000))
        pieces = [text[start:end] for start, end in Document.plain(text).pieces]
        assert "".join("".join(pieces).split()) == "".join(text.split())
        assert max(map(len, pieces)) <= 5000
    text = 2000 * "Dr. Lund saw the end. "
    assert {text[start:][:3] for start, _ in Document.plain(text).pieces} == {"Dr."}


def test_markdown_gives_its_prose_and_the_way_back():
    original = (
        "---\ntitle: Front\n---\n# Head\n\n> **Ida** built [a kiln](http://x.test/in.1972) in\n"
        "> `1972` &amp; left\\*. ![pic](a.png) <b>Done</b>.\n\n"
        "    code\n\n1. Bo ran.\n\n|a|a|\n|-|-|\n"
    )
    document = read_markdown(original)
    prose = [document.text[slice(*x)] for x in document.pieces if x not in document.asides]
    assert prose == ["Ida built a kiln in\n1972 & left*.  Done.", "Bo ran."]
    for word in ("Head", "Ida", "a kiln", "1972", "Done", "Bo"):
        start = document.text.index(word)
        assert document.in_original((start, start + len(word)))[0] == original.rindex(word)
        assert document.in_text(original.rindex(word)) == start
    assert list(document.origins) == sorted(document.origins)


@pytest.mark.parametrize(
    ("original", "prose"),
    [
        ('Ida built [a kiln]({% page "/kilns/" %}).', "Ida built a kiln."),
        ("{% note %}\nIda built a kiln.\n{% endnote %}", "Ida built a kiln."),
        ("- {%- if a -%}\n  Ida built a kiln.", "Ida built a kiln."),
        ("{% note %}Ida built a kiln.{% endnote %}", "Ida built a kiln."),
        ("Ida wrote `{% raw %}` on a kiln.", "Ida wrote {% raw %} on a kiln."),
    ],
)
def test_markdowns_template_tags_are_markup(original, prose):
    document = read_markdown(original)
    assert [document.text[slice(*x)] for x in document.prose] == [prose]
    start = document.text.index("Ida")
    assert document.in_original((start, start + 3))[0] == original.index("Ida")


@pytest.mark.parametrize(
    ("text", "is_english"),
    [
        ("Река течёт через три области.", False),
        ("Der Fluss fließt durch drei Länder und mündet im Norden in das kalte Meer.", False),
        ("El río atraviesa tres provincias y desemboca en el mar, al norte del país.", False),
        ("Žofia Král has lived in Nîmes since 2004, near the Pont du Gard.", True),
        ("Bees hum.", True),
    ],
)
def test_other_languages_get_a_warning(text, is_english):
    assert bool(text_request(text, None, None, "").notes) != is_english
