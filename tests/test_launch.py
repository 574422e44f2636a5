"""The launchers, with dry runs and with stand-ins for gcloud and for Slurm's signals."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from launch import local, slurm
from launch.__main__ import main
from launch.job import Job, Process
from tests.runs import ROOT, outcome, python

AWKWARD = "--workdir=my runs/$(touch oops); 'x'"
JOB = ["--config=sta_rl", "--config.seed=3", AWKWARD]


@pytest.fixture
def launch(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!{sys.executable}\nimport json, os, sys\n{body}\n")
    path.chmod(0o755)


def test_a_local_dry_run_shares_the_gpus(launch):
    status, out, _ = launch("local", "--processes=2", "--gpus=4", "--dry_run", *JOB)
    lines = [shlex.split(line) for line in out.splitlines()]
    assert status == 0
    assert [line[0] for line in lines] == ["JAX_LOCAL_DEVICE_IDS=0,1", "JAX_LOCAL_DEVICE_IDS=2,3"]
    assert lines[0][-3] == lines[1][-3] and lines[0][-3].startswith("--coordinator=127.0.0.1:")
    for i, line in enumerate(lines):
        assert line[4:7] == JOB and line[-2:] == ["--num_processes=2", f"--process_id={i}"]


def test_the_processes_get_a_flag_files_lines_and_the_flags_of_absl_and_jax(tmp_path):
    (path := tmp_path / "flags").write_text("--processes=3\n--config=sta\n--jax_debug_nans\n")
    arguments = "local", f"--flagfile={path}", "-v", "1", "--dry_run"
    status, out, error = outcome(python("-m", "launch", *arguments))
    passed_on = [shlex.split(line)[4:8] for line in out.splitlines()]
    assert (status, passed_on) == (0, 3 * [["--config=sta", "--jax_debug_nans", "-v", "1"]]), error


def test_a_local_failure_is_the_status_and_ends_the_rest(monkeypatch):
    monkeypatch.setattr(local, "_GRACE_SECONDS", 0)
    bodies = "import time; time.sleep(1000)", "raise SystemExit(3)"
    assert local._supervise([Process([sys.executable, "-c", body], {}) for body in bodies]) == 3


def test_a_slurm_dry_run_prints_the_script_and_writes_nothing(launch, tmp_path):
    options = "--nodes=3", "--gpus_per_node=8", "--partition=big", "--minutes=90", "--dry_run"
    status, out, _ = launch("slurm", *options, *JOB)
    assert status == 0 and list(tmp_path.iterdir()) == []
    for line in ("nodes=3", "gpus-per-node=8", "partition=big", "time=90", "requeue"):
        assert f"#SBATCH --{line}\n" in out
    tasks = [shlex.split(line) for line in out.split("# Its tasks run:\n")[1].splitlines()]
    assert [task[-1] for task in tasks] == [f"--process_id={i}" for i in range(3)]
    assert all(task[4:7] == JOB and "FIRST-NODE" in task[-3] for task in tasks)


def test_a_run_is_launched_again_by_its_workdir_alone(launch):
    status, out, _ = launch("slurm", "--workdir=runs/begun", "--dry_run")
    assert status == 0 and "--job-name=begun\n" in out and out.endswith("--workdir=runs/begun\n")


def test_a_warned_slurm_task_requeues_only_after_its_run_has_saved(tmp_path, monkeypatch):
    saved, requeued = tmp_path / "saved", []
    body = f"""
import os, signal, sys, time
def save(*_):
    time.sleep(0.2)
    open({str(saved)!r}, "w").close()
    sys.exit(143)
signal.signal(signal.SIGTERM, save)
for process in (os.getpid(), os.getppid()):
    os.kill(process, signal.SIGUSR2)
