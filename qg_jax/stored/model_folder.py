"""The model folder: complete, movable, and free of pickles."""

import dataclasses
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from qg_jax.data.vectors import WordVectors
from qg_jax.errors import UserError
from qg_jax.interfaces import Weights
from qg_jax.models import registry
from qg_jax.models.architecture import Architecture
from qg_jax.models.contextual.embedding import PRETRAINED
from qg_jax.models.contextual.loading import load_network, own_lexicon
from qg_jax.models.contextual.network import Network
from qg_jax.runtime.files import read_json, staged, write_json
from qg_jax.runtime.provenance import weights_digest
from qg_jax.settings import Settings, from_dict, to_dict
from qg_jax.stored import migrate
from qg_jax.stored.checksums import checksums, mismatch
from qg_jax.stored.foreign import foreign_settings
from qg_jax.stored.quantise import quantised, restored
from qg_jax.stored.workdir import Workdir, scst_folder
from qg_jax.text.vocab import Vocabulary

log = logging.getLogger(__name__)

BUNDLED, BEST = (Path(__file__).parents[1] / name for name in ("bundled", "best"))
_SHIPPED = {Path(folder.name): folder for folder in (BUNDLED, BEST)}
_TABLE, _PRETRAINED = "vectors.table", "vectors.pretrained"


class SavedModel(NamedTuple):
    settings: Settings  # Of the run that trained it.
    architecture: Architecture
    params: Weights
    vectors: WordVectors
    casing: dict[str, str] | None = None  # A model folder of format 1 has none.


def save_model(folder: Path, model: SavedModel, is_packed: bool = False) -> None:
    architecture, vectors = model.architecture, model.vectors
    settings, network = model.settings.model, architecture.network
    is_adapter = is_packed and settings.is_adapter  # It names its network, and does not hold it.
    tensors = ({} if is_adapter else architecture.pretrained) | model.params
    if not settings.lexicon.is_pretrained:
        tensors |= {_TABLE: vectors.table, _PRETRAINED: vectors.pretrained}
    with staged(folder) as scratch:
        scratch.mkdir()
        if not settings.lexicon.is_pretrained:
            write_json(scratch / "vocab.json", dataclasses.asdict(architecture.vocabulary))
            write_json(scratch / "casing.json", model.casing or {})
        if network and is_adapter:
            write_json(scratch / "base.json", {"weights_sha256": weights_digest(network.weights)})
        elif network:
            write_json(scratch / "contextual.json", network.description)
        arrays = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
        (scratch / "model.safetensors").write_bytes(
            save(quantised(arrays) if is_packed else arrays)
        )
        config = {"format_version": migrate.FORMAT_VERSION, **to_dict(model.settings)}
        config["sha256"] = checksums(scratch, scratch.iterdir())
        write_json(scratch / "config.json", config)


def load_settings(path: Path) -> Settings:
    if foreign := foreign_settings(path):
        return foreign
    config = migrate.model_config(model_folder(path))
    try:
        return from_dict({name: x for name, x in config.items() if name != "sha256"})
    except UserError as error:
        raise UserError(f"Cannot open the model in {model_folder(path)}: {error}") from error


