"""What lets a pickled object outlive the release that wrote it."""

from collections.abc import Callable
from typing import Any, TypeVar

FORMAT_VERSION = 1
_VERSION_KEY = "_skinv_format_version"

_Class = TypeVar("_Class", bound=type)


def exported_from(module: str) -> Callable[[_Class], _Class]:
    """Make pickle name a class by its public path, so that its file can move."""

    def decorate(cls: _Class) -> _Class:
        cls.__module__ = module
        return cls

    return decorate


class VersionedStateMixin:
    """Stamp the pickled state with the format version, and check it on loading."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), _VERSION_KEY: FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop(_VERSION_KEY, None)
        if version not in range(1, FORMAT_VERSION + 1):
            raise ValueError(
                f"This {type(self).__name__} was saved in format version {version}, "
                f"but this release of skinv reads format versions up to "
                f"{FORMAT_VERSION}. Upgrade skinv to load it."
            )
        vars(self).update(state)
