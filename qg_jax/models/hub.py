"""Finds a Hugging Face model in a folder, or downloads it by name, and reads its tensors."""

import logging
import re
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from qg_jax.errors import UserError
from qg_jax.runtime import assets

log = logging.getLogger(__name__)

_FILES = ["config.json", "model*.safetensors", "tokenizer*.json", "vocab.txt"]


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
        folder = Path(snapshot_download(name, allow_patterns=_FILES))
    except Exception as error:  # The hub's errors have no common base.
        cause = str(error).strip().partition("\n")[0] or repr(error)
        raise UserError(
            f"{key}: {name} is not a folder, and huggingface.co did not supply it "
            f"({cause}). Give a folder with config.json, model.safetensors and its tokenizer."
        ) from error
    log.info("Using %s in %s", name, folder)
    return folder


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
