"""The clause that a model gets, of a sentence that joins several statements."""

import random

import pytest

from qg_jax.generation.answers.clauses import own_clause
from qg_jax.generation.answers.referents import Worded
from qg_jax.text.example import Token
from tests.generation.test_faults import parsed

BUT = "Nora Quill built the old mill, but the farmers built the new dam."
LIST = "The mill grinds the rye; the dam holds the water; the barges carry the flour."


@pytest.mark.parametrize(
    ("sentence", "answer", "clause"),
    [
        (BUT, "Nora Quill", "Nora Quill built the old mill."),
        (BUT, "the new dam", "The farmers built the new dam."),
        (LIST, "the dam", "The dam holds the water."),
        (LIST, "the flour", "The barges carry the flour."),
        ("Nora Quill built the old mill, but she never ran the dam.", "the dam", None),
        ("Nora Quill built the old mill and ran the new dam.", "the new dam", None),
        ("Nora Quill denied that the mill was old and the dam was new.", "the dam", None),
        ('Nora Quill said, "The mill is very old; the dam is quite new."', "the dam", None),
        ("If the mill is old and the dam is new, the farmers pay less.", "the dam", None),
    ],
)
def test_a_clause_that_stands_alone_is_taken_out(sentence, answer, clause):
    whole, span = parsed(sentence, answer)
    tokens, text = own_clause(Worded(whole, sentence), span)
    assert text[tokens[0].start : tokens[-1].end] == (clause or sentence)
    assert text[whole[span[0]].start : whole[span[1] - 1].end].lower() == answer.lower()
    if clause:
        assert [text[x.start : x.end].lower() for x in tokens] == [x.word for x in tokens]
        assert [x.dep for x in tokens if not x.head] == ["ROOT"]
        assert all(0 <= i + x.head < len(tokens) for i, x in enumerate(tokens))


def test_a_question_keeps_to_its_clause_and_its_row_has_the_whole_sentence(generator):
    text = "Oslo did indeed win the rowing cup, but Bergen won the sailing cup."
    asked = generator.generate(text, num_questions=4)
    assert {one.answer for one in asked} >= {"Bergen"}
    for one in asked:
        other = "sailing" if one.answer_start < text.index("but") else "rowing"
        assert other not in one.question and one.sentence == text
        assert text[one.answer_start :].startswith(one.answer)


def test_whatever_the_parse_a_clause_holds_its_answer_and_has_a_root():
    draw, taken = random.Random(0), 0
    for _ in range(3000):
        words = draw.choices(["ox", "ox", "ox", "ox", "ox", "ox", "ox", ";"], k=18)
        heads = draw.sample(range(18), 3)
        tokens = []
        for i, word in enumerate(words):
            head = heads[0] if i in heads else min(heads, key=lambda n: abs(n - i))
            role = (
                "ROOT" if i == head else "conj" if i in heads else draw.choice(["nsubj", "punct"])
            )
            tokens.append(Token(word, 3 * i, 3 * i + 2, False, "NN", "O", head - i, not i, role))
        at = draw.randrange(18)
        clause = own_clause(Worded(tokens, "".join(f"{x:3}" for x in words)), (at, at + 1)).tokens
        assert 3 * at in [x.start for x in clause] and "ROOT" in [x.dep for x in clause]
        taken += len(clause) < 18
    assert taken > 300
