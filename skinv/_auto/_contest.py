"""Try the candidates on held-out environments, and refit those that earn a weight."""

import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning

from .._core._text import format_names, printable
from .._core._types import Split
from .._outcomes import Survival, responder_of
from ..ensemble import _FoldMean
from ..metrics import HeldOutPredictions
from ..model_selection._held_out import CrossFit, Dataset
from ..model_selection._scheduling import run_tasks
from ._blend import blend_weights, overall_loss
from ._candidates import CONSTANT, LONG_SHOTS, Candidates, reads_tables
from ._rows import TrainingRows

BLEND = "blend"


@dataclass(kw_only=True)
class Contest:
    """`own` are skinv's candidates, and `given` the user's."""

    own: Candidates
    given: Candidates
    aggregate: str
    keeps_folds: bool
    margin: float
    scheduling: dict[str, Any]
    weights: dict[str, float] = field(default_factory=dict)

    @property
    def record(self) -> HeldOutPredictions:
        return self.fits.record

    @property
    def is_late(self) -> bool:
        return any(isinstance(error, TimeoutError) for error in self.errors.values())

    def blended(self) -> HeldOutPredictions:
        return self.record.with_prediction(BLEND, self.record.blend(self.weights))

    def hold_out(
        self, rows: TrainingRows, splits: list[Split], deadline: float | None
    ) -> None:
        """Judge every candidate, and set `weights`."""
        outcome = rows.outcome
        self.fits = CrossFit.empty(outcome, rows.dataset(), splits)
        self.errors = self.fits.errors
        batches = self._batches([*self.own, *self.given], apart=deadline is not None)
        for names in batches:
            # One of the user's may be endless, so it leaves time for those that follow.
            share = 0.6 if names[0] in self.given and names != batches[-1] else 1
            with self._inputs(rows, names) as (data, models):
                self.fits.add(
                    models,
                    data,
                    splits,
                    methods=[responder_of(outcome).method],
                    keep_models=self.keeps_folds or deadline is not None,
                    deadline=None if names == [CONSTANT] else part_of(deadline, share),
                    **self.scheduling,
                )
        for name in list(self.record.responses):
            prediction = responder_of(outcome).clip(
                self.record.prediction(name), rows.target
            )
            self.record.responses[name] = {responder_of(outcome).method: prediction}
            if not np.isfinite(prediction).all():
                self._leave_out(name, ValueError("Its predictions hold NaN."))
        self._weigh()

    def refit(self, rows: TrainingRows, deadline: float | None) -> Candidates:
        """Return the candidates that have a weight, fitted on all rows."""
        fitted: Candidates = {}
        while names := [name for name in self.weights if name not in fitted]:
            for batch in self._batches(names):
                with self._inputs(rows, batch) as (data, models):
                    tasks = [(model, None) for model in models.values()]
                    results = list(
                        run_tasks(
                            data.fit,
                            tasks,
                            deadline=None if batch == [CONSTANT] else deadline,
                            **self.scheduling,
                        )
                    )
                for name, result in zip(models, results, strict=True):
                    if isinstance(result, TimeoutError) and deadline is not None:
                        fitted[name] = self.fits.models[name][-1]
                        self.errors[name] = TimeoutError(
                            "Not refitted within time_limit."
                        )
                    elif isinstance(result, Exception):
                        self._leave_out(name, result)
                    else:
                        fitted[name] = self._with_folds(name, result[0])
            self._weigh()
        return {name: fitted[name] for name in self.weights}

    def leaderboard(self) -> list[dict[str, Any]]:
        records = []
        for name in self.own | self.given:
            mean = worst = seconds = np.nan
            if name in self.record.responses:
                mean = overall_loss(self.record, name, "mean")
                worst = overall_loss(self.record, name, "worst")
                seconds = self.fits.seconds[name]
            error = self.errors.get(name)
            records.append(
                {
                    "candidate": name,
                    "mean_loss": mean,
                    "worst_loss": worst,
                    "weight": self.weights.get(name, 0.0),
                    "fit_time": seconds,
                    "error": f"{type(error).__name__}: {error}" if error else "",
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
                f"time_limit cut short {format_names(late)}. A longer one may give a "
                "better model."
            )
        for message in messages:
            warnings.warn(message, FitFailedWarning, stacklevel=4)

    def _with_folds(self, name: str, model: Any) -> Any:
        # Randomised trees are a mean of many already.
        if not self.keeps_folds or name in self.given or hasattr(model, "after_linear"):
            return model
        folds = self.fits.models[name]
        if len({len(getattr(each, "classes_", ())) for each in [model, *folds]}) > 1:
            return model
        return _FoldMean(model, folds)

    def _leave_out(self, name: str, error: Exception) -> None:
        self.errors[name] = error
        del self.record.responses[name]

    def _weigh(self) -> None:
        if not self.record.responses:
            name, error = next(iter(self.errors.items()))
            error.add_note(
                f"No candidate could be fitted. This is the error of {name!r}."
            )
            raise error
        long_shots = LONG_SHOTS
        if isinstance(self.record.outcome, Survival):
            # Its even share would draw every risk towards the mean, however sure it is.
            long_shots = [*LONG_SHOTS, CONSTANT]
        self.weights = blend_weights(
            self.record, self.aggregate, long_shots, self.margin
        )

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