def load_model(path: Path) -> SavedModel:
    """Opens a model folder, or a workdir's best model. Damaged or unfit weights are refused."""
    if foreign := foreign_settings(path):
        return _as_published(foreign)
    folder, settings = model_folder(path), load_settings(path)
    if fault := mismatch(folder, migrate.model_config(folder).get("sha256", {})):
        raise _damaged(folder, f"{fault}.")
    base = _base(folder, settings) if (folder / "base.json").is_file() else None
    try:
        casing = (
            dict(read_json(folder / "casing.json")) if (folder / "casing.json").exists() else None
        )
        params = restored(load_file(folder / "model.safetensors"))
        network = base or (_network(folder, params) if settings.model.has_network else None)
        vocabulary, vectors = own_lexicon(settings.model, network) or (
            Vocabulary.from_lists(read_json(folder / "vocab.json")),
            WordVectors(params.pop(_TABLE), params.pop(_PRETRAINED)),
        )
        width = vectors.table.shape[1]
        architecture = Architecture(settings.model, vocabulary, width, network=network)
    except (UserError, SafetensorError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise _damaged(folder, str(error)) from error
    if len(vectors.table) != vocabulary.size:
        raise UserError(
            f"{folder}: vocab.json gives {vocabulary.size} ids, the weights {len(vectors.table)}."
        )
    for name in architecture.pretrained.keys() - architecture.param_shapes.keys():
        params.pop(name, None)
    if is_unfinished(folder):
        params = _best_so_far(Workdir(folder.parent))
    architecture.check({name: array.shape for name, array in params.items()}, folder)
    return SavedModel(settings, architecture, params, vectors, casing)


def is_unfinished(folder: Path) -> bool:
    """Whether what `model_folder` gave lacks the trained weights, which are in checkpoints."""
    workdir = Workdir(folder.parent)
    return folder == workdir.frozen and workdir.config.is_file()


def is_model_folder(path: Path) -> bool:
    """Unlike a workdir, or a folder of workdirs."""
    return (path / "model.safetensors").is_file() or (path in _SHIPPED and not path.exists())


def model_folder(path: Path) -> Path:
    """The names "bundled" and "best" are the package's models, unless the user's own has one."""
    workdir = Workdir(path)
    folder = next(filter(Path.is_dir, (workdir.model, workdir.frozen)), path)
    if (folder / "model.safetensors").is_file():
        return folder
    if path in _SHIPPED:
        return model_folder(_SHIPPED[path])
    if workdir.steps_saved("xent"):
        raise UserError(
            f"The run in {path} has checkpoints, but lacks the rest of its model. To write that, "
            f"give: qg-jax --workdir={path} --stop_after_minutes=0.1"
        )
    raise UserError(f"{path} is neither a model folder nor a workdir that holds one.")


def _damaged(folder: Path, cause: str) -> UserError:
    is_of_a_run = Workdir(folder.parent).steps_saved("xent")
    remedy = "\nRun its training command again, to mend it." if is_of_a_run else ""
    return UserError(f"The model in {folder} is damaged: {cause}{remedy}")


def _best_so_far(workdir: Workdir) -> Weights:
    stage, best = "xent", workdir.checkpoints("xent").best()
    if best is None:
        raise UserError(f"The run in {workdir.path} has no sound checkpoint yet, and so no model.")
    tuned = workdir.checkpoints(scst_folder(best.step)).best()
    if tuned and tuned.bleu4 is not None and tuned.bleu4 >= (best.bleu4 or 0):
        stage, best = "scst", tuned
    score = "not yet scored" if best.bleu4 is None else f"with a dev BLEU-4 of {best.bleu4:.2f}"
    log.warning(
        "The run in %s has not finished. Using its best checkpoint so far: step %d of %s, %s",
        *(workdir.path, best.step, stage, score),
    )
    return best.params


def _as_published(settings: Settings) -> SavedModel:
    network = load_network(settings.model)
    vocabulary, vectors = registry.checkpoint_of(settings.model).lexicon(network)
    architecture = Architecture(settings.model, vocabulary, vectors.table.shape[1], network=network)
    return SavedModel(settings, architecture, architecture.pretrained, vectors)


def _base(folder: Path, settings: Settings) -> Network | None:
    """The network that an adapter was trained on, from where its config says."""
    network = load_network(settings.model)
    if network and read_json(folder / "base.json") != {
        "weights_sha256": weights_digest(network.weights)
    }:
        raise UserError(
            f"{folder} is an adapter, and the pretrained model that its config.json names has "
            "other weights than it was trained on."
        )
    return network


def _network(folder: Path, tensors: Weights) -> Network:
    weights = {
        n.removeprefix(PRETRAINED): x for n, x in tensors.items() if n.startswith(PRETRAINED)
    }
    return Network(read_json(folder / "contextual.json"), weights)
