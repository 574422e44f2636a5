"""Reads what any release stored, and gives it in today's format. No other code knows an older one.

It changes no file. A workdir is written in today's format when its run goes on.
"""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from qg_jax.errors import UserError
from qg_jax.runtime.files import read_json, read_versioned
from qg_jax.settings import Settings, dotted, flatten

log = logging.getLogger(__name__)

FORMAT_VERSION = 3  # Of model folders and workdirs.


def workdir_config(folder: Path) -> dict[str, Any]:
    """The content of a workdir's `config.json`: the config's keys, and the record under `run`."""
    stored, version = _read(folder / "config.json")
    if version < 3:
        record, before = stored.setdefault("run", {}), dotted(stored)
        _config_to_3(stored)
        # Here a config file of today may differ from the run through no wish of its user.
        absent = (key for key in flatten(Settings()) if key not in before)
        inherited = {key for key in absent if not key.startswith("model.")}
        inherited |= {key for key, x in dotted(stored).items() if before.get(key) != x}
        if stored["model"].get("unknown_words") == "token":
            inherited.add("model.unknown_words")
        record["inherited"] = sorted({*inherited, *record.pop("later_keys", ())})
        for name, limit in record.pop("decay_limits", {}).items():  # What the steps were taken by.
            if (group := stored[name.partition("-")[0]])["max_steps"]:
                group["max_steps"] = limit
    return stored


def model_config(folder: Path) -> dict[str, Any]:
    """The content of a model folder's `config.json`: the config's keys, and `sha256`."""
    stored, version = _read(folder / "config.json")
    if version < 3:
        _config_to_3(stored)
        stored["sha256"] = {}
        with suppress(UserError):  # Its run may have recorded them.
            for name, digest in metrics(folder.parent)["run"]["files_sha256"].items():
                if Path(name).parent.name == folder.name and Path(name).name != "config.json":
                    stored["sha256"][Path(name).name] = digest
    return stored


def metrics(folder: Path) -> dict[str, Any]:
    """The content of a workdir's `metrics.json`."""
    found = read_json(path := folder / "metrics.json")
    if not (isinstance(found, dict) and {"dev", "test", "run"} <= found.keys()):
        raise UserError(f"{path} is damaged: it lacks its scores.")
    found["run"] = {"files_sha256": {}, "data_caveats": []} | found["run"]
    return found


def curves_from_events(folder: Path) -> Iterator[dict[str, Any]]:
    """The lines of a stage's curve log, from the time when only TensorBoard's files held them."""
    from google.protobuf.message import DecodeError
    from tensorboardX.proto.event_pb2 import Event

    for path in sorted(folder.glob("events.out.tfevents.*")):
        data, at = path.read_bytes(), 0
        # A record is its length, a checksum, the event, and a checksum. A kill can cut the last.
        while (end := at + 12 + int.from_bytes(data[at : at + 8], "little")) + 4 <= len(data):
            try:
                event = Event.FromString(data[at + 12 : end])
            except DecodeError:
                log.warning("%s is damaged after byte %d; its curves end there", path, at)
                break
            scalars = [value for value in event.summary.value if value.HasField("simple_value")]
            if scalars:
                yield {"step": event.step} | {x.tag.split("/")[1]: x.simple_value for x in scalars}
            at = end + 4


def _read(path: Path) -> tuple[dict[str, Any], int]:
    return read_versioned(path, FORMAT_VERSION), read_json(path)["format_version"]


def _config_to_3(stored: dict[str, Any]) -> None:
    """Writes out what an absent key meant, where its default is now another."""
    data, model, scst = (stored.setdefault(group, {}) for group in ("data", "model", "scst"))
    stored.setdefault("dtype", "float32")
    scst.setdefault("reward", "host")
    model.setdefault("unknown_words", "token")
    if model.get("family") == "t5":  # It has no unknown words.
        del model["unknown_words"]
    if scst.get("baseline") != "samples":  # The key then did nothing.
        scst["beam_samples"] = False
    if data.get("split") == "demo" and not data.get("train"):
        data["split"] = "templates"
