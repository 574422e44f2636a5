"""Tells a path from a URL. `Path` would turn gs://bucket/run into a local folder named gs:."""

import re
from pathlib import Path

from qg_jax.errors import UserError

_URL = re.compile(r"([a-z][a-z0-9+.-]+)://", re.IGNORECASE)  # One letter is a Windows drive.
_MOUNTS = {"gs": "gcsfuse", "s3": "mount-s3"}


def local_path(text: str, what: str) -> Path:
    """`what` names the flag, key or variable that gave the text."""
    if not (url := _URL.match(text)):
        return Path(text)
    message = f"{what} must be a path on this machine, not the URL {text}. "
    if (scheme := url[1].lower()) == "file":
        message += "Give the path without file://."
    else:
        tool = f" (with {_MOUNTS[scheme]}, for one)" if scheme in _MOUNTS else ""
        message += (
            "Use a local path and copy the files yourself, "
            f"or mount the storage{tool} and give a path under the mount."
        )
    raise UserError(message)
