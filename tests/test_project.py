"""The import rule, and what the docs must agree with."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

from qg_jax.settings import Settings, flatten

ROOT = Path(__file__).parents[1]


def test_imports_run_only_downward():
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_docs_list_every_config_key():
    page = (ROOT / "docs" / "configuration.md").read_text()
    first_cells = " ".join(re.findall(r"^\|([^|]*)\|", page, re.MULTILINE))
    assert set(re.findall(r"`([a-z\d_.]+)`", first_cells)) >= set(flatten(Settings()))


def test_the_results_page_has_the_scores_of_the_kept_runs():
    script = runpy.run_path(str(ROOT / "docs" / "draw_results.py"))
    assert script["TABLE"].findall((ROOT / "docs" / "results.md").read_text()) == [
        script["table"]()
    ]
