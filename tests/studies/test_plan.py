"""Which runs a sweep has."""

import itertools
import json

import pytest

from qg_jax import config
from qg_jax.studies.plan import plan


@pytest.fixture
def planned(cli, tmp_path):
    """The config of each run by its name, or else the error."""

    def run(*flags):
        status, out, error = cli(
            "sweep", "--config=sta_rl", "--dry_run", "--workdir", tmp_path, *flags
        )
        return error if status else {name: row["config"] for name, row in json.loads(out).items()}

    return run


def test_rows_apply_over_any_base():
    base = config.resolve("dyn_bert_rl", {"model.hops": "2", "scst.max_steps": "9", "seed": "5"})
    runs = {run.name: run for run in plan(base, [], "table5", [], 2)}
    assert len(runs) == 40 and runs["gcn-seed6"].settings.seed == 6
    model, scst = runs["sta"].settings.model, runs["sta"].settings.scst
    assert (model.graph, model.bert, model.hops, scst.max_steps) == ("static", "none", 2, 0)
    assert runs["sta_rl-seed6"].settings.scst.max_steps == 9
    assert runs["sta_rl-seed6"].stage_one == runs["sta-seed6"]
    seeds = plan(base, [], "seeds", [], None)
    assert [run.name for run in seeds] == ["base", "base-seed6", "base-seed7"]
    assert seeds[0].settings == base


def test_a_grid_has_every_combination(planned):
    runs = planned("--grid", "model.hops=1,2", "--grid=xent.learning_rate=1e-3, 3e-4", "--seeds=2")
    found = [(x["seed"], x["model"]["hops"], x["xent"]["learning_rate"]) for x in runs.values()]
    assert found == list(itertools.product([0, 1], [1, 2], [1e-3, 3e-4]))
    assert list(runs)[-1] == "model.hops=2+xent.learning_rate=3e-4-seed1"
    runs = planned("--table=table5", "--rows=sta,gcn", "--grid=seed=4,7")
    assert [(name, x["seed"], x["model"]["graph_net"]) for name, x in runs.items()][1:3] == [
        ("sta+seed=7", 7, "biggnn"),
        ("gcn+seed=4", 4, "gcn"),
    ]


def test_a_value_never_leads_out_of_the_sweeps_folder():
    grid = {"data.train": ["../../a.csv", 300 * "b", 301 * "b"]}
    names = [run.name for run in plan(config.resolve("sta", {}), [], None, [], None, grid)]
    assert len(set(names)) == 3 and all("/" not in name and len(name) < 120 for name in names)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "Name;model.hops;model.features\r\nshort;1;\r\nbare; ;FALSE\r\n"),
        (
            "t.jsonl",
            '{"name": "short", "model.hops": 1}\n{"name": "bare", "model.features": false}',
        ),
    ],
)
def test_a_table_comes_from_a_file(planned, tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-16")
    runs = planned("--table", tmp_path / name, "--config.model.hops=5")
    found = {name: (x["model"]["hops"], x["model"]["features"]) for name, x in runs.items()}
    assert found == {"short": (1, True), "bare": (5, False)}


def test_each_bad_row_of_a_table_is_named(planned, tmp_path):
    (path := tmp_path / "t.csv").write_text("name,model.hops,hop\na,1,\na,2,\n../b,1,\nc,x,\nd,1,2")
    causes = "stands twice", "cannot be that of a folder", "whole number", "no config key hop"
    lines = planned("--table", path).splitlines()
    for n, (line, cause) in enumerate(zip(lines, causes, strict=True), 3):
        assert f"t.csv, line {n}:" in line and cause in line


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--grid=model.hops", "a key and its values"),
        ("--grid=model.hop=1", "Did you mean model.hops"),
        ("--grid=model.hops=1,-1", "The row model.hops=-1: model.hops must be 1 or more"),
        ("--grid=model.hops=1,1", "would share the folder"),
        ("--grid=seed=1 --grid=seed=2", "names a key twice"),
        ("--grid=seed=1,2 --seeds=2", "--seeds cannot go with"),
        ("--grid=model.hops=1,2 --config.model.hops=3", "would do nothing"),
        ("--grid=model.hops=1,2 --table=hops", "a row of hops sets it"),
        ("--grid=model.hops=1,2 --config.init_from=bundled", "init_from fixes"),
        ("--grid=model.hops=1,2 --rows=a", "--rows picks from a --table"),
    ],
)
def test_a_grid_that_cannot_be_meant_is_refused(planned, flags, cause):
    assert cause in planned(*flags.split())
