"""sweep, report and the rating sheets, on real tiny runs."""

import csv
import html.parser
import json
import shutil

import numpy as np
import pytest
from scipy import stats

from qg_jax import config
from qg_jax.errors import TrainingError
from qg_jax.main import main
from qg_jax.stored.workdir import Workdir
from qg_jax.studies import sweep, tables
from qg_jax.training.curves import read_curves
from qg_jax.training.step import TrainStep
from tests.runs import contents, metrics_of

HOSTILE = "<img src=x onerror=alert(1)> $a_b$ | z"


@pytest.fixture(scope="module")
def swept(tiny, tmp_path_factory):
    """(flags, folder, the stage of every step taken) of a sweep that was stopped once."""
    folder, steps, call = tmp_path_factory.mktemp("sweep"), [], TrainStep.__call__
    flags = ["sweep", *tiny, "--table=table5", "--rows=sta_rl,sta", f"--workdir={folder}"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TrainStep, "__call__", lambda x, *a: steps.append(x.stage) or call(x, *a))
        assert main([*flags, "--stop_after_minutes=1e-6"]) == 0
        assert not (folder / "sta" / "metrics.json").exists()
        assert main(flags) == 0
    return flags, folder, steps


def test_a_sweep_resumes_reuses_stage_one_and_skips_what_is_finished(cli, swept, original):
    flags, folder, steps = swept
    assert steps == 60 * ["xent"] + 6 * ["scst"]
    assert list(metrics_of(folder / "sta")["run"]["stages"]) == ["xent"]
    digests = (metrics_of(x)["run"]["final_weights_sha256"] for x in (folder / "sta_rl", original))
    assert len(set(digests)) == 1
    before = contents(folder)
    status, out, _ = cli(*flags)
    assert status == 0 and contents(folder) == before
    assert {name: row["found"] for name, row in json.loads(out).items()} == dict.fromkeys(
        ("sta", "sta_rl"), "finished"
    )
    assert (
        json.loads(cli(*flags, "--config.xent.max_steps=70", "--dry_run")[1])["sta"]["found"]
        == "unfinished"
    )
    assert "another config" in cli(*flags, "--config.model.hops=2")[2]


def test_the_new_rows_of_an_old_sweep_keep_to_its_recipe(cli, swept, tmp_path):
    flags, folder, _ = swept
    shutil.copytree(folder / "sta", tmp_path / "sta")
    for path in (tmp_path / "sta" / "config.json", tmp_path / "sta" / "model" / "config.json"):
        stored = json.loads(path.read_text())
        assert stored["model"].pop("unknown_words") == "zero"
        path.write_text(json.dumps(stored | {"format_version": 2}))
    status, out, error = cli(*flags[:-1], "--workdir", tmp_path, "--dry_run")
    assert status == 0 and "Keeping model.unknown_words=token" in error
    rows = json.loads(out)
    assert rows["sta"]["found"] != "new" and rows["sta_rl"]["found"] == "new"
    assert [row["config"]["model"]["unknown_words"] for row in rows.values()] == 2 * ["token"]


def test_a_failed_row_does_not_stop_the_others(cli, tiny, tmp_path, monkeypatch):
    tried = []

    def fail(settings, *_):
        tried.append(settings.model.hops)
        raise TrainingError("not finite")

    monkeypatch.setattr(sweep, "train", fail)
    flags = [flag for flag in tiny if "hops" not in flag]
    status, _, error = cli("sweep", *flags, "--table=hops", "--workdir", tmp_path)
    assert (status, tried) == (1, [1, 2, 3, 4, 5, 6]) and "hops_6: not finite" in error


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())


def variant(workdir, target, edit):
    """A copy of a run, without its model, as if another config had given the same results."""
    shutil.copytree(workdir, target, ignore=shutil.ignore_patterns("model"))
    (target / "config.json").write_text((target / "config.json").read_text().replace(*edit))
    return target


