"""Keep an object's state whole: across releases, and through a failed fit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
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


@contextmanager
def restored_on_failure(estimator: object) -> Iterator[None]:
    """Put the estimator's attributes back if the block fails or is interrupted."""
    # A shallow copy will do: a fit replaces attributes, and never changes one.
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise
