"""Finds config files, runs them, and applies the command line's overrides."""

import dataclasses
import hashlib
import json
import os
import runpy
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from qg_jax import parts
from qg_jax.errors import UserError
from qg_jax.keys import typed, unknown_key
from qg_jax.objectives.settings import NO_STEP_LIMIT
from qg_jax.settings import Settings, flatten, from_dict, known_keys, to_dict, updated

__all__ = ["NO_STEP_LIMIT", "defaults", "load"]

PLUGINS: list[str] = []  # The configs that have registered something, which a worker must run too.


class _Config(ConfigDict):
    """Remembers which keys were assigned. A default's value does not show whether it was meant."""

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self:
            object.__setattr__(self, "_assigned", {*vars(self).get("_assigned", ()), key})
        super().__setitem__(key, value)


def defaults() -> ConfigDict:
    """The paper's static-graph model without SCST: the base of every config."""
    values = to_dict(Settings()).items()
    return _Config({key: _Config(x) if isinstance(x, dict) else x for key, x in values})


def load(spec: str) -> ConfigDict:
    """Runs the `get_config` of a file or a shipped config. `FILE:ARG` passes it an argument."""
    (path, argument), before = locate(spec), len(parts.REGISTERED)
    try:
        get_config = runpy.run_path(str(path)).get("get_config")
        if get_config is None:
            raise UserError(f"{path} defines no get_config().")
        config = get_config(argument) if argument else get_config()
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{path}: {type(error).__name__}: {error}") from error
    if not isinstance(config, ConfigDict):
        raise UserError(f"{path}: get_config() must return an ml_collections.ConfigDict.")
    if len(parts.REGISTERED) > before and spec not in PLUGINS:
        PLUGINS.append(spec)
    return config


def load_plugins() -> None:
    """Runs the config files that the environment names, for the parts that they register."""
    for spec in filter(None, os.environ.get(parts.VARIABLE, "").split(os.pathsep)):
        load(spec)


def resolve(spec: str, overrides: Mapping[str, str]) -> Settings:
    """The validated settings of a config, with overrides given as text under dotted keys."""
    config = load(spec)
    settings = _overridden(config.to_dict(), _assigned(config), (), overrides)
    for key in sorted(flatten(settings).keys() - known_keys().keys()):
        raise unknown_key(key, known_keys())  # Only a stored config may have an unknown reward.
    return settings


def override(settings: Settings, overrides: Mapping[str, str]) -> Settings:
    return _overridden(to_dict(settings), settings.given, settings.overridden, overrides)


def check_overrides(overrides: Mapping[str, str]) -> None:
    """Refuses an unknown key or a value of the wrong type, whatever the config."""
    for key, text in overrides.items():
        typed(_parsed(key, text), type(known_keys()[key]), key)


def _assigned(config: ConfigDict) -> Iterator[str]:
    for name, value in config.items():
        if isinstance(value, ConfigDict):
            yield from (f"{name}.{key}" for key in _assigned(value))
        elif name in vars(config).get("_assigned", ()):
            yield name


def _overridden(
    values: dict[str, Any],
    given: Iterable[str],
    earlier: Iterable[str],
    overrides: Mapping[str, str],
) -> Settings:
    changes = {key: _parsed(key, text) for key, text in overrides.items()}
    return dataclasses.replace(
        from_dict(updated(values, changes)),
        given=frozenset({*given, *overrides}),
        overridden=frozenset({*earlier, *overrides}),
    )


def run_name(spec: str, overrides: Mapping[str, str]) -> str:
    path, argument = locate(spec)
    name = argument or path.stem
    if overrides:
        name += "-" + hashlib.sha256(json.dumps(sorted(overrides.items())).encode()).hexdigest()[:8]
    return name


def shipped() -> dict[str, Path]:
    package = Path(__file__).parent
    # A wheel holds the configs inside the package, a checkout beside it.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def locate(spec: str) -> tuple[Path, str]:
    """A config's file, and the argument for its `get_config`."""
    named = shipped()
    head, _, tail = spec.rpartition(":")
    for name, argument in ((spec, ""), (head, tail)):
        if name in named:
            return named[name], argument
        if Path(name).expanduser().is_file():
            return Path(name).expanduser(), argument
    raise UserError(f"There is no config {spec}. Give a file, or one of: {', '.join(named)}.")


def _parsed(key: str, text: str) -> Any:
    """Text that does not parse stays text, for the settings to refuse by name."""
    if key not in (known := known_keys()):
        raise unknown_key(key, known)
    if (kind := type(known[key])) is bool:
        return {"true": True, "false": False}.get(text.lower(), text)
    try:
        return kind(text)
    except ValueError:
        return text
