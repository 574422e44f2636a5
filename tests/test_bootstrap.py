"""Which JAX launch/bootstrap.py installs, on made-up machines and with a stand-in for pip."""

import importlib.metadata
import shutil
import sys

import pytest
from jax._src import hardware_utils

from launch import bootstrap
from tests.test_launch import script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="JAX's accelerators need Linux")
H100, OLDER_DRIVER = "580.65.06, 9.0", "550.54.15, 9.0"


class Machine:
    def __init__(self, folder):
        self.folder, self.calls = folder, []

    def has_gpus(self, report, status=0):
        script(self.folder / "bin" / "nvidia-smi", f"print({report!r}); sys.exit({status})")

    def has_card(self, vendor, device):
        (slot := self.folder / "pci" / f"{vendor}:{device}").mkdir(parents=True)
        (slot / "vendor").write_text(f"{vendor}\n")
        (slot / "device").write_text(f"{device}\n")

    def has_packages(self, *names):
        for name in names:
            (bootstrap.VENV / f"lib/python3/site-packages/{name}-1.0.dist-info").mkdir(parents=True)

    def call(self, *command):
        self.calls.append(" ".join(map(str, command[2:])))
        bootstrap.PYTHON.parent.mkdir(parents=True, exist_ok=True)
        bootstrap.PYTHON.touch()

    def install(self):
        """What is asked for beside the pins, or None if nothing is installed."""
        self.calls.clear()
        bootstrap.install()
        pinned = [call for call in self.calls if "--requirement requirements.txt" in call]
        return pinned[0].split()[-1] if pinned else None


@pytest.fixture
def machine(tmp_path, monkeypatch):
    made = Machine(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    for name in ("JAX_PLATFORMS", "QG_JAX_BUILD"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(bootstrap, "VENV", tmp_path / "venv")
    monkeypatch.setattr(bootstrap, "PYTHON", tmp_path / "venv" / "bin" / "python")
    monkeypatch.setattr(bootstrap, "PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setattr(bootstrap, "call", made.call)
    return made


@pytest.mark.parametrize(
    ("report", "status", "build"),
    [
        (H100, 0, "cuda13"),
        ("595.1, 12.0", 0, "cuda13"),
        (OLDER_DRIVER, 0, "cuda12"),
        (f"{H100}\n580.65.06, 7.0", 0, "cuda12"),
        ("520.61.05, 8.0", 0, "cpu"),
        ("535.183.01, 5.0", 0, "cpu"),
        ('Field "compute_cap" is not a valid field to query.', 2, "cpu"),
        ("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.", 9, "cpu"),
    ],
)
def test_the_build_suits_the_driver_and_every_gpu(machine, capsys, report, status, build):
    machine.has_gpus(report, status)
    assert machine.install() == f"jax[{build}]"
    assert (f"nvidia-smi says: {report}" in capsys.readouterr().err) == (build == "cpu")
    assert machine.install() is None


def test_a_tpu_is_told_from_its_makers_other_cards(machine):
    machine.has_card("0x1ae0", "0x0042")
    machine.has_card("0x8086", "0x0063")
    assert machine.install() == "jax[cpu]"
    machine.has_card("0x1ae0", "0x0063")
    assert machine.install() == "jax[tpu]"


def test_another_device_replaces_the_build_and_no_device_keeps_it(machine):
    machine.has_gpus(OLDER_DRIVER)
    machine.install()
    machine.has_packages("jax_cuda12_plugin", "nvidia_cudnn_cu12", "numpy")
    shutil.rmtree(machine.folder / "bin")
    assert machine.install() is None
    (bootstrap.VENV / "installed").write_text("of-older-pins cuda12")
    assert machine.install() == "jax[cuda12]" and "uninstall" not in machine.calls[0]
    machine.has_gpus(H100)
    assert machine.install() == "jax[cuda13]"
    assert machine.calls[0] == "pip uninstall --quiet --yes jax_cuda12_plugin nvidia_cudnn_cu12"


def test_the_environment_overrules_the_device(machine, monkeypatch):
    machine.has_gpus(H100)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert machine.install() == "jax[cpu]"
    monkeypatch.setenv("QG_JAX_BUILD", "cuda12")
    assert machine.install() == "jax[cuda12]"
    monkeypatch.setenv("QG_JAX_BUILD", "cuda")
    with pytest.raises(SystemExit, match="2"):
        machine.install()


def test_the_pinned_jax_has_these_builds_and_chips():
    needs = [line.replace("-", "_") for line in importlib.metadata.requires("jax")]
    assert set(bootstrap.BUILDS) <= set(
        importlib.metadata.metadata("jax").get_all("Provides-Extra")
    )
    for build, package in bootstrap.BUILDS.items():
        assert not package or any(x.startswith(package) and f'"{build}"' in x for x in needs)
    assert set(hardware_utils._TPU_PCI_DEVICE_IDS) == bootstrap.TPU_CHIPS
