"""The Transformer against plain NumPy, its cures for unknown words, and its configs."""

import dataclasses
import json
import random

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from qg_jax import config
from qg_jax.data.batching import Batcher
from qg_jax.data.copying import count_copies
from qg_jax.data.lexicon import choose_vocabulary
from qg_jax.data.store import Store
from qg_jax.evaluation.predictor import Predictor
from qg_jax.models.architecture import Architecture
from qg_jax.objectives.likelihood import CrossEntropy
from qg_jax.objectives.settings import XentSettings
from qg_jax.studies import tables
from qg_jax.text import placeholders
from qg_jax.text.example import Example, Token
from qg_jax.text.vocab import END, FIRST_WORD, UNKNOWN
from qg_jax.training.feed import Schedule
from qg_jax.training.optimizer import learning_rate_schedule
from tests import poster, pretrained, toy
from tests.runs import metrics_of

ROWS = toy.examples()


def example(words, tags, question):
    tokens = (
        Token(word, 0, 0, False, "A", tag, 0, False) for word, tag in zip(words, tags, strict=True)
    )
    return Example(0, " ".join(words), tuple(tokens), (0, 1), tuple(question))


def one_batch(rows, vocabulary, architecture=None, **options):
    store = Store.build(rows, {})
    batcher = (
        architecture.batcher(store, 1000)
        if architecture
        else Batcher(store, vocabulary, 1000, **options)
    )
    return batcher, batcher.batch(*batcher.buckets(1, len(rows)), range(len(rows)))


@pytest.mark.parametrize("cured", [True, False], ids=["ph_copy", "base"])
def test_the_loss_and_every_gradient_equal_numpys(cured):
    settings = dataclasses.replace(toy.TRANSFORMER, copy=cured, placeholders=cured)
    settings = dataclasses.replace(settings, unknown_words="zero" if cured else "token")
    architecture, params, frozen = toy.weights(settings)
    vocabulary, table = architecture.vocabulary, toy.vectors(architecture.vocabulary.size).table
    batch = toy.batch_of(ROWS, size=8, architecture=architecture)
    assert not batch.answer.any() and batch.graph is None

    def ours(params):
        model = architecture.bind(params, jax.device_put(frozen))
        objective = CrossEntropy(XentSettings(coverage_weight=0, forcing=1, forcing_decay=1))
        return objective.given(model, model.encode(batch, None), batch, None, 1.0).total

    def plain(params):
        return sum(poster.Model(params, table, vocabulary, settings, row).loss() for row in ROWS)

    loss, gradient = jax.jit(jax.value_and_grad(ours))(params)
    assert_allclose(loss, plain(params), rtol=1e-5)
    for name, value in params.items():
        nudge = 1e-6 * np.random.default_rng(0).normal(size=value.shape)
        slope = (plain(params | {name: value + nudge}) - plain(params | {name: value - nudge})) / 2
        assert_allclose((gradient[name] * nudge).sum(), slope, rtol=2e-3, atol=1e-9, err_msg=name)


def test_entity_words_get_their_type_and_a_running_number():
    words = ["ida", "berg", "met", "ida", "lund", "in", "oslo"]
    tags = ["PERSON", "PERSON", "O", "PERSON", "PERSON", "O", "GPE"]
    known = placeholders.spellings(["GPE", "O", "PERSON"])
    wanted = {"ida": "Person_1", "berg": "Person_2", "lund": "Person_3", "oslo": "Gpe_1"}
    assert placeholders.assign(words, tags, known) == wanted
    assert placeholders.assign(words, tags, known, plain=["ida"])["berg"] == "Person_1"


