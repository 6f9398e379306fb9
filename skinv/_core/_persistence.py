"""Keep an object's state whole: across releases, and through a failed fit.

A saved file, whether a pickle or a ``.skops`` file, names each of skinv's classes by a
stable name from `_stored_names.py`, and never by its module. So a class can move.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import SimpleNamespace
from typing import Any, SupportsIndex, TypeVar

from ._migration import State, migrate
from ._stored_names import OLD_NAMES, PACKAGES, RETIRED

# To change what a class stores, raise this and register a step in `_migration.py`.
FORMAT_VERSION = 6

_Estimator = TypeVar("_Estimator")
_VERSION_KEY = "_skinv_format_version"
# Filled as skinv's modules are imported.
_CLASSES: dict[str, type] = {}


def stable_name(class_name: str) -> str:
    """Return today's stable name of the class that has, or once had, that name."""
    name = class_name.lstrip("_")
    return OLD_NAMES.get(name, name)


def stored_class(class_name: str) -> type:
    """Return the class that a file means, and import no package but its own."""
    name = stable_name(class_name)
    if name not in PACKAGES:
        raise ValueError(
            f"This release of skinv has no class {name}. Upgrade skinv to load it."
        )
    import_module(PACKAGES[name])
    return _CLASSES[name]


def _unpickle(package: str, class_name: str) -> object:
    """Create an empty instance. Pickles call this as ``skinv._unpickle``.

    The `package` is where formats 1 to 5 looked for the class, and is ignored.
    """
    if stable_name(class_name) in RETIRED:
        return SimpleNamespace()
    return object.__new__(stored_class(class_name))


_unpickle.__module__ = "skinv"


class StableNameMixin:
    """Make pickle name the class by its stable name.

    A user's subclass has none, and is pickled in the ordinary way.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        name = cls.__name__.lstrip("_")
        if name in PACKAGES and cls.__module__.startswith(PACKAGES[name]):
            _CLASSES[name] = cls

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        name = type(self).__name__.lstrip("_")
        if _CLASSES.get(name) is not type(self):
            return super().__reduce_ex__(protocol)
        return _unpickle, ("skinv", name), self.__getstate__()


class VersionedStateMixin(StableNameMixin):
    """Stamp the saved state with the format version, and migrate it on loading."""

    def __getstate__(self) -> State:
        return {**vars(self), _VERSION_KEY: FORMAT_VERSION}

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        version = state.pop(_VERSION_KEY, None)
        if version not in range(1, FORMAT_VERSION + 1):
            raise ValueError(
                f"This {type(self).__name__} was saved in format version {version}, "
                f"but this release of skinv reads format versions up to "
                f"{FORMAT_VERSION}. Upgrade skinv to load it."
            )
        for newer in range(version + 1, FORMAT_VERSION + 1):
            migrate(type(self), state, to=newer)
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
