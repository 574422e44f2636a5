import re
from pathlib import Path

import pytest

from qg_jax import config
from qg_jax.cli.parser import parse
from qg_jax.data.settings import DataSettings
from qg_jax.evaluation.evaluate import warn_of_leak
from qg_jax.runtime import assets
from qg_jax.settings import flatten
from tests.runs import ROOT, outcome, python

TUNED_BERT = "--config=sta --config.data.split=demo --config.model.bert=tuned"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "train needs --config"),
        ("--workdir=empty", "empty holds no run"),
        ("fly", "invalid choice: 'fly'"),
        ("--config=nope.py", "There is no config nope.py"),
        ("--config=demo --wrokdir=x", "unrecognized arguments: --wrokdir"),
        ("--config=demo --config.xent.max_step=3", "Did you mean xent.max_steps?"),
        ("--config=demo --config.hops=3", "Did you mean model.hops?"),
        ("--config=demo --config.model=3", "There is no config key model"),
        ("--config=demo --config.seed", "--config.seed needs a value"),
        ("--config=demo --config.seed=1.5", "seed must be a whole number, not '1.5'"),
        ("--config=demo --config.batch_size=-1", "batch_size must be 0 or more"),
        ("--config=demo --config.xent.max_steps=0", "xent.max_steps must be 1 or more"),
        ("--config=demo --config.xent.learning_rate=nan", "must be a number, not nan"),
        ("--config=demo --config.model.hidden_size=301", "must be even"),
        ("--config=demo --config.model.word_dropout=1", "under 1"),
        ("--config=demo --config.decode.min_words=50", "more than decode.max_words"),
        ("--config=demo --config.data.split=song", "one of zhou, du"),
        ("--config=sta --config.data.test=gone.jsonl", "data.test: gone.jsonl does not exist"),
        ("--config=demo --config.data.vectors=gone.txt", "gone.txt is not a file"),
        ("--config=demo --config.data.parser=gone", "gone is not a file"),
        ("--config=demo --stop_after_minutes=0", "must be more than 0"),
        ("--config=demo --tokenized", "train does not take --tokenized"),
        ("--config=demo --config.dtype=float16", "one of auto, float32, bfloat16"),
        ("--config=sta_rl --config.scst.beam_samples=true", "needs scst.baseline=samples"),
        ("--config=demo --config.accumulation_steps=17", "more than the batch's 16 examples"),
        ("--config=demo --num_processes=2", "need --coordinator"),
        ("--config=demo --coordinator=nowhere", "must be HOST:PORT or auto"),
        ("--config=demo --coordinator=127.0.0.1:1 --num_processes=2 --process_id=2", "0 to N-1"),
        ("--config=sta", "train-v1.1.json is not under QG_JAX_DATA"),
        ("evaluate --model=gone", "neither a model folder nor a workdir"),
        ("--config=demo --config.model.features=maybe", "must be true or false"),
        ("--config=ablations", "Name a row"),
        ("--config=ablations:gnn", "There is no row gnn"),
        ("--config=ablations:seq2seq --config.model.graph=dynamic", "needs a graph network"),
        (f"{TUNED_BERT} --config.model.bert_name=/gone", "nor a model's"),
        ("train extra --config=demo", "unrecognized arguments: extra"),
        ("--config=transformer:copy --config.model.graph=dynamic", "for the graph2seq family"),
        ("--config=sta --config.model.copy=false", "for the transformer family"),
        ("--config=transformer:elmo --config.model.bert=frozen", "the same slot"),
        ("--config=transformer --config.model.heads=3", "must divide"),
        ("--config=sta --config.model.placeholders=true", "need model.output_words"),
        ("--config=transformer:ph --config.model.subwords=99", "does not go with"),
        ("generate", "either --text or --input"),
        ("generate --text", "--text needs a value"),
        ("generate --text=Hi. --model=gone", "gone is neither a model folder"),
        ("generate --text=Hi. --answer -5", "--text: the answer '-5' is not in"),
        ("generate --text=Hi. --answer_start=9", "past the last word"),
        ("generate --text=Hi. --n_best=51", "50 at most"),
        ("generate --text=Hi. --format=pdf", "invalid choice"),
        ("generate --text=Hi. --output=gone/a.csv", "a folder that exists"),
        ("generate --input=gone.md", "gone.md: No such file"),
        ("--config=demo --config.init_from=gone", "init_from: gone is neither"),
        ("sweep", "sweep needs --table"),
        ("sweep --table=table9", "There is no table table9"),
        ("sweep --table=hops --config.model.hops=2", "would do nothing"),
        ("sweep --table=seeds --seeds=0", "1 or more"),
        ("report", "needs one path or more"),
        ("report gone", "neither a workdir nor a folder of workdirs"),
        ("bench --kinds=xent,fly", "not 'fly'"),
        ("--config=demo --workdir=gs://b/run", "--workdir: it must be a path on this machine"),
        ("sweep --table=hops --workdir=gs://b/run", "mount the storage (with gcsfuse"),
        ("--config=demo --workdir=file:///run", "Give the path without file://"),
        ("generate --text=Hi. --output=s3://b/a.csv", "not the URL s3://b/a.csv"),
        ("pack --model=bundled --output=GS://b/m", "not the URL GS://b/m"),
        ("evaluate --model=hf://a/b", "not the URL hf://a/b"),
        ("report gs://b/runs", "not the URL gs://b/runs"),
        ("--config=demo --config.init_from=gs://b/m", "init_from must be a path"),
        ("--config=demo --config.data.dev=gs://b/d.csv", "data.dev must be a path"),
        ("--config=demo --config.data.parser=gs://b/p", "data.parser must be a path"),
        ("--config=demo --config.data.vectors=gs://b/v", "data.vectors must be a path"),
        (f"{TUNED_BERT} --config.model.bert_name=gs://b", "not the URL"),
        ("--flagfile=gone.flags", "Unable to open flagfile"),
        ("--flagfile", "--flagfile with no argument"),
        ("score --verbosity=loud", "--verbosity=loud"),
        ("score --stderrthreshold=loud", "must be one of"),
        ("score --log_dir", "Missing value for flag --log_dir"),
        ("score --jax_debug_nan", "unrecognized arguments: --jax_debug_nan"),
        ("score", "score needs --input"),
        ("score --input=gone.jsonl", "gone.jsonl: No such file"),
        ("bench --synthetic --baseline=gone.json", "gone.json: No such file"),
    ],
)
def test_a_mistake_gets_status_2_and_its_cause(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, out, error = cli(*arguments.split())
    assert (status, out) == (2, "") and message in error
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("c.model.hopz = 2", "no config key model.hopz"),
        ("c.xent.forcing = 1.5", "xent.forcing must be from 0 to 1"),
        ("c.seed = 'one'", "mine.py: TypeError"),
        ("c = {}", "must return an ml_collections.ConfigDict"),
        ("c c", "mine.py: SyntaxError"),
    ],
)
def test_a_mistake_in_a_config_file(cli, tmp_path, body, message):
    path = tmp_path / "mine.py"
    path.write_text(
        f"from qg_jax.config import load\ndef get_config():\n c = load('demo')\n {body}\n return c"
    )
    status, _, error = cli("prepare", "--config", path)
    assert status == 2 and message in error


