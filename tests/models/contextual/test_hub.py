"""Configs and tokenizers through transformers, and what is asked of the hub."""

import json
import shutil

import pytest
from tokenizers import BertWordPieceTokenizer, Tokenizer

from qg_jax.models import hub
from qg_jax.models.contextual import bert_loading
from qg_jax.models.settings import ModelSettings
from qg_jax.models.t5 import loading
from qg_jax.models.t5.settings import T5Settings
from qg_jax.objectives.settings import READER
from tests import pretrained
from tests.runs import outcome, python


@pytest.mark.parametrize("name", [ModelSettings().bert_name, T5Settings().t5_name, READER])
def test_a_default_model_is_fetched_at_a_commit(name, monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda _, revision, **__: revision)
    assert len(bytes.fromhex(hub.fetch(name, "key").name)) == 20


def test_networks_have_the_digests_that_stored_runs_record(tiny_bert):
    assert bert_loading.load(str(tiny_bert)).digest.startswith("2f0c3c3426130687")
    for is_flan, digest in ((True, "a646023f895d41cf"), (False, "3668f34238462075")):
        settings = T5Settings(t5_name=str(pretrained.t5_folder(is_flan)))
        assert loading.load(settings).digest.startswith(digest)


def test_a_cased_vocabulary_gives_the_tokenizers_librarys_bert(tiny_bert, tmp_path):
    folder = shutil.copytree(tiny_bert, tmp_path / "bert")
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    wanted = BertWordPieceTokenizer(str(folder / "vocab.txt"), lowercase=False).to_str()
    assert bert_loading.load(str(folder)).description["tokenizer"] == wanted


def test_a_tokenizer_neither_pads_nor_cuts_nor_obeys_marks():
    saved = Tokenizer.from_file(str(pretrained.t5_folder() / "tokenizer.json"))
    saved.encode_special_tokens = True
    texts = ["the rare name <hl>", "the"]
    wanted = [saved.encode(text).ids for text in texts]
    saved.enable_truncation(2)
    saved.enable_padding(length=30)
    assert (
        hub.tokenizer(saved.to_str())(texts).input_ids == wanted
        and saved.token_to_id("<hl>") not in wanted[0]
    )


def test_loading_needs_no_pytorch_and_runs_none_of_a_models_code(tiny_bert, tmp_path):
    folder = shutil.copytree(tiny_bert, tmp_path / "bert")
    (folder / "own.py").write_text("print('ran')")
    remote = {"auto_map": {"AutoConfig": "own.Config", "AutoTokenizer": ["own.Tokenizer", None]}}
    for path in (folder / "config.json", folder / "tokenizer_config.json"):
        path.write_text(
            json.dumps((json.loads(path.read_text()) if path.exists() else {}) | remote)
        )
    script = (
        "import sys; from qg_jax.models.contextual import bert_loading, reader;"
        "print('transformers' in sys.modules);"
        f"print(bert_loading.load({str(folder)!r}).description['heads'])"
    )
    status, out, error = outcome(python("-c", script))
    assert (status, out.split()) == (0, ["False", "2"]) and "PyTorch" not in error
