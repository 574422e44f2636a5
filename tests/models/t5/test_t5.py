"""Our T5 against transformers', and T5 through training, packing and generating."""

import json
import shutil

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file, save_file

from qg_jax import QuestionGenerator, UserError, config
from qg_jax.data.capitals import cased_question
from qg_jax.data.store import Store
from qg_jax.interfaces import Batch
from qg_jax.models.architecture import Architecture
from qg_jax.models.contextual.loading import load_network, own_lexicon
from qg_jax.readers.row import Passage, Row
from qg_jax.runtime import assets
from qg_jax.stored.model_folder import load_model
from qg_jax.text import annotate, prompts, prose, treebank
from qg_jax.text.vocab import END, START
from tests import pretrained, toy
from tests.runs import metrics_of

TEXT = "Ida Berg sold the old mill to the city of Oslo in 1972."


def oracle():
    reason = 'needs the oracle extra: pip install ".[oracle]"'
    return (pytest.importorskip(name, reason=reason) for name in ("torch", "transformers"))


def architecture_of(name, **keys):
    overrides = {f"model.{key}": str(value) for key, value in (keys | {"t5_name": name}).items()}
    settings = config.resolve("t5", overrides).model
    vocabulary, vectors = own_lexicon(settings, network := load_network(settings))
    return Architecture(settings, vocabulary, vectors.table.shape[1], network=network)


def our_logits(architecture, params, source, question):
    """From and for T5's own ids."""

    @jax.jit
    def logits(params, frozen):
        model, padded = architecture.bind(params, frozen), np.pad(source + 1, ((0, 0), (0, 3)))
        memory = model.encode(Batch(*9 * [None])._replace(source=padded), None)
        features = model.unroll(memory, np.r_[START, question[0] + 1][None, None]).features
        return model.head.output.layer().logits(features[0, 0])

    return logits(params, architecture.frozen(None))[:, END : architecture.vocabulary.size]


def their_logits(model, source, question, size):
    torch, _ = oracle()
    with torch.no_grad():
        start = torch.tensor(np.r_[0, question[0]][None])
        return (
            model(torch.tensor(source), decoder_input_ids=start).logits[0, :, 1 : size - 1].numpy()
        )


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-base"])
def test_logits_equal_transformers_on_the_real_models(name):
    _, transformers = oracle()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    source, question = (
        np.array([tokenizer(x).input_ids]) for x in (3 * f"{TEXT} ", "Who sold it?")
    )
    architecture = architecture_of(name, lora_rank=0)
    theirs = transformers.T5ForConditionalGeneration.from_pretrained(name).eval()
    wanted = their_logits(theirs, source, question, architecture.vocabulary.size)
    found = our_logits(architecture, architecture.pretrained, source, question)
    assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.parametrize("is_flan", [False, True])
def test_lora_equals_transformers_with_the_products_added_to_its_weights(is_flan):
    torch, transformers = oracle()
    architecture = architecture_of(folder := pretrained.t5_folder(is_flan), lora_rank=2)
    params, random = toy.by_name(architecture), np.random.default_rng(0)
    theirs = transformers.T5ForConditionalGeneration.from_pretrained(folder).eval()
    adapted = set()
    for path, layer in theirs.named_modules():
        if isinstance(layer, torch.nn.Linear) and path != "lm_head":
            side, _, n, *_, kind, matrix = path.split(".")
            name, part = {
                "SelfAttention": {x: ("self", i) for i, x in enumerate("qkv")}
                | {"o": ("self_merge", 0)},
                "EncDecAttention": {"q": ("query", 0), "k": ("cross", 0), "v": ("cross", 1)}
                | {"o": ("cross_merge", 0)},
                "DenseReluDense": {"wi_1": ("widen", 1), "wo": ("narrow", 0)},
            }[kind].get(matrix, ("widen", 0))
            down, up = (f"lora.{side}{n}_{name}.{x}_kernel" for x in ("down", "up"))
            own = slice(2 * part, 2 * part + 2)
            layer.weight.data += torch.tensor(params[down][:, own] @ params[up][own]).T
            adapted |= {down, up}
    assert adapted == params.keys()
    source, question = random.integers(3, 70, (1, 150)), random.integers(3, 70, (1, 30))
    wanted = their_logits(theirs, source, question, architecture.vocabulary.size)
    assert_allclose(our_logits(architecture, params, source, question), wanted, atol=1e-4)
    merged = architecture.merged(), architecture.merged_params(params)
    assert not any(name.startswith("lora.") for name in merged[0].shapes)
    assert_allclose(our_logits(*merged, source, question), wanted, atol=1e-4)


@pytest.mark.parametrize("slots", [13, 16])
def test_stepping_through_a_long_cache_equals_unroll(slots):
    """With 13 slots, a step's last position is just past a prefix; with 16, it ends each."""
    model = toy.model(architecture_of(pretrained.t5_folder(), lora_rank=0).settings)
    random = np.random.default_rng(0)
    source, tokens = random.integers(3, 70, (2, 9)), random.integers(3, 70, (2, slots, 12))
    memory = jax.jit(lambda x: x.encode(Batch(*9 * [None])._replace(source=source), None))(model)
    whole = jax.jit(type(model).unroll)(model, memory, tokens).features
    state, step = model.start(memory, slots, 12), jax.jit(type(model).step)
    for t in range(12):
        readout, state = step(model, memory, state, tokens[..., t])
        assert_allclose(readout.features, whole[:, :, t], atol=1e-5)


