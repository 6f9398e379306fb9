"""Import what only an extra installs."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {module.partition('.')[0]}, which is not installed. "
            f"Install the extra skinv[{extra}]: in a clone, pip install '.[{extra}]'."
        ) from error
