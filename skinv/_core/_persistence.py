"""Keep an object's state whole: across releases, and through a failed fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import SimpleNamespace
from typing import Any, SupportsIndex, TypeVar

FORMAT_VERSION = 5

_Estimator = TypeVar("_Estimator")
_VERSION_KEY = "_skinv_format_version"
# A file names a class by a public package. One that it doesn't export, or no longer
# does, lives in one of these.
_PRIVATE_HOMES = [
    f"skinv.{name}"
    for name in (
        "_core._sites",
        "_outcomes",
        "shift",
        "_erasure",
        "validation",
        "_auto",
    )
]
# Classes that only older files hold. Each opens as a bag of its attributes, which its
# owner's step in `skinv._migrations` replaces.
_RETIRED = {("skinv.metrics", "_HeldOutErrors")}


def _find(package: str, name: str) -> Any:
    homes = map(import_module, [package, *_PRIVATE_HOMES])
    return next((getattr(home, name) for home in homes if hasattr(home, name)), None)


def _unpickle(package: str, name: str) -> Any:
    if (package, name) in _RETIRED:
        return SimpleNamespace()
    if (cls := _find(package, name)) is None:
        raise ValueError(
            f"This release of skinv has no {package}.{name}. Upgrade skinv to load it."
        )
    return object.__new__(cls)


_unpickle.__module__ = "skinv"


class PublicPickleMixin:
    """Make pickle name the class by its public package, so that its file can move."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        cls = type(self)
        package = cls.__module__.partition("._")[0]
        is_ours = package.partition(".")[0] == "skinv"
        if is_ours and _find(package, cls.__name__) is cls:
            return _unpickle, (package, cls.__name__), self.__getstate__()
        return super().__reduce_ex__(protocol)


class VersionedStateMixin(PublicPickleMixin):
    """Stamp the pickled state with the format version, and migrate it on loading."""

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
        if version < FORMAT_VERSION:
            import_module("skinv._migrations").migrate(type(self), state, version)
        vars(self).update(state)


def snapshot(estimator: _Estimator) -> _Estimator:
    """Return a copy that a refit in another thread can't change midway."""
    # A shallow one will do: a fit replaces attributes, and never changes one.
    other = object.__new__(type(estimator))
    other.__dict__ = vars(estimator).copy()
    return other


@contextmanager
def fitted_aside(estimator: _Estimator) -> Iterator[_Estimator]:
    """Yield a copy to fit, and adopt its state in one step if that succeeds."""
    other = snapshot(estimator)
    yield other
    estimator.__dict__ = vars(other)


@contextmanager
def restored_on_failure(estimator: object) -> Iterator[None]:
    """Put the attributes back on failure, where callbacks must see the fit itself."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise
