"""`data.context`: the sentences round an answer's own."""

import dataclasses
import json
import random
from collections import Counter

from qg_jax.data.prepare import prepare_store
from qg_jax.data.settings import DataSettings
from qg_jax.generation import topics
from qg_jax.generation.requests import text_request
from qg_jax.readers.row import Passage, Row
from qg_jax.runtime import assets
from qg_jax.text import annotate
from qg_jax.text.example import Token, make_example

TEXT = "NASA built a dish. Nora Quill drew the plans. She died in 1901. The dish fell. It rusted."


def test_neighbours_are_whole_nearest_first_and_leave_the_key_alone():
    generator = random.Random(0)
    for _ in range(300):
        sizes = [generator.randint(1, 4) for _ in range(generator.randint(1, 6))]
        owners = [(n, i == 0) for n, size in enumerate(sizes) for i in range(size)]
        tokens = [Token(str(n), i, i + 1, False, "", "", 0, x) for i, (n, x) in enumerate(owners)]
        at, most, reach = (generator.randrange(*x) for x in ((len(tokens),), (4, 14), (3,)))
        text, own = "".join(token.word for token in tokens), owners[at][0]
        row = Row(1, Passage(text), (at, at + 1), "")
        example = make_example(row, tokens, [], most, counts := Counter(), reach)
        kept = {own}
        for n in (own + side * far for far in range(1, reach + 1) for side in (-1, 1)):
            if 0 <= n < len(sizes) and kept & {n - 1, n + 1}:
                kept |= {n} if sum(sizes[i] for i in {*kept, n}) <= most else set()
        assert list(example.source) == [token for token in tokens if int(token.word) in kept]
        assert example.source[slice(*example.answer)] == (tokens[at],)
        assert example.context == sizes[own] * str(own) and not counts


def test_a_tokenised_sentence_is_counted_for_having_no_neighbours():
    row = Row(1, Passage("a", (False,)), (0, 1), "")
    make_example(row, [Token("a", 0, 1, False, "", "", 0, True)], [], 9, counts := Counter(), 1)
    assert ["data.context" in name for name in counts] == [True]


def test_prepared_data_keeps_the_neighbours_spelling_and_the_sentence_as_its_key(tmp_path):
    row = {"context": TEXT, "answer": "Nora Quill", "question": "Who drew the plans?"}
    (path := tmp_path / "rows.jsonl").write_text(json.dumps(row))
    data = DataSettings(test=str(path))
    alone, wide = (prepare_store(dataclasses.replace(data, context=n), "test") for n in (0, 1))
    assert wide.ids_and_contexts == alone.ids_and_contexts
    assert " ".join(alone.written(0)) == "Nora Quill drew the plans ."
    assert " ".join(wide.written(0)).replace(" .", ".") == TEXT[: TEXT.index(" The dish")]


def test_generating_reads_the_neighbours_too():
    def read(answer):
        request, scope = text_request(TEXT, answer, None, ""), topics.Scope(True, 128, None)
        (piece,) = topics.pieces_to_parse(request, scope := scope._replace(context=1))
        (tokens,) = annotate.parse_prose([TEXT], assets.fetch_pipeline("en_core_web_sm"))
        found = topics.find_topics(request, {piece: tokens}, scope).topics
        (topic,) = (x for x in found if TEXT[slice(*x.answer)] == "1901")
        assert TEXT[slice(*topic.sentence)] == "She died in 1901."
        return " ".join(topic.text[x.start : x.end] for x in topic.example.source)

    assert read("1901") == "Nora Quill drew the plans . She died in 1901 . The dish fell ."
    assert read(None) == "Nora Quill drew the plans . Nora Quill died in 1901 . The dish fell ."