time.sleep(100)
"""
    monkeypatch.setattr(Job, "process", lambda *_: Process([sys.executable, "-c", body], {}))
    for name, value in {"SUBMITIT_EXECUTOR": "slurm", "SLURM_JOB_ID": "7"}.items():
        monkeypatch.setenv(name, value)
    task = slurm.Task(Job.checked(JOB), nodes=1, per_node=1, gpus=0)
    before = signal.signal(signal.SIGUSR2, lambda *_: requeued.append(saved.exists()))
    try:
        task()
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert requeued == [True] and task.checkpoint().function == task


def test_the_tpu_launcher_runs_what_it_prints_and_keeps_arguments_whole(
    launch, tmp_path, monkeypatch
):
    calls = tmp_path / "calls"
    script(
        tmp_path / "bin" / "gcloud",
        f"print(json.dumps(sys.argv[1:]), file=open({str(calls)!r}, 'a'))",
    )
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    options = "--name=pod", "--zone=z", "--accelerator_type=v5litepod-32", "--runtime_version=v"
    arguments = "tpu", *options, "--env=QG_JAX_DATA=/my data", *JOB
    status, planned, _ = launch(*arguments, "--dry_run")
    assert status == 0 and not calls.exists()
    assert launch(*arguments)[:2] == (0, planned)
    made = [json.loads(line) for line in calls.read_text().splitlines()]
    assert made == [shlex.split(line)[1:] for line in planned.splitlines() if line[0] != "#"]
    assert [call[3] for call in made] == ["create", "ssh", "scp", "scp", "ssh", "ssh"]
    assert all("--worker=all" in call for call in made[1:]) and str(ROOT / "qg_jax") in made[2]
    assert str(ROOT / "requirements.txt") in made[2]
    assert "--constraint source/requirements.txt" in made[-2][-2]

    # The last command, in a real shell. Reading the pipe waits for the detached job.
    home = tmp_path / "qg_jax_job"
    script(
        home / "venv/bin/qg-jax", "print(json.dumps([os.environ['QG_JAX_DATA'], *sys.argv[1:]]))"
    )
    os.mkfifo(home / "job.log")
    subprocess.run(made[-1][-2].removeprefix("--command="), shell=True, check=True)
    received = json.loads((home / "job.log").read_text())
    assert received == ["/my data", *JOB, "--config=source/sta_rl.py", "--coordinator=auto"]


def test_the_pinned_versions_lie_within_the_declared_ranges():
    """The TPU launcher installs the project under both."""
    pins = map(Requirement, (ROOT / "requirements.txt").read_text().splitlines())
    versions = {pin.name: next(iter(pin.specifier)).version for pin in pins}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for wanted in map(Requirement, project["dependencies"]):
        assert wanted.specifier.contains(versions[wanted.name.lower()], prereleases=True), wanted


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("local", "Give the job a --config"),
        ("local bench --config=sta", "Only train, evaluate and sweep"),
        ("local --config=sta --process_id=1", "The launcher sets"),
        ("local --config=sta --gpus=3", "3 GPUs do not divide"),
        ("slurm --config=sta --config.sed=1", "Did you mean seed?"),
        ("slurm --config=sta --minutes=2", "must be shorter than --minutes"),
        ("slurm --workdir=begun --config.sed=1", "Did you mean seed?"),
        ("slurm --flagfile=gone", "Unable to open flagfile"),
        ("slurm --config=sta --verbosity=loud", "--verbosity=loud"),
        ("slurm --config=sta", "There is no sbatch"),
        ("tpu --name=n --zone=z --config=sta --runtime_version=v", "give both"),
        ("tpu --name=n --zone=z --config=sta --env=oops", "NAME=VALUE"),
        ("tpu --name=n --zone=z --config=sta --workdir=gs://b/r", "not the URL gs://b/r"),
        ("tpu --name=n --zone=z --config=sta --env=QG_JAX_CACHE=gs://b", "QG_JAX_CACHE must be"),
        ("slurm --config=sta --logs=gs://b", "--logs must be a path"),
        ("slurm --config=sta --config.init_from=gs://b", "init_from must be a path"),
        ("local sweep --table=hops --config.data.train=s3://b", "data.train must be a path"),
        ("tpu --name=n --zone=z --config=sta", "There is no gcloud"),
    ],
)
def test_a_mistake_is_found_before_anything_starts(launch, monkeypatch, arguments, message):
    monkeypatch.setenv("PATH", "")
    status, out, error = launch(*arguments.split())
    assert (status, out) == (2, "") and message in error
