"""The clause that a model gets, of a sentence that joins several statements."""

import pytest

from qg_jax.generation.answers.clauses import own_clause
from qg_jax.generation.answers.referents import Worded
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
