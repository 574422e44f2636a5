"""How a group of config keys declares its valid values, and how values are checked against it."""

import dataclasses
import difflib
import math
from collections.abc import Callable, Iterable
from dataclasses import field
from typing import Any

from qg_jax.errors import UserError

AUTO = "auto"  # A value that the devices decide.
Values = tuple[tuple[str, Any], ...]  # Keys with their values, in a form that can be frozen.
KINDS = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}


def no_key(default: Any, compare: bool = True) -> Any:
    return field(default=default, compare=compare, metadata={"is_key": False})


def rule(default: Any, holds: Callable[[Any], bool], wording: str) -> Any:
    return field(default=default, metadata={"holds": holds, "wording": wording})


def at_least(default: float, low: float) -> Any:
    return rule(default, lambda value: value >= low, f"{low} or more")


def positive(default: float) -> Any:
    return rule(default, lambda value: value > 0, "more than 0")


def share(default: float) -> Any:
    return rule(default, lambda value: 0 <= value <= 1, "from 0 to 1")


def dropout(default: float) -> Any:
    return rule(default, lambda value: 0 <= value < 1, "at least 0 and under 1")


def one_of(*choices: str) -> Any:
    return rule(choices[0], lambda value: value in choices, "one of " + ", ".join(choices))


def checked(spec: dataclasses.Field, value: Any, key: str) -> Any:
    """The value, if it has the field's type and obeys its rule."""
    value = typed(value, spec.type, key)
    if spec.metadata and not spec.metadata["holds"](value):
        raise UserError(f"{key} must be {spec.metadata['wording']}, not {value!r}.")
    return value


def typed(value: Any, kind: Any, key: str) -> Any:
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind or (kind is float and not math.isfinite(value)):
        raise UserError(f"{key} must be {KINDS[kind]}, not {value!r}.")
    return value


def key_fields(group: Any) -> dict[str, dataclasses.Field]:
    """The fields of a settings dataclass that are config keys."""
    return {x.name: x for x in dataclasses.fields(group) if x.metadata.get("is_key", True)}


def values_of(group: Any) -> dict[str, Any]:
    """A group's keys, with those of the registered parts that it uses."""
    own = {name: getattr(group, name) for name in key_fields(group)}
    return own | dict(getattr(group, "part_keys", ()))


def unknown_key(key: str, known: Iterable[str]) -> UserError:
    known = list(known)
    same_name = [other for other in known if other.split(".")[-1] == key.split(".")[-1]]
    close = same_name or difflib.get_close_matches(key, known, n=1)
    hint = f"Did you mean {' or '.join(close)}?" if close else f"The keys: {', '.join(known)}."
    return UserError(f"There is no config key {key}. {hint}")
