"""The names and signs under which people know the metrics."""

from typing import Any

from .._core._sklearn import metric_of, sign_of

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


def scorer_name(scoring: Any) -> str:
    """Name a scorer as scikit-learn would: with "neg_" if it negates a loss."""
    if isinstance(scoring, str):
        return scoring
    if not (metric := metric_of(scoring)):
        return getattr(scoring, "__name__", "score").replace("<lambda>", "score")
    name = getattr(metric, "__name__", "score").removesuffix("_score") or "score"
    name = name.replace("<lambda>", "score")
    return name if sign_of(scoring) > 0 else f"neg_{name}"


def everyday(name: str) -> tuple[str, int]:
    """Return the metric's label, and the sign that turns a score into it."""
    key = name.removeprefix("neg_")
    return _LABELS.get(key, key.replace("_", " ")), 1 if key == name else -1
