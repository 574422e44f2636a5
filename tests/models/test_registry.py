"""The flat `model` keys, and what it takes to add a family."""

import json
import shutil

import pytest

from qg_jax import config
from qg_jax.settings import from_dict, to_dict
from tests.runs import ROOT, outcome, python

FAMILY = """
from dataclasses import dataclass
from qg_jax.keys import at_least
from qg_jax.models import transformer

@dataclass(frozen=True)
class Settings(transformer.FAMILY.settings):
    family = "twin"
    width: int = at_least(8, 1)

FAMILY = transformer.FAMILY._replace(settings=Settings, table=None)
"""


@pytest.mark.parametrize("name", ["sta", "fast", "transformer:subword"])
def test_the_flat_keys_hold_every_familys_and_map_back(name):
    settings = config.resolve(name, {})
    keys = to_dict(settings)
    assert len(keys["model"]) == 38 and {"hops", "blocks"} <= keys["model"].keys()
    assert from_dict(keys) == settings
    assert hasattr(settings.model, "hops") != hasattr(settings.model, "blocks")


def test_one_folder_and_one_line_add_a_family(tmp_path):
    """tests/test_plugins.py trains and reports a family that shares no model code."""
    package = tmp_path / "qg_jax"
    shutil.copytree(ROOT / "qg_jax", package, ignore=shutil.ignore_patterns("bundled"))
    shutil.copytree(ROOT / "configs", package / "configs")
    (package / "models" / "twin").mkdir()
    (package / "models" / "twin" / "__init__.py").write_text(FAMILY)
    registry = package / "models" / "registry.py"
    registry.write_text(registry.read_text().replace('"t5")', '"t5", "twin")'))

    flags = "--config=transformer", "--config.model.family=twin", "--config.model.width=16"
    status, out, error = outcome(python("-m", "qg_jax.main", *flags, "--dry_run", cwd=tmp_path))
    assert status == 0, error
    assert json.loads(out)["config"]["model"].items() >= {("family", "twin"), ("width", 16)}
