"""Our BERT against transformers' PyTorch model, and BERT inside a model."""

import dataclasses
import json
import random
import shutil
from collections import Counter

import jax
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file
from scipy.special import softmax

from qg_jax.data.buckets import Shape
from qg_jax.errors import UserError
from qg_jax.models.contextual import bert_loading
from qg_jax.models.contextual.bert import Bert
from qg_jax.models.contextual.bert_cache import CachedReader
from qg_jax.text.casing import as_written
from tests import paper, pretrained, toy
from tests.models.graph2seq.test_ablations import encoder
from tests.runs import metrics_of

ROWS = toy.examples()
SHAPE = Shape(34, 3, 7)


def theirs(name):
    """A function of words, to transformers' (hidden states, word of each piece)."""
    reason = 'needs the oracle extra: pip install ".[oracle]"'
    torch, transformers = (pytest.importorskip(x, reason=reason) for x in ("torch", "transformers"))
    tokenizer = transformers.BertTokenizer.from_pretrained(name)
    model = transformers.BertModel.from_pretrained(name, add_pooling_layer=False).eval()

    def run(words):
        inputs = tokenizer(words, is_split_into_words=True, return_tensors="pt")
        with torch.no_grad():
            states = model(**inputs, output_hidden_states=True).hidden_states[1:]
        return torch.cat(states).numpy(), np.array(inputs.word_ids())

    return run


def pooled(run, words, mix):
    states, owners = run(words)
    return np.array([mix @ states[:, owners == i].mean(axis=1) for i in range(len(words))])


def ours(network):
    graph, state = nnx.split(nnx.eval_shape(lambda: Bert(network, nnx.Param)))
    nnx.replace_by_pure_dict(state, {"weights": jax.device_put(network.weights)})
    return nnx.merge(graph, state)


def test_hidden_states_equal_pytorchs_on_the_real_bert_base():
    run, network = theirs("bert-base-uncased"), bert_loading.load("bert-base-uncased")
    sentence = "In 1972 , Žofia's kiln ( unaffordably large ) cracked near Nîmes ."
    rows = [(sentence.split(), ["near", "Nîmes"]), (["Bees", "hum", "."], ["Bees"])]
    pieces = bert_loading.PieceReader(network, 512, True).inputs(rows, 36, 2)
    found = np.asarray(jax.jit(Bert.hidden_states)(ours(network), pieces))
    for i, row in enumerate(rows):
        for window, words in enumerate(row):
            assert_allclose(
                found[:, i, pieces.windows[i] == window], run(words)[0], atol=1e-4, rtol=0
            )


@pytest.mark.parametrize("mode", ["frozen", "cached"])
def test_the_model_reads_pooled_and_mixed_vectors_of_passage_and_answer(tiny_bert, mode):
    run = theirs(tiny_bert)
    settings = dataclasses.replace(toy.SETTINGS.model, bert=mode, bert_name=str(tiny_bert))
    architecture, params, encode = encoder(settings)
    mix = softmax(params.get("contextual.layer_logits", np.zeros(pretrained.LAYERS)))
    memory = encode(toy.batch_of(ROWS, SHAPE, architecture=architecture))
    for i, row in enumerate(ROWS):
        words = [token.word for token in row.source]
        vectors = pooled(run, words, mix), pooled(run, words[slice(*row.answer)], mix)
        wanted = paper.Model(params, toy.vectors().table, toy.VOCABULARY, settings, row, vectors)
        tolerance = 1e-2 if mode == "cached" else 1e-4  # The cache holds float16.
        assert_allclose(memory.nodes[i, : len(words)], wanted.nodes, atol=tolerance)


def test_a_long_text_is_read_in_overlapping_windows(tiny_bert):
    run, network, mix = (
        theirs(tiny_bert),
        bert_loading.load(str(tiny_bert)),
        np.array([0.2, 0.3, 0.5]),
    )
    words = list("abcdefghijklmnop")
    pieces = bert_loading.PieceReader(network, 10, False).inputs([(words, [])], 33, 0)
    found = jax.jit(Bert.__call__, static_argnums=3)(ours(network), pieces, mix, 16)[0]
    first, middle, last = (pooled(run, words[start : start + 8], mix) for start in (0, 4, 8))
    assert_allclose(found, np.concatenate([first[:6], middle[2:6], last[2:]]), atol=1e-5)


