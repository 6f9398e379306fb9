"""Errors and warnings that skinv raises."""

__all__ = [
    "ColumnWarning",
    "DivergenceError",
    "EnvironmentWarning",
    "FeatureScaleWarning",
    "PenaltyWarning",
    "ShortcutWarning",
]


class DivergenceError(ArithmeticError):
    """The training loss blew up.

    It is no `ValueError`, so that a search can tell one unlucky candidate from a
    configuration that is wrong for all of them.
    """


class ColumnWarning(UserWarning):
    """A column would mislead a model, or some of its text could not be read."""


class EnvironmentWarning(UserWarning):
    """An environment is tiny, is left out of a result, or has a name like a typo."""


class FeatureScaleWarning(UserWarning):
    """The features are on scales that gradient descent handles badly."""


class PenaltyWarning(UserWarning):
    """``penalty_weight="auto"`` has turned the penalty down or off."""


class ShortcutWarning(UserWarning):
    """No shortcut was found, so a classifier was trained without balancing."""