def test_a_report_has_scores_plots_and_cases_and_keeps_text_as_text(cli, swept, tmp_path):
    _, folder, _ = swept
    variant(folder / "sta", tmp_path / "more" / HOSTILE, ('"hops": 1', '"hops": 3'))
    again = variant(folder / "sta", tmp_path / "more" / "again", ('"seed": 0', '"seed": 1'))
    (metrics := metrics_of(again))["run"]["data_caveats"] = ["A file is rebuilt."]
    (again / "metrics.json").write_text(json.dumps(metrics))
    (variant(folder / "sta", tmp_path / "more" / "late", ("", "")) / "metrics.json").unlink()
    status, out, _ = cli("report", folder, tmp_path / "more", "--output", tmp_path / "r.html")
    assert status == 0 and json.loads(out)["table"] == str(tmp_path / "r.md")
    page, table = Page(tmp_path / "r.html"), (tmp_path / "r.md").read_text()
    assert {"Learning curves", "Hops", "Seeds", "Case study", HOSTILE} <= set(page.texts)
    assert not {"img", "script", "link"} & {tag for tag, _ in page.tags}
    assert all(
        value.startswith("#") for _, own in page.tags for key, value in own.items() if "href" in key
    )
    rows = {
        cells[0]: cells[1:]
        for line in reversed(table.splitlines())
        if (cells := line[2:-2].split(" | "))
    }
    for name in ("sta", "sta_rl"):
        assert rows[name][0].startswith(
            f"{metrics_of(folder / name)['test']['per_example']['bleu4']:.2f} ("
        )
    assert rows["sta_rl"][-2:] == ["G2S_sta+RL", "BLEU-4 17.49 (zhou)"]
    assert rows["again"][1:4] == ["+0.00 (+0.00 to +0.00)", "1.000", "not computed"]
    assert "| again | A file is rebuilt. |" in table and "A file is rebuilt." in page.texts
    assert "Not finished: late" in table and "<img" not in table.replace("\\<", "")

    assert sum(tag == "details" for tag, _ in page.tags) == 2 * 3
    assert any(own.get("class") == "arc" for _, own in page.tags)
    cells = [own for tag, own in page.tags if tag == "td" and "title" in own]
    steps = sum(own.get("class") == "gate" for own in cells)
    assert sum(float(own["title"]) for own in cells if "class" not in own) == pytest.approx(
        steps, rel=0.03
    )


def test_a_run_is_compared_with_a_model_and_with_a_file_of_questions(cli, original, tmp_path):
    lines = (original / "predictions.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in reversed(lines)]
    perfect = fill(
        tmp_path / "perfect.csv",
        [{"ID": x["id"], "Question": x["reference"].upper()} for x in rows],
    )
    flags = "report", original, "--output", tmp_path / "r.html"
    assert cli(*flags, perfect, "--baseline", original / "model")[0] == 0
    model, run, file = (
        line[2:-2].split(" | ")[1:3] for line in (tmp_path / "r.md").read_text().splitlines()[8:11]
    )
    bleu4 = metrics_of(original)["test"]["per_example"]["bleu4"]
    assert model == [run[0], "baseline"] and run[0].startswith(f"{bleu4:.2f} ")
    assert run[1] == "+0.00 (+0.00 to +0.00)"
    assert file[0] == "100.00 (100.00 to 100.00)" and file[1].startswith(f"{100 - bleu4:+.2f} ")

    for wrong, cause in (
        (rows[1:], "no question for 1 of the 7"),
        ([*rows, rows[0]], "line 9: the id 'test-6' stands twice"),
        ([rows[0] | {"id": "x"}], "line 2: the id 'x' is not tested"),
        ([rows[0] | {"reference": "Why?"}], "the test sets differ"),
    ):
        status, _, error = cli(*flags, fill(tmp_path / "wrong.csv", wrong))
        assert status == 2 and cause in error
    assert "at least one workdir" in cli("report", "bundled", "--output", tmp_path / "r.html")[2]


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("fast", {}),
        ("fast", {"scst.max_steps": "0"}),
        ("sta", {"init_from": "bundled"}),
        ("sta", {"model.residual": "true"}),
        ("transformer:copy", {"init_from": "runs/other"}),
    ],
)
def test_a_model_that_no_paper_had_gets_no_published_score(name, keys):
    assert tables.published_row(config.resolve(name, keys)) is None


