"""Counting kernels for a GPU that is not here, on programs whose count is known."""

import importlib.metadata
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from qg_jax.bench import census
from qg_jax.bench.census import Loop
from qg_jax.runtime import compiler

MODULE = """HloModule steps

%fused (a: f32[4]) -> f32[4] {
  %a = f32[4]{0} parameter(0)
  ROOT %b = f32[4]{0} tanh(%a)
}

%one (a: f32[4]) -> f32[4] {
  %a = f32[4]{0} parameter(0)
  ROOT %b = f32[4]{0} fusion(%a), kind=kLoop, calls=%fused
}

%two.1 (a: (s32[], f32[4])) -> (s32[], f32[4]) {
  %a = (s32[], f32[4]{0}) parameter(0)
  %b = f32[4]{0} get-tuple-element(%a), index=1
  %c = (f32[4]{0}, s8[9]{0}) custom-call(%b), metadata={op_name="jit(f) while(x)"}
  %d = f32[4]{0} all-reduce-start(%b), to_apply=%fused
  ROOT %e = f32[4]{0} all-reduce-done(%d)
}

%step (a: f32[4]) -> f32[4] {
  %b = f32[4]{0} call(%a), to_apply=%one
  %c = f32[4]{0} conditional(%i, %a, %a), branch_computations={%one, %two.1}
  %d = f32[4]{0} while(%a), condition=%one, body=%two.1, backend_config={"known_trip_count":{"n":"5"}}
  ROOT %e = f32[4]{0} while(%a), condition=%one, body=%two.1
}

ENTRY %main (a: f32[4]) -> f32[4] {
  %b = f32[4]{0} copy(%a)
  ROOT %c = f32[4]{0} while(%b), condition=%one, body=%step
}
"""  # noqa: E501


def test_loops_count_by_their_trips_and_the_loop_over_steps_once():
    step, loops = 1 + 2 + 5 * 2 + 10 * 3, [Loop(5, 2), Loop(None, 3)]
    assert census.count(MODULE, 10, one_step=True) == (1 + step + 1, loops)
    assert census.count(MODULE, 10) == (1 + 10 * (step + 1), [*loops, Loop(None, step + 1)])


def test_xlas_own_text_is_counted_and_it_takes_the_options_to_tune(h100):
    rows = jax.ShapeDtypeStruct(
        (64,), jnp.float32, sharding=jax.sharding.SingleDeviceSharding(h100)
    )

    def counted(function, **options):
        compiled = jax.jit(function).lower(rows).compile(census.OPTIONS | options)
        return census.count(compiled.as_text(), 14)

    def loops(x):
        x = lax.fori_loop(0, 30, lambda _, x: jnp.tanh(x), x)
        return lax.while_loop(lambda x: x[0] < 9, jnp.exp, x)

    options = compiler._CANDIDATES["gpu"]["loops_unrolled_in_graphs"]
    assert counted(lambda x: jnp.tanh(x) + 1, **options) == (1, [])
    assert counted(loops).loops == [Loop(30, 2), Loop(None, 2)]  # With a counter, or a condition.


def test_no_cuda_is_needed_where_no_platform_is_named(h100):
    code = "from qg_jax.bench import census; print(census.device('h100').device_kind)"
    unset = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    done = subprocess.run([sys.executable, "-c", code], env=unset, capture_output=True, text=True)
    assert done.stdout.strip() == h100.device_kind, done.stderr


@pytest.mark.parametrize("plugin", [None, "0.1"])
def test_a_missing_or_mismatched_plugin_names_the_extra(cli, monkeypatch, plugin):
    real = importlib.metadata.version

    def version(name):
        return (plugin or real("absent")) if "cuda" in name else real(name)

    monkeypatch.setattr(importlib.metadata, "version", version)
    status, _, error = cli("bench", "--target=h100")
    assert status == 2 and '".[target]"' in error and (plugin or "not installed") in error
