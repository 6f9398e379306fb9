"""Import an optional dependency, or tell the user which extra installs it."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import and return `module`, which comes with ``skinv[extra]``.

    `purpose` starts the error's sentence, as in "A scheduler needs distributed".
    """
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"{purpose} needs {package}, which is not installed. "
            f"Install the extra skinv[{extra}]: in a clone, pip install '.[{extra}]'."
        ) from error