def test_a_report_overwrites_no_other_file(cli, swept, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    status, _, error = cli("report", swept[1], "--output", tmp_path / "README.html")
    assert status == 2 and "not a report's" in error


def test_curves_survive_a_resume_and_a_cut_file(swept, original, tmp_path):
    workdir = Workdir(shutil.copytree(swept[1] / "sta", tmp_path / "run"))
    workdir.curves("xent").write_bytes(workdir.curves("xent").read_bytes()[:-9])
    losses = read_curves(workdir, "xent")["loss"]
    assert list(losses) == list(range(1, 61))
    assert losses == read_curves(Workdir(original), "xent")["loss"]


@pytest.fixture
def sheet(cli, swept, tmp_path):
    """(rows, key) of a sheet for two runs, another tool's file, and the references."""
    lines = (swept[1] / "sta" / "predictions.jsonl").read_text().splitlines()
    rival = [json.dumps(json.loads(line) | {"question": "=SUM of What?"}) for line in lines]
    (tmp_path / "rival.jsonl").write_text("\n".join(rival))
    flags = (
        "sheet",
        swept[1],
        tmp_path / "rival.jsonl",
        "--samples=6",
        "--output",
        tmp_path / "s.csv",
    )
    assert cli(*flags)[0] == 0
    assert "exists" in cli(*flags)[2]
    with (tmp_path / "s.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file)), json.loads((tmp_path / "s.key.json").read_text())


def fill(path, rows, delimiter=","):
    with path.open("w", newline="", encoding="utf-16") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return path


def test_a_sheet_is_blind_and_its_ratings_give_means_and_t_tests(cli, sheet, tmp_path):
    rows, key = sheet
    systems = [key["items"][row["item"]]["system"] for row in rows]
    assert len(rows) == 24 and len(set(systems[:8])) > 2
    assert list(rows[0]) == [
        "item",
        "passage",
        "answer",
        "question",
        "syntax",
        "semantics",
        "relevance",
    ]
    assert all(row["answer"].lower() in row["passage"].lower() for row in rows)
    assert sum(row["question"] == "'= sum of what ?" for row in rows) == 6

    ratings = np.random.default_rng(0).integers(1, 6, (2, 24))
    paths = [
        fill(
            tmp_path / f"{n}.csv",
            [row | {"syntax": x, "semantics": 3} for row, x in zip(rows, own, strict=True)][::-1],
            ",;"[n],
        )
        for n, own in enumerate(ratings)
    ]
    status, out, _ = cli("ratings", *paths, "--key", tmp_path / "s.key.json")
    found = json.loads(out)
    assert (status, found["raters"], found["unrated"]) == (0, 2, 48)

    def by_example(system):
        own = [
            (key["items"][row["item"]]["row"], i)
            for i, row in enumerate(rows)
            if systems[i] == system
        ]
        return ratings.mean(axis=0)[[i for _, i in sorted(own)]]

    assert found["means"]["sta"] == {
        "syntax": pytest.approx(by_example("sta").mean()),
        "semantics": 3,
        "relevance": None,
    }
    test, gaps = found["t_tests"][0], by_example("sta") - by_example("sta_rl")
    t = gaps.mean() / gaps.std(ddof=1) * np.sqrt(6)
    assert (test["a"], test["b"], test["t"]) == ("sta", "sta_rl", pytest.approx(t))
    assert test["p"] == pytest.approx(2 * stats.t.sf(abs(t), 5))
    assert found["t_tests"][6]["p"] is None


def test_a_bad_rating_names_its_line(cli, sheet, tmp_path):
    rows, _ = sheet
    edits = {"syntax": 6}, {"syntax": "good"}, {"item": "q1-0000"}, {"item": rows[0]["item"]}
    path = fill(tmp_path / "bad.csv", [row | edit for row, edit in zip(rows, edits, strict=False)])
    status, _, error = cli("ratings", path, "--key", tmp_path / "s.key.json")
    causes = "from 1 to 5", "whole number", "not in the key", "stands twice"
    assert status == 2
    for n, (line, cause) in enumerate(zip(error.splitlines(), causes, strict=True), 2):
        assert f"bad.csv, line {n}:" in line and cause in line
