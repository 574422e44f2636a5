"""Stores matrices in 8 bits, with a scale for each row."""

import numpy as np

_SCALES = ":scales"
_PEAK = 127


def quantised(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    stored = dict(tensors)
    for name, x in tensors.items():
        if x.ndim == 2 and x.dtype.kind == "f":
            scales = np.abs(x).max(axis=1, keepdims=True).astype(np.float32) / _PEAK
            stored[name] = np.rint(x / np.where(scales > 0, scales, 1)).astype(np.int8)
            stored[name + _SCALES] = scales
    return stored


def restored(stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """In float32. Tensors that were stored whole pass through."""
    return {
        name: x * stored[name + _SCALES] if x.dtype == np.int8 else x
        for name, x in stored.items()
        if not name.endswith(_SCALES)
    }
