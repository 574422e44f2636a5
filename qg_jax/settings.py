"""A whole config as validated settings, and as the nested and dotted keys that users see.

Each group of keys is declared in the `settings.py` of the folder that uses it.
"""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from qg_jax import parts
from qg_jax.data.settings import DataSettings
from qg_jax.decoding.settings import DecodeSettings
from qg_jax.errors import UserError
from qg_jax.keys import (
    AUTO,
    at_least,
    checked,
    key_fields,
    no_key,
    one_of,
    positive,
    rule,
    unknown_key,
    values_of,
)
from qg_jax.models import registry
from qg_jax.models.settings import ModelSettings
from qg_jax.objectives.settings import NO_STEP_LIMIT, STAGES, ScstSettings, XentSettings, term_keys


@dataclass(frozen=True)
class Settings:
    seed: int = rule(0, lambda seed: 0 <= seed < 2**31, "from 0 to 2147483647")
    batch_size: int = at_least(0, 0)
    accumulation_steps: int = at_least(1, 1)
    dtype: str = one_of(AUTO, "float32", "bfloat16")
    buckets: int = at_least(8, 1)
    checkpoint_minutes: float = positive(5.0)
    protocol: str = one_of("per_example", "grouped")
    init_from: str = ""
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=registry.default_family().settings)
    xent: XentSettings = field(default_factory=XentSettings)
    scst: ScstSettings = field(default_factory=ScstSettings)
    decode: DecodeSettings = field(default_factory=DecodeSettings)
    # No key itself: the dotted keys that a config or an override set, if only to their defaults.
    given: frozenset[str] = no_key(frozenset(), compare=False)
    overridden: frozenset[str] = no_key(frozenset(), compare=False)  # Those of an override alone.

    def __post_init__(self) -> None:
        if self.decode.min_words > self.decode.max_words:
            raise UserError(
                f"decode.min_words ({self.decode.min_words}) is more than "
                f"decode.max_words ({self.decode.max_words})."
            )
        if self.data.general_words and self.model.lexicon.subwords:
            raise UserError("data.general_words does not go with model.subwords, which spells all.")
        if self.scst.agreement_weight and not self.model.reads_answer:
            raise UserError("scst.agreement_weight needs a model that reads an answer.")
        for name in STAGES:
            if getattr(self, name).decay_share and getattr(self, name).max_steps >= NO_STEP_LIMIT:
                raise UserError(f"{name}.decay_share is a share of {name}.max_steps, so set that.")
        if self.accumulation_steps > self.rows_per_batch:
            raise UserError(
                f"accumulation_steps ({self.accumulation_steps}) is more than the batch's "
                f"{self.rows_per_batch} examples. It splits the batch; raise batch_size."
            )

    def buckets_of(self, stage: str) -> int:
        """SCST compiles twice as long for a shape, and loses less to padding."""
        return self.buckets if stage == "xent" else max(1, 3 * self.buckets // 4)

    @property
    def rows_per_search(self) -> int:
        """Search takes as many examples at once as training does."""
        return -(-self.rows_per_batch // self.accumulation_steps)

    @property
    def rows_per_batch(self) -> int:
        """The global batch size. `batch_size=0` stands for the paper's on the chosen split."""
        return self.batch_size or (60 if self.data.split == "du" else 50)


def to_dict(settings: Settings) -> dict[str, Any]:
    """Nested plain values, as a config file or a stored `config.json` has them."""
    values = values_of(settings)
    groups = {name: values_of(x) for name, x in values.items() if dataclasses.is_dataclass(x)}
    return values | groups | {"model": registry.to_keys(settings.model)}


def from_dict(values: Mapping[str, Any]) -> Settings:
    """The inverse, with each value checked. Absent keys take their defaults."""
    return _checked_group(Settings, values, "", known_keys())


def flatten(settings: Settings) -> dict[str, Any]:
    """The values by dotted key."""
    return dotted(to_dict(settings))


def dotted(values: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        is_group = isinstance(value, dict)
        flat |= {f"{name}.{key}": x for key, x in value.items()} if is_group else {name: value}
    return flat


def with_values(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """`changes` are by dotted key."""
    changed = from_dict(updated(to_dict(settings), changes))
    return dataclasses.replace(changed, given=settings.given, overridden=settings.overridden)


def updated(values: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Nested values, once `changes` have been made in them by dotted key."""
    for key, value in changes.items():
        group, _, name = key.rpartition(".")
        (values.setdefault(group, {}) if group else values)[name] = value
    return values


def known_keys() -> dict[str, Any]:
    """Every dotted key that a config may set, with its default."""
    added = {"model": registry.key_defaults(), "scst": parts.defaults_of(parts.REWARD_TERMS)}
    return flatten(Settings()) | {
        f"{group}.{name}": x for group, keys in added.items() for name, x in keys.items()
    }


def differences(new: Settings, old: Settings) -> dict[str, tuple[Any, Any]]:
    """The (new, old) values of each dotted key on which the two disagree."""
    now, before = flatten(new), flatten(old)
    pairs = {key: (now.get(key), before.get(key)) for key in now | before}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _checked_group(group: Any, values: Any, prefix: str, known: Collection[str]) -> Any:
    if not isinstance(values, Mapping):
        raise UserError(f"{prefix.rstrip('.')} must be a group of keys, not {values!r}.")
    specs, others = key_fields(group), {}
    if group is ModelSettings:
        registry.chosen(values)  # An unregistered part is the cause of its unknown keys.
    if group is ScstSettings:
        others["part_keys"] = term_keys({n: x for n, x in values.items() if n not in specs})
        values = {name: value for name, value in values.items() if name in specs}
    for name in values:
        if prefix + name not in known and not _is_group(specs.get(name)):
            raise unknown_key(prefix + name, known)
    if group is ModelSettings:
        return registry.from_keys(values)
    return group(
        **others,
        **{
            name: _checked_group(specs[name].type, value, f"{name}.", known)
            if _is_group(specs[name])
            else checked(specs[name], value, prefix + name)
            for name, value in values.items()
        },
    )


def _is_group(spec: dataclasses.Field | None) -> bool:
    return spec is not None and dataclasses.is_dataclass(spec.type)
