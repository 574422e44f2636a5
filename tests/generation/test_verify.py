"""Checking questions by answering them, with the real reader."""

import dataclasses

import numpy as np
import pytest

from qg_jax.data.buckets import Bucket, Shape
from qg_jax.models.contextual.reader import Case, overlap
from qg_jax.objectives.rewards.agreement import Agreement
from qg_jax.objectives.settings import READER, ScstSettings
from tests import documents, toy
from tests.generation.test_generate import rows_of
from tests.models.t5.test_t5 import oracle, store_of

QUESTIONS = ["Who designed the locks?", "When was the harbour deepened?", "What is a spillway?"]


def test_the_reader_answers_as_transformers_does(generator):
    torch, transformers = oracle()
    tokenizer = transformers.AutoTokenizer.from_pretrained(READER)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(READER).eval()
    wanted = []
    for question in QUESTIONS:
        inputs = tokenizer(question, documents.CLEAN, return_tensors="pt")
        with torch.no_grad():
            found = model(inputs.input_ids)
        starts, ends = found.start_logits[0].tolist(), found.end_logits[0].tolist()
        inside = [i for i, text in enumerate(inputs.sequence_ids()) if text == 1]
        spans = [(a, b) for a in inside for b in inside if 0 <= b - a < 30]
        first, last = max(spans, key=lambda span: starts[span[0]] + ends[span[1]])
        wanted.append(
            documents.CLEAN[inputs.token_to_chars(first)[0] : inputs.token_to_chars(last)[1]]
        )
    cases = [Case(question, documents.CLEAN, (0, 1)) for question in QUESTIONS]
    assert generator._pipeline._reader.answers(cases) == wanted and wanted[0] == "Nora Quill"


def test_a_long_passage_is_read_round_its_answer(generator):
    passage = 100 * "The rain fell all day. " + "Nora Quill designed the locks."
    case = Case(QUESTIONS[0], passage, (len(passage) - 30, len(passage) - 20))
    assert generator._pipeline._reader.agreements([case]) == [1]


@pytest.mark.parametrize(
    ("a", "b", "f1"),
    [
        ("The Mill.", "a mill", 1),
        ("old stone mill", "mill race", 0.4),
        ("", "mill", 0),
        ("A", "a", 1),
    ],
)
def test_agreement_is_squads_f1(a, b, f1):
    assert overlap(a, b) == pytest.approx(f1)


def test_rows_are_ranked_by_agreement_and_weak_ones_are_counted(generate):
    text = "Ida, the sister of Bo, sold the mill to Al."
    flags = "--text", text, "--num_questions=12", "--answer=Bo", "--verify"
    agreements = [row["agreement"] for row in rows_of(generate(*flags)[1])]
    assert agreements == sorted(agreements, reverse=True) and agreements[0] == 1 > agreements[-1]
    _, out, error = generate(*flags, "--min_score=1")
    assert {row["agreement"] for row in rows_of(out)} == {1} and "under min_score" in error


def test_without_a_reader_min_score_is_for_the_models_own(generate):
    scores = sorted(row["score"] for row in rows_of(generate("--text", documents.CLEAN)[1]))
    _, out, error = generate("--text", documents.CLEAN, "--min_score", scores[3])
    assert min(row["score"] for row in rows_of(out)) >= scores[3]
    assert "3 of its questions are under min_score" in error and "agreement" not in out
    assert generate("--text=Bees hum.", "--min_score=nan")[0] == 2


def test_the_reward_prefers_a_question_that_leads_to_the_answer(generator):
    text = "Qzarn sold the mill to the city in 1972."
    stores = [store_of(text, "Qzarn", x) for x in ("Who sold the mill?", "When did Qzarn sell it?")]
    words = {word for store in stores for word in store.words} - {"qzarn"}
    vocabulary = dataclasses.replace(toy.VOCABULARY, words=tuple(sorted(words)))
    bucket = Bucket(Shape(12, 2, 8), np.arange(1))
    batches = [toy.batcher_of(store, vocabulary).batch(bucket, range(2)) for store in stores]
    reward = Agreement(ScstSettings(agreement_weight=0.5), vocabulary)
    reward._reader = generator._pipeline._reader
    tokens = np.stack([batch.target for batch in batches], axis=1)
    assert reward(batches[0], tokens).tolist() == [[0.5, 0], [0, 0]]
