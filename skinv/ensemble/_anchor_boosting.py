"""Anchor boosting: LightGBM's gradient boosting, with the loss of anchor regression.

That loss weighs each environment's mean residual by `gamma`, and the rest of the error
by 1 (Londschien, Burger, Rätsch and Bühlmann 2025). LightGBM gets the loss as a custom
objective. The two estimators are public, and the automatic ones try them as candidates.

The base class checks the input and builds an `AnchorLoss`, which holds the targets, the
environments (`sites`) and the weights. It calls `_minimise` to fit, and `_raw_scores`
to predict.
"""

from __future__ import annotations

import sys
from copy import deepcopy
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from scipy import sparse
from sklearn.base import RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.sparsefuncs import csc_median_axis_0

from .._core._migration import State
from .._core._sklearn import Interval
from .._core._types import Floats, MatrixLike
from ..linear_model._base import AnchorClassifierMixin, AnchorLoss, BaseAnchorModel
from ._booster_text import checked_text, open_booster

# A column's median is computed from about this many rows. More rows would take longer,
# and change the median little.
_MEDIAN_ROWS = 5000
# The environments' offsets take this many damped Newton steps before the first tree,
# and one step before each later tree.
_FIRST_OFFSET_STEPS = 10
_COUNT = Interval(Integral, 1, None, closed="left")
_SHARE = Interval(Real, 0, 1, closed="right")


class _Objective:
    """LightGBM's custom objective: the loss's derivatives at the trees' sum so far.

    A raw score is ``baseline + unit * sum``. The `baseline` is the best constant raw
    score. The `unit` is a continuous target's standard deviation, and otherwise 1.

    For a gamma below 1, the loss may have an offset (a random intercept) for each
    environment. This object then fits the offsets too. Predictions don't use them.
    """

    def __init__(self, loss: AnchorLoss, unit: float, learning_rate: float):
        self.loss = loss
        self.unit = unit
        self.learning_rate = learning_rate
        self.baseline = loss.best_constant
        self.offsets = np.zeros((len(loss.sites), len(self.baseline)))

    def __call__(self, sums: Floats, dataset: object) -> tuple[Floats, Floats]:
        """Return the gradient and the diagonal Hessian, in the shape of `sums`."""
        loss = self.loss
        raw = sums.reshape(len(loss.sites.index), -1) * self.unit + self.baseline
        if loss.has_offsets:
            n_steps = 1 if self.offsets.any() else _FIRST_OFFSET_STEPS
            for _ in range(n_steps):
                self._update_offsets(raw)
            raw += self.offsets[loss.sites.index]
        gradient, hessian = loss.derivatives(raw)

        # `hessian` omits the anchor term, which multiplies the curvature by up to 1 +
        # excess for a leaf that holds a whole environment. A step overshoots if that
        # factor times the learning rate exceeds 1, so the Hessian is then scaled up by
        # their product. The 1e-9 keeps the Hessian above 0.
        excess = loss.gamma - 1
        if not loss.outcome.family.constant_hessian:
            excess *= 0.5  # a probability's slope by its logits is at most a half
        hessian = (hessian + 1e-9) * max(1, self.learning_rate * (1 + excess))

        gradient = gradient * (loss.weights / self.unit)
        hessian = hessian * loss.weights
        return gradient.reshape(sums.shape), hessian.reshape(sums.shape)

    def _update_offsets(self, raw: Floats) -> None:
        """Take a damped Newton step on each environment's penalised offset."""
        loss = self.loss
        gradient, hessian = loss.derivatives(raw + self.offsets[loss.sites.index])
        slope = loss.sites.sum(gradient) + loss.offset_precision * self.offsets
        step = slope / (loss.sites.sum(hessian) + loss.offset_precision)
        # The damping limits a step to 1 on the scale of the link, and then halves it.
        self.offsets -= step.clip(-1, 1) / 2
        # Centre the offsets, so that the trees learn what all environments share.
        self.offsets -= self.offsets.mean(axis=0)


