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
    """Raised when a network's training loss grows without bound.

    Lower ``learning_rate`` or ``penalty_weight``, and scale the features. It is not a
    `ValueError`, so that a search can tell one unlucky candidate from a configuration
    that is wrong for all of them.

    See Also
    --------
    FeatureScaleWarning : Warns of a common cause.
    skinv.model_selection.EnvironmentSearchCV : Ranks such a candidate last.

    Examples
    --------
    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> X, y, site = make_spurious_classification(300, random_state=0)
    >>> InvariantMLPClassifier(None, learning_rate=1e6, random_state=0).fit(X, y)
    Traceback (most recent call last):
    skinv.exceptions.DivergenceError: Training diverged in epoch ...
    """


class ColumnWarning(UserWarning):
    """Warns that a column would mislead a model, is ignored, or was hard to read.

    The column may be an id, copy the target, or hold text among its numbers.

    See Also
    --------
    skinv.preprocessing.make_table_encoder : Checks the columns of a raw table.

    Examples
    --------
    >>> import warnings
    >>> import pandas as pd
    >>> from skinv.exceptions import ColumnWarning
    >>> from skinv.preprocessing import make_table_encoder
    >>> X = pd.DataFrame({"id": range(100), "age": [50, 60] * 50})
    >>> with warnings.catch_warnings(action="error", category=ColumnWarning):
    ...     make_table_encoder().fit(X)
    Traceback (most recent call last):
    skinv.exceptions.ColumnWarning: The column 'id' looks like an id, ...
    """


class EnvironmentWarning(UserWarning):
    """Warns that environments are too small or too few, left out, or named alike.

    Names that differ only in letter case or spaces are often a typing error. They are
    still treated as different environments.

    See Also
    --------
    skinv.inspection.describe_shift : Lists the environments and their sizes.

    Examples
    --------
    >>> import warnings
    >>> from skinv.exceptions import EnvironmentWarning
    >>> from skinv.linear_model import AnchorRegressor
    >>> X, y, site = [[0], [1], [2]], [0, 1, 2], ["Bern", "bern", "Basel"]
    >>> with warnings.catch_warnings(action="error", category=EnvironmentWarning):
    ...     AnchorRegressor().fit(X, y, groups=site)
    Traceback (most recent call last):
    skinv.exceptions.EnvironmentWarning: The environments ... differ only in letter ...
    """


class FeatureScaleWarning(UserWarning):
    """Warns that features are too large or too small for a network to train well.

    Put a ``StandardScaler`` in front of the network.

    See Also
    --------
    skinv.preprocessing.make_table_encoder : Scales a raw table.
    DivergenceError : What badly scaled features can lead to.

    Examples
    --------
    >>> import warnings
    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.exceptions import FeatureScaleWarning
    >>> X, y, site = make_spurious_classification(300, random_state=0)
    >>> with warnings.catch_warnings(action="error", category=FeatureScaleWarning):
    ...     InvariantMLPClassifier("irm").fit(1000 * X, y, groups=site)
    Traceback (most recent call last):
    skinv.exceptions.FeatureScaleWarning: The features are badly scaled: ...
    """


class PenaltyWarning(UserWarning):
    """Warns that a penalty was turned down or off, or says what it has removed.

    ``penalty_weight="auto"`` lowers the weight where the penalty would only fit noise.
    Give it a number to overrule that. Where the penalty acts and costs accuracy in the
    known environments, the warning names the columns and gives the price.

    See Also
    --------
    skinv.InvariantMLPClassifier : Describes ``penalty_weight``.
    skinv.inspection.compare_penalties : Tells whether a penalty helps.

    Examples
    --------
    >>> import warnings
    >>> from skinv import InvariantMLPClassifier
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.exceptions import PenaltyWarning
    >>> X, y, _ = make_spurious_classification(300, random_state=0)
    >>> with warnings.catch_warnings(action="error", category=PenaltyWarning):
    ...     InvariantMLPClassifier("irm", random_state=0).fit(X, y, groups=[0, 1] * 150)
    Traceback (most recent call last):
    skinv.exceptions.PenaltyWarning: IRM() would only fit noise: ...
    """


class ShortcutWarning(UserWarning):
    """Says what was removed as a shortcut and at what price, or why nothing was.

    See Also
    --------
    skinv.shortcuts.ShortcutBalancedClassifier : Gives this warning.
    skinv.shortcuts.ShortcutEraser : Gives it too.
    skinv.find_shortcuts : The search that they make.

    Examples
    --------
    >>> import warnings
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.exceptions import ShortcutWarning
    >>> from skinv.shortcuts import ShortcutBalancedClassifier
    >>> X, y, site = make_spurious_classification(300, random_state=0)
    >>> with warnings.catch_warnings(action="error", category=ShortcutWarning):
    ...     ShortcutBalancedClassifier(random_state=0).fit(X[:, :2], y, groups=site)
    Traceback (most recent call last):
    skinv.exceptions.ShortcutWarning: ShortcutBalancedClassifier found no feature ...
    """
