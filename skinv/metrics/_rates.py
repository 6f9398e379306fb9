"""Scorers for times to an event and for counts, which scikit-learn's can't judge."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._core._checks import count_rows
from .._core._sites import Sites
from .._core._sklearn import Interval, StrOptions, validate_params
from .._core._types import MatrixLike
from .._outcomes import Survival, evaluator_of, read_target, responder_of
from ._scorer_base import BaseScorer
from ._subsets import Scorer


@dataclass(repr=False, eq=False)
class _HorizonScorer(BaseScorer):
    horizon: float
    metric: str
    cause: int

    def __call__(self, estimator: Any, X: MatrixLike, y: Any) -> float:
        outcome, target = Survival.read_target(y, count_rows(X), checks_coding=False)
        outcome = replace(outcome, horizon=self.horizon, cause=self.cause)
        with_cause = replace(outcome, causes=tuple({*outcome.causes, self.cause}))
        responder_of(with_cause).check_model(estimator)
        target = outcome.in_sites(target, whole := Sites.single(len(target)))
        responses = responder_of(outcome).responses(estimator, X)
        if self.metric not in (
            found := evaluator_of(outcome).measure(target, responses, whole)
        ):
            raise ValueError(f"{self!r} needs risks, but the model only ranks rows.")
        return (
            evaluator_of(outcome).metrics[self.metric].direction
            * found[self.metric].values.item()
        )

    def __repr__(self) -> str:
        return f"horizon_scorer({self.horizon!r}, {self.metric!r}, {self.cause!r})"


@validate_params(
    {
        "horizon": [Interval(Real, 0, None, closed="left")],
        "metric": [StrOptions({"brier_score", "roc_auc", "concordance"})],
        "cause": [Interval(Integral, 1, None, closed="left")],
    },
    prefer_skip_nested_validation=True,
)
def horizon_scorer(
    horizon: float, metric: str = "brier_score", cause: int = 1
) -> Scorer:
    """Make a scorer of the risk of an event by some time, for a search.

    It weighs rows for censoring, as `skinv.validate` does, and takes `AutoSurvival` and
    scikit-survival's estimators. Wrap it in `environment_scorer` to weigh and score
    each environment apart. The score is NaN where no row is followed to the horizon.

    Parameters
    ----------
    horizon : float
    metric : {"brier_score", "roc_auc", "concordance"}, default="brier_score"
        The Brier score is negated, so that greater is better.
    cause : int, default=1

    Returns
    -------
    scorer

    See Also
    --------
    environment_scorer : Applies it to each environment.
    skinv.AutoSurvival : A model that it can score.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from skinv import AutoSurvival
    >>> from skinv.metrics import horizon_scorer
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(600, 1))
    >>> y = pd.DataFrame({"time": rng.exponential(np.exp(X[:, 0])), "event": 1})
    >>> model = AutoSurvival(effort="quick").fit(X, y, groups=np.arange(600) % 3)
    >>> round(horizon_scorer(1, "roc_auc")(model, X, y), 1)
    0.8
    """
    return _HorizonScorer(horizon, metric, cause)


class _DevianceScorer(BaseScorer):
    def __call__(
        self, estimator: Any, X: MatrixLike, y: Any, exposure: Any = None
    ) -> float:
        if exposure is None:
            raise ValueError(
                "exposure_scorer needs exposure, but got none. scikit-learn hands it "
                "on only after sklearn.set_config(enable_metadata_routing=True)."
            )
        outcome, target = read_target(y, count_rows(X), "counts", exposure=exposure)
        expected = responder_of(outcome).exposed(
            responder_of(outcome).predict(estimator, X), target
        )
        return -float(np.mean(outcome.loss(target, expected)))

    def _requested(self) -> set[str]:
        return {"exposure"}

    def __repr__(self) -> str:
        return "exposure_scorer()"


def exposure_scorer() -> Scorer:
    """Make a scorer of counts over an exposure: their negated mean Poisson deviance.

    It needs ``exposure`` among the search's metadata. A regressor that takes none must
    predict rates. Counts without an exposure need only "neg_mean_poisson_deviance".

    Returns
    -------
    scorer

    See Also
    --------
    environment_scorer : Applies it to each environment.
    skinv.AutoRegressor : A model that it can score, with ``loss="poisson"``.

    Examples
    --------
    >>> from sklearn.dummy import DummyRegressor
    >>> from skinv.metrics import exposure_scorer
    >>> two_a_year = DummyRegressor().fit([[0]], [2])
    >>> round(exposure_scorer()(two_a_year, [[0], [0]], [2, 0], exposure=[1, 3]))
    -6
    """
    return _DevianceScorer()
