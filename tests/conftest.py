import importlib.metadata
import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import submitit  # noqa: F401  Its import closes the log handlers made before it, and their streams.

from qg_jax import QuestionGenerator
from qg_jax.bench import census
from qg_jax.data import templates
from qg_jax.errors import UserError
from qg_jax.main import main
from qg_jax.runtime import assets, memory, tuning
from qg_jax.text import treebank
from tests import pretrained

SQUAD = Path(os.environ.get("QG_JAX_DATA") or Path(__file__).parents[2] / "shared" / "squad")


def pytest_configure(config):
    """Gives the tests, and their subprocesses, a scratch cache.

    It shares the pipelines with the user's, and keeps its compiled programs there for the next run.
    """
    memory.collect_seldom()
    if hasattr(config, "workerinput"):
        return
    for name in ("en_core_web_sm", "en_core_web_lg"):
        assets.fetch_pipeline(name)
    scratch = Path(tempfile.mkdtemp(prefix="qg_jax_tests_"))
    config.add_cleanup(lambda: shutil.rmtree(scratch))
    (scratch / "spacy").symlink_to(assets.cache_dir() / "spacy")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(assets.cache_dir() / "compiled-for-tests")
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
    os.environ["QG_JAX_CACHE"] = str(scratch)
    os.environ["JAVA_HOME"] = str(scratch)  # No METEOR, which takes seconds to start each time.
    # Tiny models spend their time compiling, not running.
    os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
    if importlib.metadata.version("jaxlib").startswith("0.10."):  # An unknown flag is fatal.
        os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
        # Splitting a program to compile it in parallel is extra work when every core has a worker.
        os.environ["XLA_FLAGS"] += " --xla_cpu_parallel_codegen_split_count=1"


@pytest.fixture(autouse=True)
def no_publishers(monkeypatch):
    """A test that wants a download points these at its own server."""
    for name in ("SQUAD_URL", "DU_URL", "ZHOU_URL", "ZHOU_COPY_URL"):
        monkeypatch.setattr(f"qg_jax.data.squad.{name}", "file:///no-downloads-in-tests")
    monkeypatch.delenv("QG_JAX_DATA", raising=False)


@pytest.fixture(params=["cpu", "gpu"])
def forms(request):
    """Runs a test with a CPU's forms, and again with an accelerator's."""
    with tuning.forced(tuning.PLATFORMS[request.param]):
        yield


@pytest.fixture
def h100():
    try:
        return census.device("h100")
    except UserError as error:
        pytest.skip(str(error))


@pytest.fixture
def squad_dir(monkeypatch):
    if not (SQUAD / "zhou").is_dir():
        pytest.skip("needs SQuAD and its splits; set QG_JAX_DATA")
    monkeypatch.setenv("QG_JAX_DATA", str(SQUAD))
    return SQUAD


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    cache.mkdir()
    (cache / "spacy").symlink_to(assets.cache_dir() / "spacy")
    monkeypatch.setenv("QG_JAX_CACHE", str(cache))
    return cache


@pytest.fixture
def cli(capsys):
    """Runs a command line in this process, and gives (status, stdout, stderr)."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def generator():
    return QuestionGenerator.load()


@pytest.fixture
def generate(cli, generator, monkeypatch):
    """The command, with the session's own compiled steps. Gives (status, stdout, stderr)."""
    monkeypatch.setattr("qg_jax.generation.generate.Pipeline", lambda *_, **__: generator._pipeline)
    return lambda *flags: cli("generate", *flags)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The flags of a tiny two-stage run on files, with 16-d vectors in GloVe's format."""
    folder = tmp_path_factory.mktemp("tiny")
    words = set()
    # Dev and test have different rows, so that a choice made on test would show.
    for part, span in (("train", slice(30)), ("dev", slice(7)), ("test", slice(7, 14))):
        lines = []
        for row in templates.rows("train")[span]:
            text, (start, end) = row.passage.text, row.answer
            fields = {"id": f"{part}-{len(lines)}", "context": text, "question": row.question}
            lines.append(json.dumps(fields | {"answer": text[start:end], "answer_start": start}))
            words.update(treebank.tokenize(f"{text} {row.question}"))
        (folder / f"{part}.jsonl").write_text("\n".join(lines))
    random = np.random.default_rng(0)
    (folder / "glove.txt").write_text(
        "".join(f"{word} {' '.join(map(str, random.normal(size=16)))}\n" for word in sorted(words))
    )
    overrides = {
        **{f"data.{part}": folder / f"{part}.jsonl" for part in ("train", "dev", "test")},
        "data.vectors": folder / "glove.txt",
        "batch_size": 8,
        "dtype": "float32",
        "model.hidden_size": 16,
        "model.hops": 1,
        "xent.learning_rate": 0.02,
        "xent.max_steps": 60,
        "xent.eval_every": 20,
        "scst.max_steps": 6,
        "decode.max_words": 12,
    }
    return ["--config=sta_rl", *(f"--config.{key}={value}" for key, value in overrides.items())]


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    return pretrained.write_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def original(tiny, tmp_path_factory):
    """The workdir of that run, on one device and never interrupted."""
    workdir = tmp_path_factory.mktemp("original")
    assert main([*tiny, f"--workdir={workdir}"]) == 0
    return workdir


@pytest.fixture
def finished(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")