def test_every_piece_counts_once_whatever_the_text_and_the_window(tiny_bert):
    network, generator = bert_loading.load(str(tiny_bert)), random.Random(0)
    sizes = {"the": 1, "abc": 3, "a-b": 3, "\u200b": 1, "河": 1, "[SEP]": 5, 60 * "x": 60}
    for _ in range(40):
        reader = bert_loading.PieceReader(network, window := generator.randint(4, 60), True)
        row = tuple(generator.choices(list(sizes), k=generator.randint(1, n)) for n in (12, 3))
        room = reader.room(row)
        pieces = reader.inputs([row], room, 3)
        wanted = {
            i: sizes[w]
            for first, own in zip((0, room), row, strict=True)
            for i, w in enumerate(own, first)
        }
        assert Counter(pieces.owners[pieces.owners >= 0].tolist()) == wanted
        assert pieces.positions.max() < min(window, pretrained.POSITIONS)
        assert (pieces.windows >= 0).all()


def test_the_cache_runs_bert_once_for_each_distinct_text(tiny_bert, empty_cache, monkeypatch):
    network, encoded, encode = bert_loading.load(str(tiny_bert)), [], CachedReader._encode
    monkeypatch.setattr(
        CachedReader, "_encode", lambda self, x: encoded.extend(x) or encode(self, x)
    )
    rows = [(["a", "b"], ["b"]), (["a", "b"], ["a"]), (150 * ["c"], ["b"])]
    CachedReader(network, 512, True, keep=False).inputs(rows, 150, 1)
    assert len(encoded) == 4 and not list(empty_cache.glob("prepared/*"))
    first, again = (CachedReader(network, 512, True, True).inputs(rows, 150, 1) for _ in range(2))
    assert len(encoded) == 8
    assert_array_equal(first, again)
    assert first[2].any(axis=1).all()


def test_a_run_with_bert_decodes_without_the_folder_that_it_came_from(
    cli, tiny, tiny_bert, tmp_path
):
    source, workdir = shutil.copytree(tiny_bert, tmp_path / "bert"), tmp_path / "run"
    keys = "model.bert=frozen", f"model.bert_name={source}", "xent.max_steps=20", "scst.max_steps=0"
    keys += "model.graph=dynamic", "xent.forcing=1", "xent.forcing_decay=1"
    flags = [*tiny, f"--workdir={workdir}", *(f"--config.{key}" for key in keys)]
    assert cli(*flags)[0] == 0
    tensors = load_file(source / "model.safetensors")
    save_file({name: 2 * x for name, x in tensors.items()}, source / "model.safetensors")
    assert "its pretrained network changed" in cli(*flags)[2]
    shutil.rmtree(source)
    status, out, _ = cli("evaluate", "--model", workdir)
    assert status == 0 and json.loads(out) == metrics_of(workdir)["test"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", '{"model_type": "roberta"}', "has model_type roberta"),
        ("config.json", '{"num_hidden_layers": 4}', "lacks encoder.layer.3"),
        ("config.json", '{"hidden_act": "relu"}', "has hidden_act relu"),
        ("config.json", '{"num_hidden_layers": "3"}', "not a BertConfig.*num_hidden_layers"),
        ("config.json", "[", "config.json is not a BertConfig"),
        ("tokenizer.json", "{}", "tokenizer.json is damaged"),
        ("model.safetensors", "cut", "is damaged"),
        ("model.safetensors", None, "has no model.safetensors"),
        ("vocab.txt", None, "neither tokenizer.json nor vocab.txt"),
        ("vocab.txt", "a\nb\n", "not BERT's vocabulary"),
    ],
)
def test_a_folder_that_is_not_a_bert_is_refused(tiny_bert, tmp_path, name, content, message):
    folder = shutil.copytree(tiny_bert, tmp_path / "bert")
    (folder / name).write_text(content) if content else (folder / name).unlink()
    with pytest.raises(UserError, match=message):
        bert_loading.load(str(folder))


def test_words_get_back_their_spelling():
    words, capitals = ["nasa", "-lrb-", "ipod", "-rrb-", "us", "us"], [1, 0, 0, 0, 0, 1]
    found = as_written(words, capitals, "İ NASA (iPod) us US")
    assert found == ["NASA", "(", "iPod", ")", "us", "US"]
    assert as_written(words, capitals, " ".join(words)) == ["Nasa", "(", "ipod", ")", "us", "Us"]
