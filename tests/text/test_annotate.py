import random
from collections import Counter

import pytest

from qg_jax.errors import UserError
from qg_jax.readers.row import Passage, Row
from qg_jax.runtime import assets
from qg_jax.text import annotate, treebank
from qg_jax.text.example import Token, make_example


def examples(*rows, counts=None):
    pipeline = assets.fetch_pipeline("en_core_web_sm")
    return annotate.annotate(rows, pipeline, 128, Counter() if counts is None else counts, "")


def row(text, answer, capitals=None):
    start = text.index(answer)
    return Row(1, Passage(text, capitals), (start, start + len(answer)), "who ?")


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ('He said "well-known (U.S.) art".', "he said `` well-known -lrb- u.s. -rrb- art '' ."),
        (
            "Ida's kiln didn’t cost $1,000.50, or 5%?",
            "ida 's kiln did n't cost $ 1,000.50 , or 5 % ?",
        ),
        ("In 1914–1918[3], and/or 5km", "in 1914 -- 1918 -lsb- 3 -rsb- , and/or 5km"),
        ("the ‘id’ (1998): a  b\u00a0c\n", "the ` id ' -lrb- 1998 -rrb- : a b c"),
    ],
)
def test_treebank_tokens(text, tokens):
    assert treebank.tokenize(text) == tokens.split()
    assert treebank.tokenize(tokens) == tokens.split()


def test_tokenising_loses_no_character():
    generator = random.Random(0)
    for _ in range(300):
        text = "".join(generator.choices("ab Z.,'\"()-–9%\n\u00a0é河<>/", k=30))
        kept = "".join(text[start:end] for start, end in treebank.token_spans(text))
        assert kept == "".join(text.split())


def test_the_source_is_the_answers_sentence_with_a_real_parse():
    text = "Rain fell all day. Maria Lopez visited London in 1972. She never came back."
    (example,) = examples(row(text, "London"))
    assert example.context == "Maria Lopez visited London in 1972."
    assert [text[t.start : t.end].lower() for t in example.source] == [
        t.word for t in example.source
    ]
    assert example.answer == (3, 4)
    assert example.source[3][3:8] == (True, "NNP", "GPE", -1, False)
    assert [token.head == 0 for token in example.source] == [i == 2 for i in range(7)]


def test_an_answer_across_sentences_takes_both():
    counts = Counter()
    text = "Rain fell. Ida built a kiln. It cracked in May. Nobody cared."
    (example,) = examples(row(text, "kiln. It crack"), counts=counts)
    assert example.context == "Ida built a kiln. It cracked in May."
    assert sum(token.opens_sentence for token in example.source) == 2
    assert counts == {"answers widened to whole words": 1}


def test_tokenised_text_keeps_its_tokens_and_is_tagged_like_raw_text():
    tokens = "maria lopez -lrb- a well-known poet -rrb- visited london ."
    capitals = tuple(word in ("maria", "lopez", "london") for word in tokens.split())
    raw = "Maria Lopez (a well-known poet) visited London."
    given, parsed = examples(row(tokens, "london", capitals), row(raw, "London"))
    assert [token.word for token in given.source] == tokens.split()
    assert [token[3:] for token in given.source] == [token[3:] for token in parsed.source]


def test_workers_give_what_one_process_gives(monkeypatch):
    rows = [row(f"Ida built {n} kilns in Leeds.", "Leeds") for n in range(9)]
    alone = examples(*rows)
    monkeypatch.setattr(annotate, "_CHARACTERS_PER_WORKER", 10)
    monkeypatch.setattr(annotate, "_PASSAGES_PER_TASK", 2)
    assert examples(*rows) == alone


def test_prose_is_parsed_as_training_data_is_though_numpy_multiplies():
    pipeline = assets.fetch_pipeline("en_core_web_sm")
    texts = ["Ida Berg sold the mill to Oslo in 1972.", "Red cells carry oxygen to the lungs."]
    prose = annotate.parse_prose(texts, pipeline)
    found = [[token._replace(dep="", lemma="") for token in tokens] for tokens in prose]
    assert found == annotate.parse([Passage(text) for text in texts], pipeline)
    loaded = (annotate._load(pipeline, is_prose) for is_prose in (True, False))
    assert [nlp.get_pipe("tok2vec").model.ops.use_blis for nlp in loaded] == [False, True]


def test_spacy_forgets_the_words_that_it_has_met(monkeypatch):
    pipeline, text = assets.fetch_pipeline("en_core_web_sm"), "Ida built Qzarnhal."
    wanted = annotate.parse([Passage(text)], pipeline)
    monkeypatch.setattr(treebank, "MOST_WORDS_SEEN", 0)
    annotate.parse([Passage("Xylqorn fell.")], pipeline)
    assert annotate.parse([Passage(text)], pipeline) == wanted
    for tool in (annotate._load(pipeline, False), treebank._tokenizer()):
        assert "Qzarnhal" in tool.vocab and "Xylqorn" not in tool.vocab


def test_a_window_holds_its_answer_and_is_counted():
    generator = random.Random(0)
    for _ in range(300):
        n, most, counts = generator.randint(1, 30), generator.randint(1, 20), Counter()
        heads = [generator.randrange(n) for _ in range(n)]
        tokens = [Token(str(i), i, i + 1, False, "", "", heads[i] - i, i == 0) for i in range(n)]
        first = generator.randrange(n)
        last = generator.randint(first + 1, n)
        example = make_example(
            Row(1, Passage("x" * n), (first, last), ""), tokens, [], most, counts
        )
        kept = [int(token.word) for token in example.source]
        assert len(kept) == min(n, most) and example.context == "x" * n
        assert kept[slice(*example.answer)] == list(range(first, last))[:most]
        for i, token in zip(kept, example.source, strict=True):
            assert i + token.head == (heads[i] if heads[i] in kept else i)
        assert counts["sources windowed round their answer"] == (n > most)
        assert counts["answers cut to the window"] == (last - first > most)


def test_a_pipeline_without_a_parser_is_refused(tmp_path):
    import spacy

    spacy.blank("en").to_disk(tmp_path)
    with pytest.raises(UserError, match="no parser"):
        annotate.annotate([row("Ida ran.", "Ida")], tmp_path, 128, Counter(), "")