class _BaseBoosting(BaseAnchorModel):
    """Boosting for any kind of target. `AnchorBoostingRegressor` documents it."""

    _parameter_constraints = {
        **BaseAnchorModel._parameter_constraints,
        "n_estimators": [_COUNT],
        "learning_rate": [_SHARE],
        "max_leaf_nodes": [Interval(Integral, 2, 2**17, closed="both")],
        "min_samples_leaf": [_COUNT],
        "max_features": [_SHARE],
        "l2_regularization": [Interval(Real, 0, None, closed="left")],
        "lightgbm_params": [dict, None],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        gamma: float = 2.0,
        *,
        n_estimators: int = 200,
        learning_rate: float = 0.05,
        max_leaf_nodes: int = 8,
        min_samples_leaf: int = 10,
        max_features: float = 1.0,
        l2_regularization: float = 1.0,
        lightgbm_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ):
        self.gamma = gamma
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_leaf_nodes = max_leaf_nodes
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.l2_regularization = l2_regularization
        self.lightgbm_params = lightgbm_params
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _minimise(self, X: MatrixLike, loss: AnchorLoss) -> None:
        """Grow the trees, and set ``booster_`` and ``baseline_``."""
        import lightgbm

        # LightGBM keeps gradients in single precision, so very large or small targets
        # would lose accuracy. The trees therefore work in units of the target's spread.
        self._unit = loss.outcome.family.unit(loss.targets, loss.sites.sample_weight)
        self._medians = _medians_of_complete_columns(X)
        params = {
            "num_iterations": self.n_estimators,
            "objective": "none",
            "num_class": len(loss.mean),
            "learning_rate": self.learning_rate,
            "num_leaves": self.max_leaf_nodes,
            "min_data_in_leaf": self.min_samples_leaf,
            "feature_fraction": self.max_features,
            "lambda_l2": self.l2_regularization,
            "seed": check_random_state(self.random_state).randint(2**31 - 1),
            "num_threads": self._n_threads(),
            "deterministic": True,
            "force_col_wise": True,
            "feature_pre_filter": False,
            "verbosity": -1,
        }
        params = _overridden(params, self.lightgbm_params or {})
        objective = _Objective(loss, self._unit, params["learning_rate"])
        # The labels are dummies, since the objective holds the real targets.
        dataset = lightgbm.Dataset(
            _for_lightgbm(X), np.zeros(X.shape[0]), params=params
        )
        booster = lightgbm.Booster(params, dataset)
        # LightGBM gives a constant column no bins, and fails if all are constant.
        if any(map(dataset.feature_num_bin, range(X.shape[1]))):
            for _ in range(params["num_iterations"]):
                booster.update(fobj=objective)
        self.booster_ = open_booster(booster.model_to_string())
        self.baseline_ = objective.baseline

    def _raw_scores(self, X: MatrixLike) -> Floats:
        """Return the scores on the link's scale, of shape (n_samples, n_outputs)."""
        # A model that an old release saved has no medians.
        if self._medians is not None:
            X = _imputed(X, self._medians)
        sums = self.booster_.predict(
            _for_lightgbm(X), raw_score=True, num_threads=self._n_threads()
        )
        return np.reshape(sums, (X.shape[0], -1)) * self._unit + self.baseline_

    def _n_threads(self) -> int:
        # On macOS, LightGBM's and torch's copies of OpenMP crash in each other's
        # worker threads. With one thread, LightGBM starts none.
        if sys.platform == "darwin" or not self.n_jobs:
            return 1
        return effective_n_jobs(self.n_jobs)

    def __getstate__(self) -> State:
        state = super().__getstate__()
        # A fitted model's trees are saved as text, which later LightGBM releases read.
        if "booster_" in state:
            state["booster_"] = self.booster_.model_to_string()
        return state

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        # Check a fitted model's text, as a damaged one could crash LightGBM's parser.
        if "booster_" in state:
            text = checked_text(
                state["booster_"], self.n_features_in_, len(self.baseline_)
            )
            self.booster_ = open_booster(text)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copy without the slow check of the trees' text, which only a file needs."""
        other = object.__new__(type(self))
        memo[id(self)] = other
        for name, value in vars(self).items():
            if name == "booster_":
                other.booster_ = open_booster(value.model_to_string())
            else:
                setattr(other, name, deepcopy(value, memo))
        return other

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _overridden(params: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Return `params`, updated with the `given` parameters of the user.

    LightGBM has aliases for each parameter, and ignores an alias if the main name is
    also set. So a user's alias is translated to the main name first.
    """
    from lightgbm.basic import _ConfigAliases

    main_names = {alias: name for name in params for alias in _ConfigAliases.get(name)}
    taken = [key for key in given if main_names.get(key) in ("objective", "num_class")]
    if taken:
        raise ValueError(
            f"lightgbm_params can't set {taken[0]!r}, as the loss is the anchor loss. "
            "For another, use LightGBM's own estimators."
        )
    return params | {main_names.get(key, key): value for key, value in given.items()}


def _medians_of_complete_columns(X: MatrixLike) -> Floats:
    """Return each column's median, or NaN if the column has missing values.

    LightGBM learns how to treat a missing value only in a column that has gaps in
    training. In any other column it would read a gap as 0, so the median fills the gap.
    """
    sample = X[:: 1 + X.shape[0] // _MEDIAN_ROWS]
    if sparse.issparse(X):
        medians = csc_median_axis_0(sparse.csc_matrix(sample))
    else:
        medians = np.median(sample, axis=0)
    has_missing = np.isnan(np.ravel(X.sum(axis=0)))
    return np.where(has_missing, np.nan, medians)


def _imputed(X: MatrixLike, medians: Floats) -> MatrixLike:
    """Fill each gap with its column's median. Where that is NaN, the gap stays."""
    if not sparse.issparse(X):
        return np.where(np.isnan(X), medians.astype(X.dtype), X)
    data = np.where(np.isnan(X.data), medians[X.indices].astype(X.dtype), X.data)
    return sparse.csr_array((data, X.indices, X.indptr), X.shape)


def _for_lightgbm(X: MatrixLike) -> MatrixLike:
    return sparse.csr_matrix(X) if sparse.issparse(X) else X


class AnchorBoostingRegressor(RegressorMixin, _BaseBoosting):
    """Boosted regression trees that guard against shifts between environments.

    LightGBM minimises the loss of `skinv.linear_model.AnchorRegressor`, which weighs
    each environment's mean residual separately from the rest of the error. X may hold
    missing values. If a column had none in training, they are filled with its median.

    Parameters
    ----------
    gamma : float, default=2.0
        0 gives each environment its own intercept, 1 is ordinary boosting, and larger
        values guard against larger shifts. Past ``1 / learning_rate`` the steps shrink
        to stay stable, so raise `n_estimators` in proportion.
    n_estimators : int, default=200
        The rounds of boosting.
    learning_rate : float, default=0.05
        The share of each tree that is added.
    max_leaf_nodes : int, default=8
        The most leaves of a tree.
    min_samples_leaf : int, default=10
        The fewest rows in a leaf.
    max_features : float, default=1.0
        The share of the columns that each tree may use.
    l2_regularization : float, default=1.0
        The weight of the squared leaf values.
    lightgbm_params : dict, default=None
        Further parameters of LightGBM, such as ``{"extra_trees": True}``. Under any of
        LightGBM's names for it, a value here overrides the parameters above.
    n_jobs : int, default=None
        The number of threads. On macOS it is always 1, since more can crash a process
        that also uses torch.
    random_state : int, RandomState or None, default=None
        Seeds LightGBM's sampling.

    Attributes
    ----------
    booster_ : lightgbm.Booster
        The trees. Their sum is in standard deviations of the target.
    baseline_ : ndarray
        The constant that the trees are added to.
    environments_ : ndarray of shape (n_environments,)
        The sorted values of ``groups``, unless `gamma` is 1.

    See Also
    --------
    skinv.linear_model.AnchorRegressor : The same loss, with a linear model.
    skinv.AutoRegressor : Chooses among this and other models.

    References
    ----------
    Londschien, Burger, Rätsch and Bühlmann, "Domain generalization and adaptation in
    intensive care with anchor regression", arXiv:2507.21783, 2025.

    Examples
    --------
    Within each site y rises with x, though across the sites it falls. With ``gamma=0``
    the trees learn the first of these.

    >>> import numpy as np
    >>> from skinv.ensemble import AnchorBoostingRegressor
    >>> site = np.arange(300) % 3
    >>> X = np.random.default_rng(0).normal(site).reshape(-1, 1)
    >>> model = AnchorBoostingRegressor(gamma=0).fit(X, X[:, 0] - 3 * site, groups=site)
    >>> model.predict([[0], [1], [2]]).round()
    array([-3., -2., -1.])
    """


class AnchorBoostingClassifier(AnchorClassifierMixin, _BaseBoosting):
    """Boosted classification trees that guard against shifts between environments.

    LightGBM minimises the loss of `skinv.linear_model.AnchorClassifier`. The parameters
    and attributes are those of `AnchorBoostingRegressor`, and the trees sum to logits.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)

    See Also
    --------
    AnchorBoostingRegressor : The same for a continuous target.
    skinv.linear_model.AnchorClassifier : The same loss, with a linear model.

    References
    ----------
    Londschien, Burger, Rätsch and Bühlmann, "Domain generalization and adaptation in
    intensive care with anchor regression", arXiv:2507.21783, 2025.

    Examples
    --------
    >>> from skinv.datasets import make_spurious_classification
    >>> from skinv.ensemble import AnchorBoostingClassifier
    >>> X, y, site = make_spurious_classification(300, random_state=0)
    >>> model = AnchorBoostingClassifier(n_estimators=50).fit(X, y, groups=site)
    >>> model.predict([[2, 2, 0, 0, 1], [-2, -2, 0, 0, -1]])
    array([1, 0])
    """
