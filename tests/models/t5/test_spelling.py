"""A copied word keeps its passage's spelling, whatever T5's tokenizer makes of it."""

import random
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError

from qg_jax.models import hub
from qg_jax.models.t5.spelling import Speller
from tests import pretrained
from tests.models.t5.test_t5 import architecture_of, store_of

FLAN = "google/flan-t5-base"
LOSSY = "Dvořák São Łódź 4ºC 10² H₂O ½ µm x<5 5×10⁻³ {name} Ångström 北京 Erdoğan’s α-helix"


@pytest.fixture(scope="module")
def flan():
    try:
        path = hf_hub_download(FLAN, "tokenizer.json", revision=hub.REVISIONS[FLAN])
        return hub.tokenizer(Path(path).read_text())
    except LocalEntryNotFoundError:
        pytest.skip("needs flan-t5-base's tokenizer, from huggingface.co")


def copied(tokenizer, question, passage, answer=""):
    """The question as it comes from a model that wrote exactly its pieces."""
    ids = tokenizer.encode(question, add_special_tokens=False)
    return Speller(tokenizer)(ids, passage, passage.index(answer))


@pytest.mark.parametrize("word", LOSSY.split())
def test_a_word_that_the_tokenizer_spoils_is_restored(flan, word):
    assert flan.decode(flan.encode(word), skip_special_tokens=True) != word
    question = f"Who wrote about {word}?"
    assert copied(flan, question, f"Ida wrote ({word}) in 1972.") == question


@pytest.mark.parametrize("seed", range(5))
def test_any_stretch_of_a_passage_comes_back_as_it_was(flan, seed):
    draw = random.Random(seed)
    words = draw.sample([*LOSSY.split(), "the", "mill,", "of", "Oslo", "1972"], 20)
    start = draw.randrange(15)
    stretch = " ".join(words[start : start + 5])
    assert copied(flan, stretch, " ".join(words)) == stretch


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("What folds into a β-sheet?", "Wool"),  # Its neighbours tell, against the answer's place.
        ("Who had 10² cats?", "Silk"),
        ("Who had 102 dogs?", "Wool"),
        ("Which has β?", "Silk"),  # Only the answer's place tells.
        ("Which has α?", "Wool"),
    ],
)
def test_words_that_are_read_alike_are_told_apart(flan, question, answer):
    passage = "Wool is an α-helix, as 10² cats know. Silk is a β-sheet, as 102 dogs know."
    assert copied(flan, question, passage, answer) == question


def test_a_character_that_the_passage_does_not_explain_is_not_dropped(flan):
    assert copied(flan, "Who left São Paulo?", "Ida left Oslo.") == "Who left S\ufffdo Paulo?"


def test_marks_and_padding_are_left_out(flan):
    marks = flan.convert_tokens_to_ids(["<extra_id_0>", "<pad>"])
    assert Speller(flan)([*marks, *flan.encode("Who left?")], "Ida left.", 0) == "Who left?"


def test_questions_and_scored_tokens_both_get_it():
    store = store_of("Dvořák left Plzeň in 1892.", "1892", "When did Dvořák leave Plzeň?")
    batcher = architecture_of(pretrained.t5_folder()).batcher(store, 99)
    target = batcher.batch(batcher.buckets(1, 1)[0], range(1)).target[0]
    assert batcher.text(0, target) == "When did Dvořák leave Plzeň?"
    assert batcher.spell(0, target) == store.question(0)