def test_mapping_and_restoring_are_exact_for_any_sentence():
    generator, vocabulary = random.Random(0), toy.vocabulary_of(toy.TRANSFORMER)
    spellings = [*toy.VOCABULARY.words, "x_1", "person_1", "<unk>", "é", *map(str, range(90))]
    rows = []
    for _ in range(150):
        words = generator.choices(spellings, k=generator.randint(1, 120))
        tags = generator.choices(["O", "X", "X", "UNSEEN"], k=len(words))
        rows.append(example(words, tags, generator.choices([*words, "w1"], k=12)))
    batcher, batch = one_batch(rows, vocabulary)
    assert (batch.target == vocabulary.first_free - 1).any(), "some must use up the placeholders"
    for i, row in enumerate(rows):
        assert batcher.spell(i, batch.source[i]) == [token.word for token in row.source]
        assert tuple(batcher.spell(i, batch.target[i])) == row.question


def test_search_emits_no_placeholder_that_the_source_lacks():
    settings = dataclasses.replace(toy.TRANSFORMER, copy=False)
    architecture, params, frozen = toy.weights(settings)
    vocabulary = architecture.vocabulary
    is_placeholder = np.isin(np.arange(64), range(FIRST_WORD, vocabulary.first_free))
    params = params | {"words.output_bias": np.float32(30 * is_placeholder)}
    rows = [*ROWS, example(["w1", "w2"], "OO", ["w1"])]
    batcher, batch = one_batch(rows, vocabulary, architecture)
    tokens = np.asarray(
        Predictor(architecture, toy.SETTINGS.decode, 4)(params, frozen, batch).tokens
    )
    assert is_placeholder[tokens].mean() > 0.3
    for i, beams in enumerate(tokens):
        assert set(beams[is_placeholder[beams]]) <= set(batch.source[i])
        assert not any("_" in word or "<" in word for word in batcher.spell(i, beams.ravel()))


def test_the_outputs_are_the_commonest_question_words():
    rows = [example(["a", "b", "c", "d"], "OOXO", ["z", "z", "y", "y", "y", "b", "x"])]
    settings = dataclasses.replace(toy.TRANSFORMER, output_words=3, placeholders=False)
    vocabulary = choose_vocabulary(Store.build(rows, {}), 6, settings.lexicon)
    assert (vocabulary.words, vocabulary.outputs) == (tuple("yzbacd"), 3)
    rows = [example(["a", "b", "new"], "OOO", ["y", "a", "new", "c"])]
    targets = [one_batch(rows, vocabulary, copies=x)[1].target[0, :5] for x in (True, False)]
    assert np.array(targets).tolist() == [[4, 7, 10 + 2, UNKNOWN, END], [4, *3 * [UNKNOWN], END]]


def test_subwords_restore_any_text_and_spell_unseen_words():
    settings = dataclasses.replace(toy.TRANSFORMER, placeholders=False, subwords=40)
    vocabulary = choose_vocabulary(Store.build(toy.examples(50), {}), 70_000, settings.lexicon)
    assert 20 < len(vocabulary.words) < 40
    rows = [example(["wear", "žofia", "a\xa0b", "w1"], "OXOO", ["mare77", "žofia"]), *ROWS]
    batcher, batch = one_batch(rows, vocabulary)
    for i, row in enumerate(rows):
        words = [token.word for token in row.source]
        assert batcher.spell(i, batch.source[i]) == words
        assert batcher.spell(i, batch.answer[i]) == words[slice(*row.answer)]
        assert tuple(batcher.spell(i, batch.target[i])) == row.question
    assert count_copies(batcher.examples, vocabulary, ["wear new"])["subwords"] == 1


def test_copies_are_counted_by_their_mechanism():
    store = Store.build([example(["w1", "w19", "ida", "oslo", "w2"], "OOXXX", ["w1"])], {})
    counts = count_copies(store, toy.vocabulary_of(toy.TRANSFORMER), ["w1 w2 w19 ida oslo ida w3"])
    assert counts == {"placeholding": 3, "pointer": 1, "subwords": 0}


