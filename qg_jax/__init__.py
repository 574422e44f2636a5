"""Question generation in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qg_jax.api import QuestionGenerator
    from qg_jax.errors import UserError
    from qg_jax.generation.questions import Question

__version__ = "0.4.0"
__all__ = ["Question", "QuestionGenerator", "UserError", "__version__"]
_HOMES = {"Question": "generation.questions", "QuestionGenerator": "api", "UserError": "errors"}


def __getattr__(name: str) -> Any:
    """Late, so that the command line can report a mistake before JAX has loaded."""
    if name not in _HOMES:
        raise AttributeError(f"module 'qg_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"qg_jax.{_HOMES[name]}"), name)
