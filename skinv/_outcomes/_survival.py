"""A time to an event, judged by the risk of one cause by a horizon."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core._columns import as_fields
from .._core._nested import own_task, through, unwrap, wrapped
from .._core._sites import Sites
from .._core._text import format_names, printable
from .._core._types import Floats, Indices, Mask, MatrixLike
from ._auc import auc_by_site
from ._base import Metric, Outcome, Responses, Target, Words, numbers_in
from ._binary import Binary
from ._calibration import logistic_slopes, match_prevalences, ratio_of_risks, safe_logit
from ._censoring import Censoring, as_times, concordance, read_times
from ._estimates import Measures, _Estimates

_METHODS = (
    "The AUC and the Brier score are those at the horizon, and like the calibration "
    "slope they weigh rows by the inverse of their own environment's Kaplan-Meier "
    "estimate of censoring. A row with a competing event counts as having none. The "
    "observed risk is Aalen and Johansen's estimate, and the concordance Harrell's, "
    "over all follow-up. Calibration curves use pseudo-observations."
)
_POOLING = (
    "The AUC and the concordance were pooled as logits, and the Brier score and "
    "observed/expected as logarithms."
)


@dataclass(eq=False, kw_only=True)
class Survival(Binary):
    """The two classes are whether the `cause` has struck by the `horizon`.

    Beside its "time" and "event", a target has its "weight" for censoring, and what is
    "observed": a pseudo-observation, whose mean is the risk.
    """

    classes: NDArray[Any] = field(default_factory=lambda: np.arange(2))
    horizon: float
    causes: tuple[int, ...] = (1,)
    cause: int = 1

    task, has_rates, is_timed = "survival", True, True
    metrics = {
        "roc_auc": Binary.metrics["roc_auc"],
        "brier_score": Metric(-1, "squared error of the risks; less is better"),
        "concordance": Metric(1, "chance of ranking the earlier event first", 0.5),
        "observed_over_expected": Binary.metrics["observed_over_expected"],
        "calibration_slope": Binary.metrics["calibration_slope"],
    }
    headlines, criteria = ["roc_auc"], ["brier_score", "roc_auc"]

    @classmethod
    def read_target(
        cls, y: Any, n_rows: int, horizon: Any = None, *, asks: bool = True
    ) -> tuple["Survival", Target]:
        """Without a horizon, take the median time of the first cause."""
        time, event = read_times(y, n_rows, asks=asks)
        causes = tuple(np.unique(event[event > 0]).tolist()) or (1,)
        if horizon is None:
            times = time[(event == causes[0]) & (time > 0)]
            horizon = np.quantile(times, 0.5, method="lower") if len(times) else 0
        elif (
            np.ndim(horizon)
            or isinstance(horizon, str)
            or not 0 < horizon <= time.max()
        ):
            raise ValueError(
                f"The horizon must be a time above 0 and within the follow-up, which "
                f"ends at {time.max():g}, but is {horizon!r}. Give it in y's unit."
            )
        outcome = Survival(horizon=float(horizon), causes=causes, cause=causes[0])
        blank = np.zeros(n_rows)
        return outcome, as_fields(time=time, event=event, weight=blank, observed=blank)

    def encode(self, y: Any) -> Target:
        target = self.read_target(y, len(y), None)[1]
        return self.in_sites(target, Sites.single(len(target)))

    def read_labelled(
        self, y: Any, n_rows: int, exposure: Any = None
    ) -> tuple[Indices, Target]:
        if len(y := as_times(y)) != n_rows:
            raise ValueError(f"y has {len(y):,} rows, but X has {n_rows:,}.")
        if not len(rows := np.flatnonzero(y.notna().all(axis="columns"))):
            return rows, rows
        own, target = self.read_target(
            y.iloc[rows], len(rows), asks=len(self.causes) == 1
        )
        if target["event"].any() and not set(own.causes) <= set(self.causes):
            raise ValueError(
                f"y has the causes {format_names(own.causes)}, but the model knows "
                f"{format_names(self.causes)}. Code the events as in training."
            )
        return rows, self.in_sites(target, Sites.single(len(rows)))

    def decode(self, target: Target) -> NDArray[Any]:
        if self.causes == (1,):
            return as_fields(event=target["event"] > 0, time=target["time"])
        return as_fields(cause=target["event"], time=target["time"])

    def for_encoder(self, target: Target) -> NDArray[Any]:
        return as_fields(time=target["time"], event=target["event"])

    def in_sites(self, target: Target, sites: Sites) -> Target:
        sites, target = Sites(sites.names, sites.index), target.copy()
        censoring = Censoring(target, self.horizon, sites)
        weights = censoring.weights
        is_followed = sites.holding(target["time"] >= self.horizon)
        is_followed = (is_followed | ~sites.holding(weights == 0))[sites.index]
        observed = censoring.adjust(weights * self.is_case(target))
        target["weight"] = weights * is_followed
        target["observed"] = np.where(is_followed, observed, np.nan)
        return target

    def judged(self, target: Target) -> Mask:
        return ~np.isnan(target["observed"])

    def is_case(self, target: Target) -> Mask:
        return (target["event"] == self.cause) & (target["time"] <= self.horizon)

    def cases(self, target: Target) -> tuple[Floats, Floats]:
        is_case = self.is_case(target)
        return target["weight"] * is_case, target["weight"] * ~is_case

    def columns(self, target: Target) -> Floats:
        return target["observed"][:, None]

    def contrasts(self, target: Target) -> Floats:
        return np.nan_to_num(self.columns(target))

    def strata(self, target: Target) -> Indices:
        return self.is_case(target).astype(np.intp)

    def is_learnable(self, target: Target) -> bool:
        return bool(self.is_case(target).any() and target["time"].max() >= self.horizon)

    def check_learnable(self, target: Target) -> None:
        if not target["event"].any():
            raise ValueError(
                "y has no events: every row is censored. Code an event as 1, and a "
                "censored row as 0."
            )

    def with_event(self, label: Any, target: Target | None = None) -> Outcome:
        if label is not None and printable(label) not in map(str, self.causes):
            raise ValueError(
                f"The cause (pos_label or --event) is {label!r}, but y has "
                f"{format_names(self.causes)}. Name one of those."
            )
        chosen = self if label is None else replace(self, cause=int(label))
        if target is not None:
            self.check_learnable(target)
            if not chosen.is_case(target).any():
                raise ValueError(
                    f"No row has had {chosen._event}. Take a later horizon."
                )
        return chosen

    def for_choosing(self, target: Target) -> Outcome:
        from ._discrete_time import DiscreteTimeSurvival  # which imports this module

        return DiscreteTimeSurvival.of(self, target)

    def suits(self, model: Any) -> bool:
        return own_task(model) == self.task

    def check_model(self, model: Any) -> None:
        knows_causes = any(hasattr(each, "predict_risk") for each in wrapped(model))
        if self.causes != (1,) and not knows_causes:
            raise ValueError(
                f"{type(model).__name__} knows no competing causes, but y has "
                f"{format_names(self.causes)}. Use AutoSurvival, or join them in one."
            )

    def responses(self, model: Any, X: MatrixLike, methods: Any = None) -> Responses:
        model, X = through(model, X)
        if not has_risks(model):
            sign = 1 if getattr(model, "_predict_risk_score", True) else -1
            return self.read_score(sign * model.predict(X), type(model).__name__)
        if (end := getattr(model, "unique_times_", [np.inf])[-1]) < self.horizon:
            raise ValueError(
                f"{type(model).__name__} was fitted on follow-up to {end:g}, and can't "
                f"tell the risk by {self.horizon:g}. Lower the horizon."
            )
        risks = predict_risks(model, X, np.array([self.horizon]), self.cause)
        return self.as_responses(self._completed(risks))

    def raw_scores(self, model: Any, X: MatrixLike) -> Floats:
        if self.method not in (found := self.responses(model, X)):
            raise ValueError(
                f"{type(unwrap(model)[1]).__name__} only ranks rows, and gives no "
                "risks."
            )
        return self.link(found[self.method])

    def as_responses(self, prediction: Floats) -> Responses:
        return {self.method: prediction}

    def for_users(self, prediction: NDArray[Any]) -> NDArray[Any]:
        return prediction[:, 1] if prediction.ndim == 2 else prediction

    def read(self, given: NDArray[Any], name: str) -> Responses:
        values = numbers_in(given, name)
        if given.shape[1] > 1 or values.min() < 0 or values.max() > 1:
            raise ValueError(
                f"{name} must be one column: each row's risk by the horizon, from 0 to "
                "1. Pass any other score as baseline."
            )
        return super().read(given, name)

    def read_score(self, given: NDArray[Any], name: str) -> Responses:
        return self._as_ranking(given, name)

    def baseline(self, target: Target) -> Floats:
        return self._completed(np.full((len(target), 1), target["observed"].mean()))

    def relevant(self, target: Target, prediction: Floats) -> Floats:
        return super().relevant(self.strata(target), prediction)

    def loss_and_slope(self, target: Target, values: Floats) -> tuple[Floats, Floats]:
        return target["weight"] * (1 - values) ** 2, 2 * target["weight"] * (values - 1)

    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def measure(self, target: Target, responses: Responses, sites: Sites) -> Measures:
        scores = next(iter(responses.values()))[:, 1]
        found = {
            "roc_auc": self._auc(target, responses, sites)[0],
            "concordance": concordance(target, self.cause, scores, sites),
        }
        if self.method in responses:
            brier, influence = self._brier(target, responses, sites)
            variances = sites.sum(influence**2) * sites.inflation(influence)
            found["brier_score"] = replace(
                _Estimates.of_event_losses(brier, variances, sites.sizes), most=1
            )
            found |= self._calibration(target, scores, sites)
        return {name: found[name] for name in self.metrics if name in found}

    @np.errstate(divide="ignore", invalid="ignore")
    def _auc(
        self, target: Target, responses: Responses, sites: Sites
    ) -> tuple[_Estimates, Floats]:
        scores = next(iter(responses.values()))[:, 1:]
        adjust = Censoring(target, self.horizon, sites).adjust
        is_case = self.is_case(target)[:, None]
        return auc_by_site(is_case, scores, sites, target["weight"], adjust)

    @np.errstate(divide="ignore", invalid="ignore")
    def _brier(
        self, target: Target, responses: Responses, sites: Sites
    ) -> tuple[Floats, Floats]:
        losses, total = (
            self.loss(target, responses[self.method]),
            sites.sum(target["weight"]),
        )
        means = sites.sum(losses) / total
        excess = np.nan_to_num(losses - target["weight"] * means[sites.index])
        adjusted = Censoring(target, self.horizon, sites).adjust(excess)
        return means, adjusted / total[sites.index]

    def _calibration(self, target: Target, risks: Floats, sites: Sites) -> Measures:
        observed, weights = target["observed"], target["weight"]
        risk = sites.mean(observed)
        worth = np.fmin(1, risk * (1 - risk) / sites.mean(sites.centre(observed) ** 2))
        # With no events, or nothing else, only the rows that were followed can tell.
        worth = np.where(
            np.abs(risk - 0.5) < 0.5 - 1e-9, worth, sites.mean(weights > 0)
        )
        weighted = replace(sites, sample_weight=weights)
        slopes, variances = logistic_slopes(
            safe_logit(risks), self.is_case(target), weighted
        )
        variances = np.where(
            np.isnan(slopes), np.nan, variances * weighted.mean(weights)
        )
        return {
            "observed_over_expected": ratio_of_risks(risks, observed, sites, worth),
            "calibration_slope": _Estimates.of_normals(
                slopes, variances, sites.sizes, freedom=np.inf
            ),
        }

    def influence(
        self, metric: str, target: Target, responses: Responses, sites: Sites
    ) -> Floats:
        measure = self._auc if metric == "roc_auc" else self._brier
        return measure(target, responses, sites)[1]

    def wild_rows(self, losses: Floats) -> Indices:
        return np.arange(0)  # the Brier score has a bound

    def releveled(self, target: Target, prediction: Floats, sites: Sites) -> Floats:
        risks = sites.mean(self.columns(target))[sites.index]
        return match_prevalences(prediction, self._completed(risks), sites)

    @property
    def words(self) -> Words:
        return Words("Brier score", "the risk", "risk", _METHODS, _POOLING, "risks")

    @property
    def _event(self) -> str:
        cause = "the event" if len(self.causes) == 1 else f"cause {self.cause}"
        return f"{cause} by the time {self.horizon:g}"

    def column_names(self, *, short: bool = False) -> list[str]:
        return ["risk" if short else f"risk of {self._event}"]

    def shown_prediction(self, target: Target) -> tuple[int, str]:
        return 1, f"Risk of {self._event}"

    def subject(self, name: str | None) -> str:
        return f"the risk of {self._event}"


def has_risks(model: Any) -> bool:
    # Without its baseline, as by default, scikit-survival's Coxnet only ranks rows.
    if not getattr(model, "fit_baseline_model", True):
        return False
    return hasattr(model, "predict_risk") or hasattr(model, "predict_survival_function")


def predict_risks(model: Any, X: MatrixLike, times: Floats, cause: int) -> Floats:
    """Ask one of our models, or one of scikit-survival's, for rows by times."""
    if hasattr(model, "predict_risk"):
        return model.predict_risk(X, times, cause)
    survival = model.predict_survival_function(X, return_array=True)
    places = np.searchsorted(model.unique_times_, times, side="right")
    return np.where(places > 0, 1 - survival[:, places - 1], 0)
