import json

import pytest

from qg_jax.bench import run as bench
from qg_jax.bench import trials
from qg_jax.runtime import compiler

SIZES = "data.vocab_size=50", "data.max_train_examples=40", "model.hidden_size=8", "batch_size=4"
FLOAT32 = "--config.dtype=float32"
TINY = [f"--config.{flag}" for flag in (*SIZES, "model.hops=1")]


def test_bench_reports_every_kind_beside_a_baseline(cli, tmp_path, monkeypatch):
    # One kind in a real subprocess shows that path; the others save its start-up.
    alone = bench._alone
    monkeypatch.setattr(bench, "_alone", lambda f, *a: alone(f, *a) if "greedy" in a else f(*a))
    monkeypatch.setattr("qg_jax.bench.meters._MATMUL_SECONDS", 0.1)
    (path := tmp_path / "theirs.json").write_text('{"beam": {"examples_per_s": 2.0}}')
    monkeypatch.setattr("qg_jax.bench.timing._LEAST_SECONDS", 0.01)
    monkeypatch.setattr("qg_jax.bench.host._STEPS", 20)
    status, out, error = cli("bench", "--synthetic", "--baseline", path, *TINY, FLOAT32)
    report = json.loads(out)
    assert status == 0
    wanted = {"vocab_size": 50, "batch_size": 4, "hidden_size": 8, "dtype": "float32"}
    assert wanted.items() <= report["workload"].items()
    assert (report["greedy"]["decoder_steps"], report["beam"]["decoder_steps"]) == (41, 12)
    assert 8 < report["xent"]["decoder_steps"] == report["scst"]["decoder_steps"] < 16
    assert report["beam"]["speedup"] == report["beam"]["examples_per_s"] / 2
    assert "speedup" not in report["xent"]
    assert report["xent"]["host_ms_per_step"] > 0
    for kind in bench.KINDS:
        entry = report[kind]
        assert f"| `{kind}` | {entry['examples_per_s']:,.1f} |" in error
        assert 0 < entry["padding_share"] < 1 and entry["peak_rss_mb"] > 100
        rate = entry["examples_per_s"] * entry["needed_gflop_per_example"]
        assert entry["matmul_share"] == pytest.approx(
            rate / report["machine"]["matmul_gflop_per_s"]
        )


@pytest.mark.parametrize("text", ["[]", '{"xent": {"examples_per_s": 0}}', '{"beam": "fast"}'])
def test_a_bad_baseline_is_refused_before_timing(cli, tmp_path, text):
    (path := tmp_path / "theirs.json").write_text(text)
    status, _, error = cli("bench", "--synthetic", "--baseline", path)
    assert status == 2 and "theirs.json" in error and "Timing" not in error


def test_bench_times_questions_from_raw_text(cli, tiny, monkeypatch):
    monkeypatch.setattr(bench, "_alone", lambda f, *a: f(*a))
    monkeypatch.setattr("qg_jax.bench.meters._MATMUL_SECONDS", 0.1)
    monkeypatch.setattr("qg_jax.bench.raw_text._ROWS_PER_BATCH", 3)
    status, out, _ = cli("bench", *tiny, "--kinds=generate", "--batches=1")
    report = json.loads(out)
    assert status == 0 and list(report) == ["workload", "machine", "generate"]
    assert (report["generate"]["questions"], report["generate"]["model"]) == (3, "untrained")


def test_tuning_skips_an_unknown_option_and_later_runs_use_the_best(cli, empty_cache, monkeypatch):
    wide = {"xla_cpu_prefer_vector_width": 512}
    monkeypatch.setattr(bench, "_alone", lambda f, *a: f(*a))
    monkeypatch.setattr(compiler, "_tuned", {})
    monkeypatch.setattr(compiler, "candidates", lambda: {"odd": {"xla_odd": True}, "wide": wide})
    monkeypatch.setattr(trials, "_TURN_SECONDS", 0.001)
    assert trials.fastest({"defaults": 1.0, "a": 0.99}) == "defaults"
    assert trials.fastest({"defaults": 1.0, "a": 0.9, "b": 0.8}) == "b"
    monkeypatch.setattr(trials, "fastest", max)  # By name, since no test depends on a time.
    status, out, error = cli("bench", "--tune", "--synthetic", "--kinds=greedy", *TINY)
    entry = json.loads(out)["greedy"]
    assert status == 0 and entry["best"] == "wide" and "| `greedy` | odd |  | Skipped" in error
    assert "xla_odd" in entry["trials"]["odd"]["skipped"]
    compiler.set_up()
    assert (compiler.options("greedy"), compiler.options("xent")) == (wide, {})
    compiler.options_path().write_text("{")
    compiler.set_up()
    assert compiler.options("greedy") == {}
