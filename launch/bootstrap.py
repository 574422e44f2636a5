"""Installs the project into .venv, then runs the demo, the tests or the linters.

    python3 launch/bootstrap.py demo | finetune | test | lint | install [ARGUMENTS ...]

It needs only Python 3.11 or newer. Further arguments go to qg-jax or pytest. JAX is installed for
the GPU or TPU that is there, or as QG_JAX_BUILD says: cuda13, cuda12, tpu or cpu.
"""

from __future__ import annotations  # So that an old Python gets as far as being told so.

import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TASKS = {
    "demo": [["qg_jax.main", "--config=configs/demo.py"]],
    "finetune": [["qg_jax.main", "--config=configs/finetune.py"]],
    "test": [["pytest", "--numprocesses=2", "--dist=worksteal"]],
    "lint": [["ruff", "check", "."], ["ruff", "format", "--check", "."], ["mypy"]],
    "install": [],
}
# Each of JAX's extras, and the package that it brings to drive the device.
BUILDS = {"cuda13": "jax_cuda13_plugin", "cuda12": "jax_cuda12_plugin", "tpu": "libtpu", "cpu": ""}
# The least driver and compute capability, from https://docs.jax.dev/en/latest/installation.html.
CUDA_NEEDS = {"cuda13": (580, 7.5), "cuda12": (525, 5.2)}
PCI_DEVICES = Path("/sys/bus/pci/devices")
# As JAX finds them itself. The vendor alone would also match a cloud machine's network card.
GOOGLE, TPU_CHIPS = "0x1ae0", {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}


def say(message: str) -> None:
    print(message, file=sys.stderr)


def call(*command: object) -> None:
    status = subprocess.call([str(part) for part in command], cwd=ROOT)
    if status:
        sys.exit(status)


def wanted_build() -> str:
    """One of BUILDS, or nothing if this machine has no use for an accelerator's."""
    if chosen := os.environ.get("QG_JAX_BUILD"):
        if chosen not in BUILDS:
            say(f"error: QG_JAX_BUILD must be one of {', '.join(BUILDS)}, not {chosen!r}.")
            sys.exit(2)
        return chosen
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return ""
    return "tpu" if has_tpu() else cuda_build()


def has_tpu() -> bool:
    return any(
        vendor.read_text().strip() == GOOGLE
        and vendor.with_name("device").read_text().strip() in TPU_CHIPS
        for vendor in PCI_DEVICES.glob("*/vendor")
    )


def cuda_build() -> str:
    """The newest that the driver and every GPU allow."""
    if not shutil.which("nvidia-smi"):
        return ""
    if sys.platform != "linux":
        say("The GPU is not used: JAX supports it only on Linux, or under WSL 2.")
        return ""
    query = ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=60, check=False)
        report = (answer.stdout + answer.stderr).strip()
    except (OSError, subprocess.TimeoutExpired) as error:
        report = str(error)
    gpus = re.findall(r"^(\d+)[\d.]*, (\d+\.\d+)$", report, re.MULTILINE)
    for build, (driver, capability) in CUDA_NEEDS.items():
        if gpus and all(int(has) >= driver and float(can) >= capability for has, can in gpus):
            return build
    driver, capability = min(CUDA_NEEDS.values())
    say(
        f"No GPU is used: JAX needs driver {driver} and compute capability {capability}, or newer. "
        f"Asked for both, nvidia-smi says: {report}"
    )
    return ""


def in_the_way_of(build: str) -> list[str]:
    """If another build is installed, every build's packages: CUDA 12's and 13's share files."""
    names = {path.name.partition("-")[0] for path in VENV.glob("lib/*/site-packages/*.dist-info")}
    if not build or names.isdisjoint(set(BUILDS.values()) - {BUILDS[build]}):
        return []
    return sorted(name for name in names if name.startswith(("jax_cuda", "nvidia_", "libtpu")))


def install() -> None:
    """Does nothing if .venv already holds what the project's files and the device ask for."""
    files = b"".join((ROOT / name).read_bytes() for name in ("requirements.txt", "pyproject.toml"))
    stamp = VENV / "installed"
    has = stamp.read_text() if PYTHON.exists() and stamp.exists() else ""
    # A machine without a device keeps the build, since it may share .venv with one that has it.
    build = wanted_build() or has.partition(" ")[2]
    wanted = f"{hashlib.sha256(files + bytes(ROOT)).hexdigest()} {build}".strip()
    if has == wanted:
        return
    say(f"Installing into {VENV}, with JAX for {build or 'cpu'}")
    if not has:
        call(sys.executable, "-m", "venv", VENV)
    stamp.write_text(f"unfinished {build}".strip())
    if others := in_the_way_of(build):
        call(PYTHON, "-m", "pip", "uninstall", "--quiet", "--yes", *others)
    # Most modules are never imported. Python compiles the others on first use, if it may.
    compiling = "--compile" if sys.dont_write_bytecode else "--no-compile"
    pip = PYTHON, "-m", "pip", "install", "--quiet", compiling
    # In one call, so that the pin of JAX decides the version of its plugin too.
    call(*pip, "--requirement", "requirements.txt", f"jax[{build or 'cpu'}]")
    call(*pip, "--no-deps", "--editable", ".")
    stamp.write_text(wanted)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("qg_jax needs Python 3.11 or newer.")
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        say(str(__doc__))
        sys.exit(2)
    if sys.argv[1] in ("test", "lint"):  # They need no GPU, which the target extra would look for.
        os.environ.setdefault("JAX_PLATFORMS", "cpu")
    if sys.argv[1] == "test" and any(map(shutil.which, ("micromamba", "mamba", "conda"))):
        # A build machine may reach package mirrors and nothing else.
        os.environ.setdefault("QG_JAX_PIPELINE_SOURCE", "conda-forge")
    install()
    for command in TASKS[sys.argv[1]]:
        call(PYTHON, "-m", *command, *sys.argv[2:])


if __name__ == "__main__":
    main()
