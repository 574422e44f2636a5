"""Finds a Hugging Face model in a folder, or downloads it by name, and reads its files.

transformers reads its config and runs its tokenizer. The classes are named here, and never by the
model's own files, so none of its code can run.
"""

import functools
import logging
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from qg_jax.errors import UserError
from qg_jax.runtime import assets

log = logging.getLogger(__name__)

_FILES = ["config.json", "model*.safetensors", "tokenizer*.json", "vocab.txt"]
# Of the default models. A change on the hub must not change a score, or orphan an adapter.
REVISIONS = {
    "bert-large-uncased": "6da4b6a26a1877e173fca3225479512db81a5e5b",
    "google-bert/bert-large-uncased": "6da4b6a26a1877e173fca3225479512db81a5e5b",
    "distilbert/distilbert-base-cased-distilled-squad": "564e9b582944a57a3e586bbb98fd6f0a4118db7f",
    "google/flan-t5-base": "7bcac572ce56db69c1ea7c8af255c5d7c9672fc2",
}


def locate(name: str, key: str) -> Path | None:
    """The model's folder, or None for a name on the hub. `key` is what gave the name."""
    if (folder := assets.local_path(name, key).expanduser()).is_dir():
        return folder
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
        raise UserError(f"{key}: {name} is neither a folder nor a model's name.")
    return None


def fetch(name: str, key: str) -> Path:
    if folder := locate(name, key):
        return folder
    from huggingface_hub import snapshot_download

    try:
        folder = Path(snapshot_download(name, revision=REVISIONS.get(name), allow_patterns=_FILES))
    except Exception as error:  # The hub's errors have no common base.
        cause = str(error).strip().partition("\n")[0] or repr(error)
        raise UserError(
            f"{key}: {name} is not a folder, and huggingface.co did not supply it "
            f"({cause}). Give a folder with config.json, model.safetensors and its tokenizer."
        ) from error
    log.info("Using %s in %s", name, folder)
    return folder


def transformers() -> Any:
    """The library, which takes most of a second to import."""
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # It would ask for PyTorch.
    import transformers

    return transformers


def config(folder: Path, class_name: str) -> Any:
    """With transformers' defaults for what the file leaves out."""
    path, kind = folder / "config.json", getattr(transformers(), class_name)
    try:
        found = kind.from_json_file(path)
    except Exception as error:  # Its checks' errors have no common base.
        raise UserError(f"{path} is not a {class_name}: {' '.join(str(error).split())}") from error
    if found.model_type != kind.model_type:
        raise UserError(f"{path} has model_type {found.model_type}, not {kind.model_type}.")
    return found


@functools.lru_cache(4)  # One takes longer to read than a batch to search.
def tokenizer(text: str) -> Any:
    """From the text of a tokenizer.json, as a `Network` holds it. "[SEP]" in a text is only text.

    A model's own class would rebuild it by other rules than the file's, and change some tokens.
    """
    from tokenizers import Tokenizer

    try:
        parsed = Tokenizer.from_str(text)
    except Exception as error:  # It raises no narrower class.
        raise UserError(f"The pretrained model's tokenizer.json is damaged: {error}.") from error
    return transformers().PreTrainedTokenizerFast(
        tokenizer_object=parsed, split_special_tokens=True
    )


def tensors(folder: Path) -> dict[str, np.ndarray]:
    import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16.

    if not (files := sorted(folder.glob("model*.safetensors"))):
        raise UserError(
            f"{folder} has no model.safetensors. Pickled weights are not read, since they can run "
            "code. transformers' save_pretrained converts them."
        )
    found: dict[str, np.ndarray] = {}
    for path in files:
        try:
            found |= load_file(path)
        except (SafetensorError, TypeError) as error:
            raise UserError(f"{path} is damaged, or holds an unknown type: {error}.") from error
    return found
