"""`--dry_run`: what a job would train, and from which files. It fetches and writes nothing."""

from pathlib import Path
from typing import Any

from qg_jax.data import sources, vectors
from qg_jax.models import hub, registry
from qg_jax.models.contextual import bert_loading, elmo_loading
from qg_jax.runtime import assets
from qg_jax.settings import Settings, to_dict
from qg_jax.stored.workdir import Workdir
from qg_jax.training import warm_start
from qg_jax.training.job import settings_in


def describe_job(settings: Settings, path: Path) -> dict[str, Any]:
    """It refuses an absent file that cannot be downloaded, and another run's workdir."""
    settings = settings_in(Workdir(path), settings)
    data, model, origin = settings.data, settings.model, warm_start.origin(settings, path)
    files = sources.locate(data)
    files["data.parser"] = assets.locate_pipeline(data.parser)
    if not model.lexicon.is_pretrained:
        files["data.vectors"] = vectors.locate(data.vectors)
    if settings.scst.agreement_weight:
        files["scst.reader"] = hub.locate(settings.scst.reader, "scst.reader")
    if origin:  # It holds its BERT or ELMo too.
        files["init_from"] = origin
    elif checkpoint := registry.checkpoint_of(model):
        files[f"model.{checkpoint.KEY}"] = checkpoint.locate(model)
    elif model.elmo:
        for name in ("elmo_options", "elmo_weights"):
            files[f"model.{name}"] = elmo_loading.locate(getattr(model, name), f"model.{name}")
    elif model.has_network:
        files["model.bert_name"] = bert_loading.locate(model.bert_name)
    return {
        "workdir": str(path),
        "config": to_dict(settings),
        "files": {name: str(found or "fetched when needed") for name, found in files.items()},
    }
