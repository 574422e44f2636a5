"""Counts the kernels that a program would launch on a GPU, from XLA's text of it.

XLA compiles for a GPU from a description of it, so no GPU is needed. Nothing is run or tuned.
"""

import importlib.metadata
import re
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

from qg_jax.errors import UserError

OPTIONS: dict[str, Any] = {"xla_gpu_autotune_level": 0}  # Autotuning would run kernels.
_PLUGINS = ("jax-cuda12-plugin", "jax-cuda12-pjrt")
_ASSEMBLER = "nvidia-cuda-nvcc-cu12"
# These only name or rearrange buffers.
_UNLAUNCHED = re.compile(
    r"parameter|constant|tuple|get-tuple-element|bitcast|after-all|partition-id|.*-done"
)
_COMPUTATION = re.compile(r"^(ENTRY )?%?(\S+) \(.*\{\n((?s:.*?))^\}", re.MULTILINE)
# An instruction is "name = type opcode(operands), attributes", and every type ends in a bracket.
_INSTRUCTION = re.compile(r"^ +.+? = .*?[\]})] ([a-z][\w-]*)\((.*)", re.MULTILINE)


class Loop(NamedTuple):
    trips: int | None  # None for an open loop: one that the data ends.
    kernels_a_trip: int


class Census(NamedTuple):
    kernels: int
    loops: list[Loop]


def device(target: str) -> Any:
    """One to compile for, but not to run on."""
    descriptions = {path.stem: path for path in Path(__file__).parent.glob("*.txtpb")}
    if target not in descriptions:
        raise UserError(f"--target takes {', '.join(sorted(descriptions))}, not {target!r}.")
    wanted = importlib.metadata.version("jaxlib")
    advice = (
        f'--target needs the extra "target", on Linux and in JAX\'s own version: '
        f'pip install ".[target]" {" ".join(f"{name}=={wanted}" for name in _PLUGINS)}'
    )
    for name in (*_PLUGINS, _ASSEMBLER):
        try:
            found = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            raise UserError(f"{name} is not installed. {advice}") from None
        if name in _PLUGINS and found != wanted:
            raise UserError(f"{name} is at {found}, but jaxlib at {wanted}. {advice}")
    jax.config.update("jax_platforms", "cpu")  # Or the plugin looks for CUDA, and gives up without.
    text = descriptions[target].read_text(encoding="utf-8")
    return topologies.get_topology_desc("", "cuda", target_config=text, topology="1x1x1").devices[0]


def count(module: str, open_trips: int, one_step: bool = False) -> Census:
    """A loop counts for each of its trips, and a conditional for its longest branch.

    An open loop is taken to make `open_trips`, and to pay for its condition each time. With
    `one_step` the program is a loop over steps, which makes one trip and is not listed.
    """
    found = _COMPUTATION.findall(module)
    bodies = {name: body for _, name, body in found}
    (entry,) = (name for is_entry, name, _ in found if is_entry)
    loops: list[Loop] = []

    def kernels(name: str) -> int:
        instructions = _INSTRUCTION.findall(bodies[name])
        is_outermost = one_step and name == entry
        return sum(launched(opcode, rest, is_outermost) for opcode, rest in instructions)

    def launched(opcode: str, rest: str, is_outermost: bool) -> int:
        def callees(attribute: str) -> list[int]:
            names = re.findall(rf"\b{attribute}=(\{{.*?\}}|[^\s,]+)", rest)[0]
            return [kernels(name) for name in re.findall(r"[\w.-]+", names)]

        if opcode == "call":
            return sum(callees("to_apply"))
        if opcode == "conditional":
            return max(callees("branch_computations"))
        if opcode != "while":
            return 0 if _UNLAUNCHED.fullmatch(opcode) else 1
        if known := re.search(r'"known_trip_count":\{"n":"(\d+)"', rest):
            loops.append(loop := Loop(int(known[1]), sum(callees("body"))))
            return int(known[1]) * loop.kernels_a_trip
        each = sum(callees("body") + callees("condition"))
        if is_outermost:
            return each
        loops.append(Loop(None, each))
        return open_trips * each

    return Census(kernels(entry), loops)
