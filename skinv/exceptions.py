"""The errors and warnings that skinv raises, to catch or filter by their class."""

__all__ = [
    "ColumnWarning",
    "DivergenceError",
    "EnvironmentWarning",
    "FeatureScaleWarning",
    "PenaltyWarning",
    "ShortcutWarning",
    "UnfamiliarRowsWarning",
]


class DivergenceError(ArithmeticError):
    """Raised when a network's training loss grows without bound.

    Lower ``learning_rate`` or ``penalty_weight``, and scale the features.

    It is not a `ValueError`, so that a hyperparameter search can distinguish it from a
    mistake in the arguments. `skinv.model_selection.EnvironmentSearchCV` ranks a
    candidate that diverges last, and carries on.
    """


class ColumnWarning(UserWarning):
    """Warns that a column would mislead a model, is ignored, or was hard to read.

    For example, the column may be an id, copy the target, or hold text among its
    numbers.
    """


class UnfamiliarRowsWarning(ColumnWarning):
    """Warns that the rows to predict are unlike the training rows in some columns.

    A column's unit may have changed, for example. The model's ``check`` method gives
    the details.
    """


class EnvironmentWarning(UserWarning):
    """Warns that environments are too small, too few, left out, or named alike.

    Names that differ only in letter case or spaces are often a typing error. They are
    still treated as different environments.
    """


class FeatureScaleWarning(UserWarning):
    """Warns that features are too large or too small for a network to train well.

    Put a ``StandardScaler`` in front of the network.
    """


class PenaltyWarning(UserWarning):
    """Warns that a penalty's weight was lowered, or that the penalty costs accuracy.

    ``penalty_weight="auto"`` lowers the weight, possibly to 0, where the penalty would
    only fit noise. To keep the weight fixed, pass a number as ``penalty_weight``. If a
    penalty costs accuracy in the training environments, the warning says how much, and
    names the columns that the model has stopped using.
    """


class ShortcutWarning(UserWarning):
    """Says which shortcut was removed, or why no shortcut was removed.

    `skinv.shortcuts.ShortcutBalancedClassifier` and `skinv.shortcuts.ShortcutEraser`
    give this warning when they are fitted. If they removed a shortcut, the warning also
    says how much accuracy the removal cost.
    """
