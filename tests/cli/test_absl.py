"""absl's flags and JAX's. Setting one lasts for a process, so most of these start their own."""

import json
import re

import pytest

from qg_jax.cli.parser import parse
from tests.runs import outcome, python

PREFIX = r"[IW]\d{4} [\d:.]+ +\d+ \S+:\d+\] "
# Stands in for a command, so that no test waits for a model.
PROGRAM = """
import logging, sys
from qg_jax import main
from qg_jax.cli import score

def run(flags, overrides):
    for name in ("qg_jax.part", "library"):
        for level in ("debug", "info", "warning"):
            getattr(logging.getLogger(name), level)("%s %s", name, level)
    if "jax" in sys.modules:
        return float(sys.modules["jax"].numpy.log(-1.0))
    return {"input": str(flags.input)}

score.run = run
main.run()
"""


def started(*arguments):
    return outcome(python("-c", PROGRAM, *arguments))


def test_without_flags_the_log_is_bare_and_libraries_only_warn():
    status, out, error = started("score", "--input=a")
    assert (status, json.loads(out)) == (0, {"input": "a"})
    assert error == "qg_jax.part info\nqg_jax.part warning\nlibrary warning\n"


@pytest.mark.parametrize(
    ("line", "ours", "theirs", "prefix"),
    [
        ("--verbosity -1 score", "warning", "warning", ""),
        ("score -v 1", "debug info warning", "debug info warning", PREFIX),
        ("score --logger_levels=qg_jax:ERROR,library:INFO", "", "info warning", ""),
        ("score --showprefixforinfo", "info warning", "warning", PREFIX),
    ],
)
def test_the_logging_flags_choose_the_lines(line, ours, theirs, prefix):
    lines = [f"qg_jax.part {x}" for x in ours.split()] + [f"library {x}" for x in theirs.split()]
    assert re.fullmatch("".join(f"{prefix}{x}\n" for x in lines), started(*line.split())[2])


@pytest.mark.parametrize("also", [False, True])
def test_the_log_goes_to_a_file_in_log_dir(tmp_path, also):
    status, _, error = started("score", f"--log_dir={tmp_path}/new", f"--alsologtostderr={also}")
    kept = (tmp_path / "new" / "qg-jax.INFO").read_text()
    assert status == 0 and re.match(f"{PREFIX}qg_jax.part info\n", kept)
    assert kept.endswith("] library warning\n") and error == (kept if also else "")


def test_a_flag_of_jax_takes_effect_from_a_flag_file(tmp_path):
    (path := tmp_path / "flags").write_text("--jax_debug_nans=true\n")
    status, _, error = started(f"--flagfile={path}", "score")
    assert status == 1 and "FloatingPointError: invalid value (nan)" in error


def test_a_flag_file_stands_for_its_lines(tmp_path):
    inner, outer = tmp_path / "inner", tmp_path / "outer"
    inner.write_text("--config.seed=1\n--config.buckets=2\n")
    outer.write_text(f"# A note.\nevaluate\n\n--model=my run\n--flagfile={inner}\n")
    flags, overrides = parse(["--config.buckets=9", "--flagfile", str(outer), "--config.seed=3"])
    assert (flags.command, flags.model.name) == ("evaluate", "my run")
    assert overrides == {"seed": "3", "buckets": "2"}


def test_a_text_may_look_like_a_flag_of_absl():
    flags, _ = parse(["generate", "--text", "-v", "--answer", "-h"])
    assert (flags.text, flags.answer) == ("-v", "-h")


def test_the_full_help_has_the_flags_of_both(cli):
    status, out, _ = cli("--helpfull")
    assert status == 0 and all(name in out for name in ("generate", "--log_dir", "jax_debug_nans"))
