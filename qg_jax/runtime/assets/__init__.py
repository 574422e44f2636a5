"""What a job needs from outside: where it lives on disk, and how it gets there."""

from qg_jax.runtime.assets.cache import (
    cache_dir,
    file_digest,
    fingerprint,
    make_room,
    private_entry,
    private_file,
)
from qg_jax.runtime.assets.downloads import download, downloads_dir, find_data
from qg_jax.runtime.assets.paths import local_path
from qg_jax.runtime.assets.pipelines import fetch_pipeline, locate_pipeline, pipeline_identity
from qg_jax.runtime.assets.private import FOLDER_MODE

__all__ = [
    "FOLDER_MODE",
    "cache_dir",
    "download",
    "downloads_dir",
    "fetch_pipeline",
    "file_digest",
    "find_data",
    "fingerprint",
    "local_path",
    "locate_pipeline",
    "make_room",
    "pipeline_identity",
    "private_entry",
    "private_file",
]
