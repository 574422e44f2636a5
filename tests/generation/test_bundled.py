"""The package's models as a user installs them: the README's examples, fine-tuning, the card."""

import csv
import json
import re
import shlex
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import pytest

from qg_jax.stored.model_folder import BUNDLED, load_model, load_settings, model_folder
from tests.generation.test_generate import CHAPTER, rows_of
from tests.runs import ROOT, outcome, python
from tests.studies.test_studies import Page

README = (ROOT / "README.md").read_text()
EXAMPLES = README[README.index("## Questions from your text") : README.index("## The papers")]
COMMANDS, PROGRAM, OUTPUT, ASK_BEST, ASKED_BY_BEST = re.findall(
    r"```\w+\n(.*?)```", EXAMPLES, re.DOTALL
)
ASK, QUIZ, TUNE = (shlex.split(line)[1:] for line in COMMANDS.splitlines())


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


@pytest.fixture
def from_wheel(site, tmp_path):
    def run(*arguments):
        script = "from qg_jax import main; assert 'site' in main.__file__; main.run()"
        status, out, error = outcome(
            python("-c", script, *arguments, cwd=tmp_path, PYTHONPATH=site)
        )
        assert status == 0, error
        return out

    return run


@pytest.mark.parametrize(("name", "most"), [("bundled", 25e6), ("best", 8e6)])
def test_the_wheel_holds_each_model_within_its_size(site, name, most):
    sizes = {path.name: path.stat().st_size for path in (site / "qg_jax" / name).iterdir()}
    assert {"model.safetensors", "NOTICE.md"} <= sizes.keys() and sum(sizes.values()) <= most


def test_the_best_model_asks_what_the_readme_shows(from_wheel):
    (row,) = rows_of(from_wheel(*shlex.split(ASK_BEST)[1:]))
    assert row["question"] == ASKED_BY_BEST.strip()
    assert not load_settings(Path("best")).data.max_eval_examples  # Or evaluate would score a part.


def test_the_demo_runs_from_a_wheel_outside_the_checkout(from_wheel):
    shortened = "--config.xent.max_steps=25", "--config.scst.max_steps=0"
    printed = json.loads(from_wheel("--config=demo", *shortened))
    assert printed["test"]["per_example"]["bleu4"] > 60
    assert printed["dev_before"]["per_example"]["bleu4"] < printed["dev"]["per_example"]["bleu4"]
    assert [row["question"][-1] for row in printed["questions"]] == 5 * ["?"]


def test_the_readmes_quiz(from_wheel, tmp_path):
    (tmp_path / "chapter.md").write_text(CHAPTER)
    from_wheel(*QUIZ)
    assert [tag for tag, _ in Page(tmp_path / "quiz.html").tags].count("mark") == 20


def test_the_readme_shows_real_output(cli, capsys):
    exec(PROGRAM, {})
    assert capsys.readouterr().out == OUTPUT
    (row,) = rows_of(cli(*ASK)[1])
    assert row["question"].startswith("When ")


def test_fine_tuning_learns_words_that_the_model_lacks(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{name} fired a zorvish kiln.;kiln;Whatsoever did {name} fire?" for name in "BCDEFGH"]
    Path("mine.csv").write_text("\r\n".join(["Context;Answer;Question", *rows]), "utf-16")
    limits = "xent.max_steps=15", "xent.eval_every=15", "xent.learning_rate=0.002", "batch_size=5"
    status, out, error = cli(*TUNE, *(f"--config.{limit}" for limit in limits))
    assert status == 0, error
    assert re.fullmatch(r"whatsoever did . fire \?", json.loads(out)["questions"][0]["question"])
    old, new = (load_model(path).architecture.vocabulary for path in (BUNDLED, Path("runs/mine")))
    assert set(old.words) <= set(new.words) and "zorvish" in set(new.words) - set(old.words)
    assert new.words[old.outputs : new.outputs] == ("whatsoever",)


def test_a_model_of_the_users_keeps_the_name_bundled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bundled").mkdir()
    assert model_folder(Path("bundled")) == BUNDLED
    Path("bundled/model.safetensors").touch()
    assert model_folder(Path("bundled")) == Path("bundled")


def test_the_card_counts_its_sample():
    with (ROOT / "docs" / "model-card-sample.csv").open(encoding="utf-8", newline="") as lines:
        counts = Counter((x["model"], x["model_labelled_verdict"]) for x in csv.DictReader(lines))
    card = (ROOT / "docs" / "model-card.md").read_text(encoding="utf-8").lower()
    assert counts.total() == 400
    bundled, best = (counts[f"{model} --verify", "usable"] for model in ("bundled", "best"))
    assert f"{bundled} of the bundled model's questions are usable, and {best} of" in card
    for _, verdict in counts:
        assert f"| {verdict} | {counts['bundled', verdict]} | {counts['best', verdict]} |" in card
