"""Transfer learning: reuse a fitted model's features for another task.

`freeze` and `make_transfer_pipeline` are public, as names of ``skinv``. They live here
because ``adapt``, ``transfer_scorer`` and the experiments use them too.
"""

from copy import deepcopy

from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils.validation import check_is_fitted


def freeze(fitted: BaseEstimator) -> FrozenEstimator:
    """Return a copy of a fitted estimator that ``fit`` and ``clone`` leave alone.

    Use it to keep a trained network's features for another task. Without it, a
    ``Pipeline`` would train the network again, and ``clone`` would drop its weights.

    Parameters
    ----------
    fitted : estimator
        Refitting or changing it later does not affect the copy.

    Returns
    -------
    FrozenEstimator

    See Also
    --------
    make_transfer_pipeline : Freezes an encoder and puts a new model behind it.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.pipeline import make_pipeline
    >>> from skinv import InvariantMLPClassifier, freeze
    >>> from skinv.datasets import make_spurious_classification
    >>> X, y, site = make_spurious_classification(300, random_state=0)
    >>> model = InvariantMLPClassifier("irm", max_epochs=5).fit(X, y, groups=site)
    >>> transfer = make_pipeline(freeze(model), LogisticRegression())
    >>> transfer = transfer.fit(X, X[:, 0] > 0)  # another task
    >>> bool((transfer[0].transform(X) == model.transform(X)).all())
    True
    """
    check_is_fitted(
        fitted, msg="This %(name)s is not fitted yet. Fit it before freezing it."
    )
    # Freezing twice would only nest the wrappers.
    while isinstance(fitted, FrozenEstimator):
        fitted = fitted.estimator
    return FrozenEstimator(deepcopy(fitted))


def make_transfer_pipeline(
    fitted: BaseEstimator,
    probe: BaseEstimator | None = None,
    *,
    normalize: bool = False,
) -> Pipeline:
    """Make a pipeline that reuses a fitted model's features for a new task.

    The fitted model is the encoder, and stays frozen. Only the small model behind it,
    which is called the probe, learns from the new task's labels.

    Parameters
    ----------
    fitted : estimator
        A fitted estimator, or pipeline, with ``transform``.
    probe : estimator, default=None
        It is cloned. None means ``LogisticRegression(max_iter=1000)``.
    normalize : bool, default=False
        Scale each row's features to unit length first. Behind an encoder without
        biases, that hides the input's overall magnitude, such as brightness.

    Returns
    -------
    Pipeline
        With the steps ``"encoder"``, ``"normalizer"`` if asked for, and ``"probe"``.
        Fit it on the new task.

    See Also
    --------
    freeze : Freezes an estimator for a pipeline of your own.
    skinv.metrics.transfer_scorer : Selects an encoder by how well it transfers.

    References
    ----------
    Eyre, Zemel and Creager, "Towards environment-invariant representation learning for
    robust task transfer", ICML Workshop on Spurious Correlations, Invariance, and
    Stability, 2022.

    Examples
    --------
    >>> from skinv import InvariantMLPClassifier, make_transfer_pipeline
    >>> from skinv.datasets import make_spurious_classification
    >>> X, y, site = make_spurious_classification(300, random_state=0)
    >>> model = InvariantMLPClassifier("irm", max_epochs=5, random_state=0)
    >>> transfer = make_transfer_pipeline(model.fit(X, y, groups=site))
    >>> new_y = X[:, 0] > 0  # another task, which needs no environments
    >>> transfer.fit(X[:200], new_y[:200]).score(X[200:], new_y[200:]) > 0.8
    True
    """
    if not hasattr(fitted, "transform"):
        raise TypeError(
            f"{type(fitted).__name__} has no transform method, so it can't be an "
            "encoder. Pass a fitted skinv estimator or another transformer."
        )
    steps = [("encoder", freeze(fitted))]
    if normalize:
        steps.append(("normalizer", Normalizer()))
    if probe is None:
        probe = LogisticRegression(max_iter=1000)
    steps.append(("probe", clone(probe)))
    return Pipeline(steps)
