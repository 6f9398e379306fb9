"""The names of metrics: in scikit-learn, and as a report shows them.

For a scorer, greater is always better. So scikit-learn negates a loss, and says so by a
name that starts with "neg_". skinv names every scorer by that convention. A report
shows the loss itself, under a label such as "MAE". A label here is only a text for
display, and no code looks anything up by it.
"""

from .._core._sklearn import metric_of, sign_of
from ._subsets import Scorer

_NEGATED = "neg_"
# Any other metric is labelled by its name, with spaces for the underscores.
_LABELS = {
    "brier_score": "Brier score",
    "f1": "F1",
    "mean_absolute_error": "MAE",
    "mean_absolute_percentage_error": "MAPE",
    "mean_poisson_deviance": "deviance",
    "mean_squared_error": "MSE",
    "observed_over_expected": "observed/expected",
    "r2": "R2",
    "roc_auc": "AUC",
    "root_mean_squared_error": "RMSE",
}


def scorer_name(scoring: str | Scorer) -> str:
    """Name a scorer as scikit-learn would: with "neg_" if it negates a loss."""
    if isinstance(scoring, str):
        return scoring
    metric = metric_of(scoring)  # None unless the scorer came from make_scorer
    if metric is None:
        return _function_name(scoring)
    name = _function_name(metric).removesuffix("_score") or "score"
    return name if sign_of(scoring) > 0 else negated_name(name)


def _function_name(function: object) -> str:
    """Return a callable's name, or "score" for a lambda or a callable without one."""
    return getattr(function, "__name__", "score").replace("<lambda>", "score")


def negated_name(metric: str) -> str:
    """Return the name of the scorer that negates that loss."""
    return _NEGATED + metric


def metric_name(name: str) -> str:
    """Return the name of a scorer's metric, without any "neg_"."""
    return name.removeprefix(_NEGATED)


def score_sign(name: str) -> int:
    """Return the factor that turns a scorer's value into its metric: -1 for a loss."""
    return -1 if name.startswith(_NEGATED) else 1


def metric_label(name: str) -> str:
    """Return what a report calls a metric, given its name or its scorer's."""
    metric = metric_name(name)
    return _LABELS.get(metric, metric.replace("_", " "))
