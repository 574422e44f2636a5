"""Opens a T5 question generator that was trained elsewhere, such as one of lmqg's."""

import re
from pathlib import Path

from qg_jax.runtime.files import read_json
from qg_jax.settings import Settings, from_dict


def foreign_settings(path: Path) -> Settings | None:
    """For a Hugging Face folder, or a name such as `owner/model` that is no path here."""
    if (path / "config.json").is_file():
        config = read_json(path / "config.json")
        is_foreign = isinstance(config, dict) and "model_type" in config
    else:
        is_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", path.as_posix())
        is_foreign = bool(is_name) and not path.parent.exists() and path.parts[0] != "runs"
    model = {"family": "t5", "t5_name": path.as_posix(), "lora_rank": 0, "prompt": "highlighted"}
    return from_dict({"batch_size": 16, "dtype": "float32", "model": model}) if is_foreign else None