@pytest.mark.parametrize("variable", ["QG_JAX_CACHE", "QG_JAX_DATA"])
def test_a_url_in_a_variable_is_refused(cli, tmp_path, monkeypatch, variable):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(variable, "gs://b/folder")
    status, _, error = cli("--config=sta")
    assert status == 2 and f"{variable} must be a path" in error
    assert list(tmp_path.iterdir()) == []


def test_a_path_that_only_resembles_a_url_is_taken(tmp_path):
    for path in (tmp_path / "gs:" / "b" / "run", "C://runs", "runs/http://a"):
        assert parse([f"--workdir={path}"])[0].workdir == Path(path)


def test_a_config_file_takes_an_argument_and_overrides_come_last(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "from qg_jax.config import defaults\n"
        "def get_config(name):\n c = defaults()\n c.seed = c.model.hops = len(name)\n return c"
    )
    settings = config.resolve(f"{path}:seven", {"seed": "9", "scst.learning_rate": "1"})
    assert (settings.model.hops, settings.seed, settings.scst.learning_rate) == (5, 9, 1.0)


def test_sta_rl_has_the_settings_of_appendix_b():
    settings = config.resolve("sta_rl", {})
    appendix = {
        "data.vocab_size": 70_000,
        "model.hidden_size": 300,
        "model.hops": 3,
        "model.word_dropout": 0.4,
        "model.rnn_dropout": 0.3,
        "xent.coverage_weight": 0.4,
        "xent.learning_rate": 1e-3,
        "xent.clip_norm": 10,
        "xent.halve_after": 3,
        "xent.stop_after": 10,
        "scst.learning_rate": 1e-5,
        "scst.rl_weight": 0.99,
        "decode.beam_size": 5,
    }
    assert appendix.items() <= flatten(settings).items()
    assert settings.scst.max_steps > 0 and config.resolve("sta", {}).scst.max_steps == 0
    assert settings.rows_per_batch == 50
    assert config.resolve("sta_rl", {"data.split": "du"}).rows_per_batch == 60