def test_the_rows_have_the_posters_sizes():
    for name, row in tables.TRANSFORMERS.items():
        settings = config.resolve(f"configs/transformer.py:{name}", {})
        model, wanted = settings.model, (6, 512, 2048, 8) if name == "vanilla" else (2, 256, 512, 2)
        assert (model.blocks, model.hidden_size, model.feed_forward_size, model.heads) == wanted
        assert (model.placeholders, model.copy, model.elmo) == (
            "ph" in name,
            "copy" in name,
            "elmo" in name,
        )
        assert (settings.data.split, settings.protocol, model.output_words) == (
            "du",
            "grouped",
            30_000,
        )
        assert tables.published_row(settings) is row
    assert [*map(learning_rate_schedule(settings.xent), (0, 99, 199, 999))] == pytest.approx(
        [0.005, 0.5, 1, 1], rel=1e-4
    )


@pytest.mark.parametrize("name", [*tables.TRANSFORMERS, "with BERT and SCST"])
def test_every_config_builds_and_takes_a_step(name, tmp_path, tiny_bert):
    small = {"model.hidden_size": "16", "model.feed_forward_size": "8", "model.blocks": "1"}
    small |= pretrained.write_elmo(tmp_path) | {"decode.max_words": "6"}
    stage = "xent"
    if name not in tables.TRANSFORMERS:
        name, stage = "ph_copy", "scst"
        small |= {"model.bert": "tuned", "model.bert_name": str(tiny_bert), "xent.forcing": "0.5"}
    settings = config.resolve(f"transformer:{name}", small)
    vocabulary = choose_vocabulary(Store.build(ROWS, {}), 100, settings.model.lexicon)
    architecture, vectors = (
        Architecture(settings.model, vocabulary, toy.EMBED),
        toy.vectors(vocabulary.size),
    )
    params = toy.by_name(architecture)
    batch, schedule = one_batch(ROWS, vocabulary, architecture)[1], [Schedule(0, 1e-3, 0.5)]
    state, (metrics,) = toy.trained(stage, settings, architecture, params, batch, schedule, vectors)
    assert metrics["loss"] < 1000
    assert [key for key in params if (state.params[key] == params[key]).all()] == []
    assert ("contextual.gamma" in params) == ("elmo" in name)


def test_a_sweep_trains_a_transformer_that_copies_names_and_the_report_counts_them(
    cli, tiny, tmp_path
):
    keys = "model.hidden_size=32 model.blocks=1 model.output_words=12 xent.warmup_steps=5"
    flags = [flag for flag in tiny[1:] if "hops" not in flag and "scst" not in flag]
    flags += [
        f"--config.{key}" for key in f"{keys} xent.learning_rate=0.01 xent.eval_every=60".split()
    ]
    flags += ["--rows=ph_copy", f"--workdir={tmp_path}"]
    assert cli("sweep", "--table=transformer", *flags)[0] == 0
    metrics = metrics_of(tmp_path / "ph_copy")
    assert metrics["run"]["copied_unknown_words"]["test"]["placeholding"] > 0
    assert "_" not in (tmp_path / "ph_copy" / "predictions.jsonl").read_text()
    assert json.loads(cli("evaluate", "--model", tmp_path / "ph_copy")[1]) == metrics["test"]
    text = f"Ida built the mill of Oslo in 1972. Qzarn sold {' and '.join(70 * ['nets'])}."
    flags = "generate", "--model", tmp_path / "ph_copy", "--text", text
    status, out, error = cli(*flags)
    rows = [json.loads(line) for line in out.splitlines()]
    assert status == 0 and "_" not in "".join(row["question"] for row in rows) and "window" in error
    assert len({row["sentence"] for row in rows}) == 2 and {row["answer"] for row in rows} == {None}
    assert "reads none" in cli(*flags, "--format=squad")[2]
    assert cli("report", tmp_path, "--output", tmp_path / "r.html")[0] == 0
    table = (tmp_path / "r.md").read_text()
    assert f"| ph_copy | {metrics['test']['grouped']['bleu4']:.2f} (" in table
    assert "BLEU-4 13.00" in table and "By placeholding" in table
