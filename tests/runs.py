"""Looks into workdirs, and starts real processes."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
ABSENT = ROOT / "tests" / "absent"


def metrics_of(workdir):
    return json.loads((workdir / "metrics.json").read_text())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def steps_in(folder):
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdecimal())


def python(*arguments, cwd=ROOT, **variables):
    path = [variables.get("PYTHONPATH"), ABSENT, os.environ.get("PYTHONPATH")]
    variables["PYTHONPATH"] = os.pathsep.join(str(folder) for folder in path if folder)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, cwd=cwd, env=os.environ | variables, **pipes)


def outcome(process):
    """(status, stdout, stderr). One that hangs is killed."""
    try:
        out, error = process.communicate(timeout=400)
    finally:
        process.kill()
    return process.returncode, out, error


def wait_until(condition, process):
    deadline = time.monotonic() + 400
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, outcome(process)
        time.sleep(0.05)
