import itertools

from qg_jax.data import demo_corpus
from qg_jax.data.settings import PARTS

ROWS = {part: demo_corpus.rows(part) for part in PARTS}


def test_the_parts_share_no_subject_sentence_or_question():
    def marks(row):
        return row.id.rpartition("-")[0], row.passage.text, row.question

    for a, b in itertools.combinations(ROWS.values(), 2):
        assert not {*itertools.chain(*map(marks, a))} & {*itertools.chain(*map(marks, b))}


def test_each_answer_has_one_place_and_its_question_does_not_give_it_away():
    for row in itertools.chain(*ROWS.values()):
        answer = row.passage.text[slice(*row.answer)]
        assert row.passage.text.count(answer) == 1, row
        assert row.question.endswith("?") and f" {answer.lower()} " not in row.question.lower(), row


def test_the_questions_that_a_run_shows_are_on_five_subjects():
    assert len({row.id.rpartition("-")[0] for row in ROWS["test"][:5]}) == 5
