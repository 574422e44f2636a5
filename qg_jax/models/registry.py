"""The only list of model families, and the mapping between their settings and the flat keys.

A config has one `model` group with the keys of all families. Those of the families that it does
not choose must keep their defaults.
"""

import dataclasses
import importlib
from collections.abc import Mapping
from typing import Any

from qg_jax import parts
from qg_jax.errors import UserError
from qg_jax.keys import checked, key_fields, values_of
from qg_jax.models.family import Family
from qg_jax.models.settings import ModelSettings

_FOLDERS = ("graph2seq", "transformer", "t5")  # The first is the default.

FAMILIES: dict[str, Family] = {
    name: importlib.import_module(f"qg_jax.models.{name}").FAMILY for name in _FOLDERS
}


def default_family() -> Family:
    return FAMILIES[_FOLDERS[0]]


def checkpoint_of(settings: ModelSettings) -> Any:
    """The family's module for its pretrained weights, or None if it has none."""
    name = FAMILIES[settings.family].checkpoint
    return name and importlib.import_module(name)


def is_shipped(name: str) -> bool:
    return name in _FOLDERS


def key_defaults() -> dict[str, Any]:
    """Of every key that the `model` group may have, those of registered parts included."""
    declared = {name: spec.default for name, (_, spec) in _declared().items()}
    return declared | parts.defaults_of(parts.GRAPH_NETS)


def to_keys(settings: ModelSettings) -> dict[str, Any]:
    """The `model` group. It has no key of a registered part that it does not use."""
    shipped = {n: spec.default for n, (family, spec) in _declared().items() if is_shipped(family)}
    return {"family": settings.family} | shipped | values_of(settings)


def chosen(values: Mapping[str, Any]) -> tuple[Family, parts.Part | None]:
    """The family that these keys name, and the registered part that they give it, if any."""
    name = values.get("family", _FOLDERS[0])
    if not isinstance(name, str) or name not in FAMILIES:
        raise UserError(
            f"model.family must be one of {', '.join(FAMILIES)}, not {name!r}. {parts.HINT}"
        )
    return FAMILIES[name], FAMILIES[name].settings.registered_part(values)


def from_keys(values: Mapping[str, Any]) -> ModelSettings:
    """The inverse of `to_keys`, with each value checked. Absent keys take their defaults."""
    family, part = chosen(values)
    specs, chosen_name = key_fields(family.settings), family.settings.family
    for name, (owner, spec) in _declared().items():
        is_foreign = name in values and name not in specs
        if is_foreign and checked(spec, values[name], f"model.{name}") != spec.default:
            raise UserError(f"model.{name} is for the {owner} family, not for {chosen_name}.")
    given = {n: checked(spec, values[n], f"model.{n}") for n, spec in specs.items() if n in values}
    return family.settings(**given, part_keys=part.values(values, "model") if part else ())


def _declared() -> dict[str, tuple[str, dataclasses.Field]]:
    """Each key's field, and the first family that has it."""
    declared: dict[str, tuple[str, dataclasses.Field]] = {}
    for family_name, family in FAMILIES.items():
        for name, spec in key_fields(family.settings).items():
            declared.setdefault(name, (family_name, spec))
    return declared