def test_overrides_give_a_run_its_own_name():
    assert config.run_name("sta_rl", {}) == "sta_rl"
    a = config.run_name("sta", {"seed": "1", "buckets": "2"})
    assert a == config.run_name("sta", {"buckets": "2", "seed": "1"})
    assert a.startswith("sta-") and a != config.run_name("sta", {"seed": "2", "buckets": "2"})


@pytest.mark.parametrize(
    "trained_on, tested_on, warns",
    [
        ({"split": "zhou"}, {"split": "du"}, True),
        ({"split": "zhou"}, {"split": "zhou"}, False),
        ({"split": "du"}, {"split": "du"}, False),
        ({"split": "zhou", "train": "mine.csv"}, {"split": "du"}, False),
        ({"split": "zhou"}, {"split": "du", "test": "mine.csv"}, False),
    ],
)
def test_only_a_du_score_of_a_zhou_model_comes_with_a_warning(trained_on, tested_on, warns, caplog):
    warn_of_leak(DataSettings(**trained_on), DataSettings(**tested_on))
    assert ("holds the Du split's test articles" in caplog.text) == warns


def help_of(cli, *command):
    status, out, _ = cli(*command, "--help")
    assert status == 0
    return " ".join(out.split())


def test_each_command_has_help_with_the_flags_that_the_docs_list(cli):
    page = (ROOT / "docs" / "command-line.md").read_text()
    rows = re.findall(r"^\| `([a-z]+)[^|]*\| (`--[^|]*)\|", page, re.MULTILINE)
    overview = help_of(cli)
    assert len(rows) == 12 and "--config.KEY=VALUE" in overview
    shared = {"--help", "--version", "--coordinator", "--num_processes", "--process_id"}
    for command, listed in rows:
        assert f" {command} " in overview
        flags = set(re.findall(r"--[a-z_]+", help_of(cli, command))) - shared
        assert flags == set(re.findall(r"--[a-z_]+", listed)), command


@pytest.mark.parametrize(
    "line",
    ["report a b --output score", "--output score report a b", "report a --output=score b"],
)
def test_flags_may_stand_anywhere(line):
    flags, _ = parse(line.split())
    assert (flags.command, flags.paths, flags.output.name) == (
        "report",
        [Path("a"), Path("b")],
        "score",
    )


def test_a_mistake_is_told_before_any_model_code_loads():
    loaded = "{'jax', 'tqdm'} & sys.modules.keys()"  # tqdm would miss the variables set for it.
    script = "from qg_jax.main import main; import sys; main(['--config=sta', '--config.x=1'])"
    status, out, error = outcome(python("-c", f"{script}; print({loaded})"))
    assert (status, out) == (0, "set()\n") and "no config key x" in error


def test_an_unwritable_cache_names_its_variable(cli, tiny, tmp_path, monkeypatch):
    (tmp_path / "spacy").symlink_to(assets.cache_dir() / "spacy")
    (tmp_path / "prepared").touch()  # Unlike a folder's mode, this stops root too.
    monkeypatch.setenv("QG_JAX_CACHE", str(tmp_path))
    status, _, error = cli("prepare", *tiny)
    assert status == 2 and "Set QG_JAX_CACHE" in error
