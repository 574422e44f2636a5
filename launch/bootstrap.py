"""Installs the project into .venv, then runs a demo, the tests or the linters.

    python3 launch/bootstrap.py finetune | demo | test | lint | install [ARGUMENTS ...]

It needs only Python 3.11 or newer. Further arguments go to qg-jax or pytest.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TASKS = {
    "finetune": [["qg_jax.main", "--config=configs/finetune.py"]],
    "demo": [["qg_jax.main", "--config=configs/demo.py"]],
    "test": [["pytest", "--numprocesses=2", "--dist=worksteal"]],
    "lint": [["ruff", "check", "."], ["ruff", "format", "--check", "."], ["mypy"]],
    "install": [],
}


def call(*command: object) -> None:
    status = subprocess.call([str(part) for part in command], cwd=ROOT)
    if status:
        sys.exit(status)


def install() -> None:
    """Does nothing if .venv already holds what the project's files ask for."""
    files = b"".join((ROOT / name).read_bytes() for name in ("requirements.txt", "pyproject.toml"))
    wanted, stamp = hashlib.sha256(files + bytes(ROOT)).hexdigest(), VENV / "installed"
    if PYTHON.exists() and stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing into {VENV}", file=sys.stderr)
    if not PYTHON.exists() or not stamp.exists():
        call(sys.executable, "-m", "venv", VENV)
    # Most modules are never imported. Python compiles the others on first use, if it may.
    compiling = "--compile" if sys.dont_write_bytecode else "--no-compile"
    pip = PYTHON, "-m", "pip", "install", "--quiet", compiling
    call(*pip, "--requirement", "requirements.txt")
    call(*pip, "--no-deps", "--editable", ".")
    stamp.write_text(wanted)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("qg_jax needs Python 3.11 or newer.")
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        print(__doc__, file=sys.stderr)
        sys.exit(2)
    install()
    if sys.argv[1] == "test":
        os.environ.setdefault("JAX_PLATFORMS", "cpu")  # Or the target extra looks for a GPU.
        if any(map(shutil.which, ("micromamba", "mamba", "conda"))):
            # A build machine may reach package mirrors and nothing else.
            os.environ.setdefault("QG_JAX_PIPELINE_SOURCE", "conda-forge")
    for command in TASKS[sys.argv[1]]:
        call(PYTHON, "-m", *command, *sys.argv[2:])


if __name__ == "__main__":
    main()
