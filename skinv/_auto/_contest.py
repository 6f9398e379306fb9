"""Try the candidates on held-out environments, and refit those that earn a weight."""

import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import FitFailedWarning

from .._core._text import format_names, printable
from ..ensemble import _FoldMean
from ..model_selection._held_out import Dataset, HeldOut, Split, predict_held_out
from ..model_selection._scheduling import run_tasks
from ._blend import HeldOutLoss, blend_weights
from ._candidates import CONSTANT, LONG_SHOTS, Candidates, reads_tables
from ._rows import TrainingRows


@dataclass(kw_only=True)
class Contest:
    """`own` are skinv's candidates, and `given` the user's."""

    own: Candidates
    given: Candidates
    is_classes: bool
    aggregate: str
    keeps_folds: bool
    margin: float
    scheduling: dict[str, Any]
    weights: dict[str, float] = field(default_factory=dict)
    errors: dict[str, Exception] = field(default_factory=dict)

    def hold_out(
        self, rows: TrainingRows, splits: list[Split], deadline: float | None
    ) -> None:
        """Judge every candidate, and set `weights`."""
        results: dict[str, HeldOut | Exception] = {}
        batches = self._batches([*self.own, *self.given], apart=deadline is not None)
        for names in batches:
            # One of the user's may be endless, so it leaves time for those that follow.
            share = 0.6 if names[0] in self.given and names != batches[-1] else 1
            with self._inputs(rows, names) as (data, models):
                results |= predict_held_out(
                    models,
                    data,
                    splits,
                    methods=["predict_proba" if self.is_classes else "predict"],
                    keep_models=self.keeps_folds or deadline is not None,
                    deadline=None if names == [CONSTANT] else part_of(deadline, share),
                    **self.scheduling,
                )
        self.held_out: dict[str, HeldOut] = {}
        self.values: dict[str, NDArray[np.float64]] = {}
        for name, result in results.items():
            if isinstance(result, Exception):
                self.errors[name] = result
            elif np.isfinite(values := self._values(result)).all():
                self.held_out[name], self.values[name] = result, values
            else:
                self.errors[name] = ValueError("Its predictions hold NaN.")
        tested = np.concatenate([test for _, test in splits])
        self.loss = HeldOutLoss(
            rows.index[tested], rows.sample_weight[tested], self.is_classes
        )
        self._weigh()

    def refit(self, rows: TrainingRows, deadline: float | None) -> Candidates:
        """Return the candidates that have a weight, fitted on all rows."""
        fitted: Candidates = {}
        while names := [name for name in self.weights if name not in fitted]:
            for batch in self._batches(names):
                with self._inputs(rows, batch) as (data, models):
                    tasks = [(model, None) for model in models.values()]
                    outcomes = list(
                        run_tasks(
                            data.fit,
                            tasks,
                            deadline=None if batch == [CONSTANT] else deadline,
                            **self.scheduling,
                        )
                    )
                for name, outcome in zip(models, outcomes, strict=True):
                    if isinstance(outcome, TimeoutError) and deadline is not None:
                        fitted[name] = self.held_out[name].models[-1]
                        self.errors[name] = TimeoutError(
                            "Not refitted within time_limit."
                        )
                    elif isinstance(outcome, Exception):
                        self.errors[name] = outcome
                        del self.values[name]
                    else:
                        fitted[name] = self._with_folds(name, outcome[0])
            self._weigh()
        return {name: fitted[name] for name in self.weights}

    def blended(self) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """Return the held-out rows, and the blend's predictions of them."""
        total: Any = 0
        for name, weight in self.weights.items():
            result = self.held_out[name]
            if self.is_classes:
                total += weight * result.predictions.responses["predict_proba"]
            else:
                total += weight * (result.data.y[result.rows] + self.values[name])
        return result.rows, total

    def leaderboard(self) -> list[dict[str, Any]]:
        records = []
        for name in self.own | self.given:
            mean = worst = seconds = np.nan
            if name in self.values:
                mean, worst = self.loss.mean_and_worst(self.values[name])
                seconds = self.held_out[name].fit_time
            error = self.errors.get(name)
            records.append(
                {
                    "candidate": name,
                    "mean_loss": mean,
                    "worst_loss": worst,
                    "weight": self.weights.get(name, 0.0),
                    "fit_time": seconds,
                    "error": ""
                    if error is None
                    else f"{type(error).__name__}: {error}",
                }
            )
        return sorted(
            records,
            key=lambda r: np.nan_to_num(r[f"{self.aggregate}_loss"], nan=np.inf),
        )

    def warn_of_failures(self) -> None:
        late = [
            name
            for name, error in self.errors.items()
            if isinstance(error, TimeoutError)
        ]
        messages = [
            f"The candidate {name!r} failed, and is left out: {printable(error)}"
            for name, error in self.errors.items()
            if name not in late
        ]
        if late:
            messages.append(
                f"time_limit cut short {format_names(late)}; see leaderboard_. A "
                "longer one may give a better model."
            )
        for message in messages:
            warnings.warn(message, FitFailedWarning, stacklevel=4)

    def _with_folds(self, name: str, model: Any) -> Any:
        # Randomised trees are a mean of many already.
        if not self.keeps_folds or name in self.given or hasattr(model, "after_linear"):
            return model
        folds = self.held_out[name].models
        if self.is_classes and any(
            len(m.classes_) < len(model.classes_) for m in folds
        ):
            return model
        return _FoldMean(model, folds)

    def _values(self, result: HeldOut) -> NDArray[np.float64]:
        """Return each held-out row's probability of its class, or its error."""
        (predicted,), y = result.predictions.responses.values(), result.data.y
        if self.is_classes:
            columns = np.searchsorted(result.predictions.classes_, y[result.rows])
            return predicted[np.arange(len(columns)), columns].astype(np.float64)
        return predicted.ravel().clip(y.min(), y.max()) - y[result.rows]

    def _weigh(self) -> None:
        if not self.values:
            name, error = next(iter(self.errors.items()))
            error.add_note(
                f"No candidate could be fitted. This is the error of {name!r}."
            )
            raise error
        values = np.array([*self.values.values()])
        is_long_shot = np.isin([*self.values], LONG_SHOTS)
        weights = blend_weights(
            values, self.loss, self.aggregate, is_long_shot, self.margin
        )
        heaviest_first = sorted(
            zip(self.values, weights.tolist(), strict=True), key=lambda pair: -pair[1]
        )
        self.weights = {name: weight for name, weight in heaviest_first if weight}

    def _batches(self, names: list[str], *, apart: bool = False) -> list[list[str]]:
        """Group the candidates that share their input, with the constant first."""
        batches = defaultdict(list)
        for name in names:
            key: object = name == CONSTANT
            if name in self.given:
                key = name if apart else ("given", reads_tables(self.given[name]))
            batches[key].append(name)
        return list(batches.values())

    @contextmanager
    def _inputs(
        self, rows: TrainingRows, names: list[str]
    ) -> Iterator[tuple[Dataset, Candidates]]:
        """Yield a batch's data and models. Warnings of our own would help no user."""
        is_given = names[0] in self.given
        models = {name: (self.own | self.given)[name] for name in names}
        with warnings.catch_warnings(action=None if is_given else "ignore"):
            yield (
                rows.dataset(raw=reads_tables(models[names[0]]), for_user=is_given),
                models,
            )


def part_of(deadline: float | None, share: float) -> float | None:
    """Return when that share of the time that is left will have passed."""
    return deadline and time.time() + share * (deadline - time.time())