def store_of(context, answer, question):
    start = context.index(answer)
    row = Row(1, Passage(context), (start, start + len(answer)), question)
    pipeline = assets.fetch_pipeline("en_core_web_sm")
    return Store.build(annotate.annotate([row], pipeline, 128, {}, ""), {})


@pytest.mark.parametrize(
    ("style", "prompt"),
    [
        ("starred", "Ida's mill shut in * 1972 * , they say. Answer: 1972 Generate a question:"),
        ("highlighted", "generate question: Ida's mill shut in<hl> 1972<hl> , they say."),
    ],
)
def test_the_prompt_and_the_question_are_ordinary_text(style, prompt):
    architecture = architecture_of(pretrained.t5_folder(), prompt=style)
    store = store_of("Ida's mill shut in 1972, they say.", "1972", "When did Ida's mill shut?")
    batcher = architecture.batcher(store, 99)
    batch = batcher.batch(batcher.buckets(1, 1)[0], range(1))
    pieces = architecture.vocabulary.spell([i for i in batch.source[0] if i > END], [])
    assert "".join(pieces).replace("▁", " ").strip() == prompt
    assert prompts.passage_and_answer(prompt) == ("Ida's mill shut in 1972 , they say.", "1972")
    assert batcher.text(0, batch.target[0]) == "When did Ida's mill shut?"
    assert batcher.spell(0, batch.target[0]) == store.question(0)


def test_tokens_are_spaced_as_their_text_or_else_by_rule():
    text = 'The iPod (a "toy") didn\'t cost $5, or 20% more, in 1914–18.'
    words = treebank.tokenize(text)
    written = store_of(text, "toy", "Q?").written(0)
    assert "".join(prose.spaced(words, written, " ".join(words))) == text
    odd = text.replace("'", "’").replace("$5", "$ 5")
    assert "".join(prose.spaced(words, written, odd)) == odd
    store = store_of("The iPod was sold in Oslo.", "Oslo", "where in europe was the ipod sold?")
    cased = cased_question(store, 0, {"europe": "Europe"})
    assert prose.joined(cased) == "Where in Europe was the iPod sold?"


def test_a_published_generator_gets_the_prompt_that_it_was_trained_on():
    _, transformers = oracle()
    folder = pretrained.t5_folder()
    generator = QuestionGenerator.load(folder)
    found = generator.generate(TEXT, "Oslo", n_best=2)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    prompt = f"generate question: {TEXT.replace('Oslo', '<hl> Oslo <hl>')}</s>"
    batcher = generator._pipeline._searcher._architecture.batcher(store_of(TEXT, "Oslo", ""))
    source = batcher.batch(batcher.buckets(1, 1)[0], range(1)).source[0]
    assert [i - 1 for i in source if i] == tokenizer(prompt).input_ids
    assert len(found) == 2 and all(one.question.endswith("?") for one in found)


def test_a_model_that_was_not_taught_to_ask_is_refused(tmp_path):
    shutil.copytree(pretrained.t5_folder(), folder := tmp_path / "t5")
    (path := folder / "tokenizer.json").write_text(path.read_text().replace("<hl>", "<x>"))
    with pytest.raises(UserError, match="no <hl> token"):
        load_model(folder)
    with pytest.raises(UserError, match=r"model\.bert is not for t5"):
        config.resolve("t5", {"model.bert": "frozen"})


@pytest.mark.parametrize("rank", [0, 4])
def test_a_job_learns_and_its_model_stands_alone(cli, tiny, tmp_path, rank):
    shutil.copytree(pretrained.t5_folder(), base := tmp_path / "base")
    files = [flag for flag in tiny if flag.startswith("--config.data.") and "vectors" not in flag]
    keys = {"model.t5_name": base, "model.lora_rank": rank, "buckets": 1, "decode.max_words": 8}
    keys |= {"xent.max_steps": 40, "xent.learning_rate": 0.05, "xent.warmup_steps": 0}
    keys |= {"scst.max_steps": 2 * bool(rank), "scst.wmd_weight": 0.1, "batch_size": 8}
    flags = "--config=t5", *files, *(f"--config.{key}={value}" for key, value in keys.items())
    status, _, error = cli(*flags, "--workdir", run := tmp_path / "run")
    assert status == 0, error
    curve = map(json.loads, (run / "curves" / "xent.jsonl").read_text().splitlines())
    losses = [point["loss"] for point in curve if "loss" in point]
    assert np.mean(losses[-5:]) < 0.9 * np.mean(losses[:5])
    assert list(metrics_of(run)["run"]["stages"]) == ["xent", "scst"][: 1 + bool(rank)]

    packed = tmp_path / "packed"
    assert cli("pack", "--model", run, "--output", packed)[0] == 0
    whole, small = load_model(run), load_model(packed)
    for name, weight in whole.params.items():
        assert_allclose(small.params[name], weight, atol=np.abs(weight).max() / 200)
    tensors = load_file(base / "model.safetensors")
    save_file({name: 2 * x for name, x in tensors.items()}, base / "model.safetensors")
    assert load_model(run).architecture.network.digest == whole.architecture.network.digest
    if rank:
        assert all(name.startswith("lora.") for name in load_file(packed / "model.safetensors"))
        with pytest.raises(UserError, match="other weights than it was trained on"):
            load_model(packed)
