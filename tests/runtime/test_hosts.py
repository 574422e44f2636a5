"""Real processes, which meet on loopback."""

import json
import os
import shutil
import signal
from unittest import mock

import pytest
from numpy.testing import assert_allclose

from launch.local import _free_port
from qg_jax.runtime import hosts
from qg_jax.stored.checkpoints import Checkpoints
from tests.runs import metrics_of, outcome, python, steps_in, wait_until

# The command, with less patience for a dead process.
IMPATIENT = """
from qg_jax import main
from qg_jax.runtime import hosts

hosts._SILENCE_SECONDS, hosts._LEAVING_SECONDS = 10, 1
main.run()
"""
# A job with no model: it says when it has begun, and then waits to be stopped.
IDLE = """
import sys, time
from pathlib import Path
from qg_jax import main
from qg_jax.cli import train
from qg_jax.runtime.stopping import Stopper

def idle(flags, overrides):
    stopper = Stopper(None)
    with stopper.catching_signals():
        (flags.workdir / str(flags.process_id)).touch()
        while True:
            stopper.raise_if_requested()
            time.sleep(0.05)

train.run = idle
main.run()
"""


@pytest.fixture
def pair():
    """Starts two processes. `second` holds further arguments for the second."""
    started = []

    def start(*arguments, second=()):
        place = f"--coordinator=127.0.0.1:{_free_port()}", "--num_processes=2"
        for i, own in enumerate(((), second)):
            started.append(
                python(*arguments, *own, *place, f"--process_id={i}", JAX_PLATFORMS="cpu")
            )
        return started[-2:]

    yield start
    for process in started:
        process.kill()


def test_two_processes_equal_one_and_resume_after_a_death(cli, tiny, pair, tmp_path):
    two, one = tmp_path / "two", tmp_path / "one"
    # Batches of 7 and 2 rows: neither divides, and the last gives a process only filler.
    flags = *tiny, "--config.checkpoint_minutes=1e-9", "--config.batch_size=7"
    leader, other = pair("-c", IMPATIENT, *flags, f"--workdir={two}")
    wait_until(lambda: steps_in(two / "checkpoints" / "xent"), leader)
    other.kill()
    status, out, error = outcome(leader)
    assert status != 0 and out == "" and "Traceback" not in error

    saved = steps_in(two / "checkpoints" / "xent")[-1]
    assert saved < 6
    flags = *flags, "--config.xent.max_steps=6", "--config.scst.max_steps=2"
    status, out, error = outcome(python("-m", "launch", "local", *flags, f"--workdir={two}"))
    assert status == 0, error
    run = metrics_of(two)["run"]
    assert (run["devices"], run["processes"]) == (2, 2)
    assert run["resumed_from"] == [{"stage": "xent", "step": saved}]
    assert error.count("Resuming xent") == 1

    assert json.loads(cli(*flags, f"--workdir={one}")[1]) == json.loads(out)
    assert (two / "predictions.jsonl").read_text() == (one / "predictions.jsonl").read_text()
    for folder, step in (("xent", 6), ("scst-from-6", 2)):
        ours, wanted = (Checkpoints(w / "checkpoints" / folder)._read(step)[0] for w in (two, one))
        for name, moment in wanted.items():
            if ".mu." in name:  # The running mean of the gradient.
                assert_allclose(ours[name], moment, atol=0.01 * abs(moment).max(), err_msg=name)

    # What two processes saved goes on with one.
    moved = shutil.copytree(two, tmp_path / "moved")
    assert cli(*flags, f"--workdir={moved}", "--config.scst.max_steps=3")[0] == 0
    run = metrics_of(moved)["run"]
    assert (run["devices"], run["resumed_from"][-1]) == (1, {"stage": "scst", "step": 2})


def test_a_signal_to_one_process_stops_both(pair, tmp_path):
    both = pair("-c", IDLE, f"--workdir={tmp_path}")
    wait_until((tmp_path / "1").exists, both[1])
    both[1].send_signal(signal.SIGTERM)
    assert [outcome(process)[0] for process in both] == [143, 143]


def test_the_leaders_death_ends_the_other(pair, tmp_path):
    leader, other = pair("-c", IDLE, f"--workdir={tmp_path}")
    wait_until((tmp_path / "1").exists, other)
    leader.kill()
    assert outcome(other)[0] != 0


@pytest.mark.parametrize(
    ("second", "message"), [(["--config.seed=1"], "differ in their config"), ([], "is a file")]
)
def test_a_mistake_is_reported_by_every_process(tiny, pair, tmp_path, second, message):
    (tmp_path / "file").touch()
    for process in pair("-m", "qg_jax.main", *tiny, f"--workdir={tmp_path}/file", second=second):
        status, _, error = outcome(process)
        assert status == 2 and message in error


def test_clusters_are_probed_for_only_on_request():
    assert set(hosts.Cluster("auto", None, None).arguments()) == {"local_device_ids"}
    for host, is_loopback in (("127.0.0.1", 1), ("[::1]", 1), ("localhost", 1), ("node7", 0)):
        arguments = hosts.Cluster(f"{host}:99", 2, 1).arguments()
        assert arguments["cluster_detection_method"] == "deactivate"
        assert arguments["coordinator_bind_address"] == (f"{host}:99" if is_loopback else None)


def slurm(tasks, node=0, local=0, **others):
    names = "SLURM_STEP_TASKS_PER_NODE", "SLURM_NODEID", "SLURM_LOCALID"
    return dict(zip(names, map(str, (tasks, node, local)), strict=True)) | others


@pytest.mark.parametrize(
    ("variables", "gpus"),
    [
        ({}, None),
        (slurm("1"), []),
        (slurm("1(x4)", node=3, CUDA_VISIBLE_DEVICES="0,1,2,3"), []),
        (slurm("2(x3),1", node=3), []),
        (slurm("2(x3),1", node=2), None),
        (slurm("2", local=1, CUDA_VISIBLE_DEVICES="4,5,6,7"), [2, 3]),
        (slurm("3", local=1, CUDA_VISIBLE_DEVICES="0,1,2,3"), None),
        (slurm("2", local=1, CUDA_VISIBLE_DEVICES="1"), []),
        (slurm("2", local=1, CUDA_VISIBLE_DEVICES="2,3", SLURM_GPUS_PER_TASK="a100:2"), []),
        (slurm("1", JAX_LOCAL_DEVICE_IDS="2"), None),
        (slurm("1", OMPI_COMM_WORLD_LOCAL_RANK="1", OMPI_COMM_WORLD_LOCAL_SIZE="2"), None),
        ({"OMPI_COMM_WORLD_LOCAL_RANK": "0", "OMPI_COMM_WORLD_LOCAL_SIZE": "1"}, []),
    ],
)
def test_auto_leaves_no_gpu_of_a_node_idle(variables, gpus):
    with mock.patch.dict(os.environ, variables, clear=True):
        assert hosts.Cluster("auto", None, None).arguments() == {"local_device_ids": gpus}


@pytest.mark.parametrize(("gpus", "visible"), [([], set()), ([2, 3], {"2,3"})])
def test_to_jax_an_empty_list_hides_no_gpu(gpus, visible):
    from jax._src import distributed

    # Nothing is detected, and the client is a mock.
    with mock.patch.multiple(distributed, _jax=mock.DEFAULT, config=mock.DEFAULT) as mocks:
        distributed.State().initialize("127.0.0.1:1", 2, 1, gpus, "deactivate")
    updates = (call.args for call in mocks["config"].update.call_args_list)
    assert {value for name, value in updates if "visible_devices" in name} == visible
