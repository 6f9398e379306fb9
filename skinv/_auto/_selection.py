"""Model selection: cross-validate the candidates, weigh them, and refit the blend.

An automatic estimator's ``fit`` runs the selection twice. For new environments it holds
out whole environments, and for known environments it holds out rows. A candidate that
fails or runs out of time is left out, and the other candidates go on.

In this module a *batch* is a list of candidates that are fitted together. A candidate's
`tags` say how to treat it. The `FALLBACK` is a constant model that ignores the
deadline, a `USER` candidate was passed by the user, and a `RAW_TABLE` one encodes X by
itself.
"""

import time
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import FitFailedWarning

from .._core._text import format_names, printable
from .._core._types import Split
from .._outcomes import responder_of
from .._reporting._report import Table
from ..ensemble import _FoldMean
from ..metrics import HeldOutPredictions
from ..model_selection._held_out import CrossFit, Dataset
from ..model_selection._scheduling import run_tasks
from ._blend import blend_weights, overall_loss
from ._candidates import Candidate, Tag
from ._rows import TrainingRows

# The key of the blend's own predictions among the held-out ones.
BLEND = "blend"
# A user's candidate may run for any length of time. So it gets only this share of the
# remaining time, unless it is the last candidate. The share is chosen by judgement.
_USER_TIME_SHARE = 0.6
# The refit leaves a little of the time limit for the summaries that follow it.
_REFIT_TIME_SHARE = 0.95


def partial_deadline(deadline: float | None, share: float) -> float | None:
    """Return when that share of the time until the `deadline` will have passed."""
    if deadline is None:
        return None
    now = time.time()
    return now + share * (deadline - now)


@dataclass(kw_only=True)
class ModelSelection:
    """Chooses and fits one blend. Call `cross_validate`, and then `refit`.

    A deadline is a value of ``time.time()``, or None for no limit.
    """

    candidates: dict[str, Candidate]  # in the order in which to try them
    aggregate: str  # whether to minimise the environments' "mean" or "worst" loss
    # The blend pulls a candidate's weight towards 0 if its loss exceeds the best loss
    # by more than this share.
    margin: float
    averages_folds: bool  # whether a refitted model is averaged with its folds' models
    n_jobs: int | None
    verbose: bool

    # `cross_validate` sets these. `fits` has the held-out predictions (`record`), and
    # by the candidate's name, its folds' `models`, its `seconds` and any `errors`.
    fits: CrossFit = field(init=False)
    weights: dict[str, float] = field(init=False)  # only those above 0

    @property
    def timed_out(self) -> list[str]:
        """The candidates that the time limit has cut short."""
        errors = self.fits.errors
        return [name for name in errors if isinstance(errors[name], TimeoutError)]

    def blended(self) -> HeldOutPredictions:
        """Return the held-out predictions, with the blend's under the key `BLEND`."""
        record = self.fits.record
        return record.with_prediction(BLEND, record.blend(self.weights))

    def cross_validate(
        self, rows: TrainingRows, splits: list[Split], deadline: float | None
    ) -> None:
        """Have every candidate predict each split's test rows, and set `weights`."""
        responder = responder_of(rows.outcome)
        self.fits = CrossFit.empty(rows.outcome, rows.dataset(), splits)
        batches = self._batches(self.candidates, users_apart=deadline is not None)
        for batch in batches:
            share = 1.0
            if Tag.USER in batch[0].tags and batch is not batches[-1]:
                share = _USER_TIME_SHARE
            with _dataset_for(batch, rows) as data:
                self.fits.add(
                    {each.name: each.estimator for each in batch},
                    data,
                    splits,
                    methods=[responder.method],
                    # Under a deadline, a fold's model may have to stand in for a refit.
                    keep_models=self.averages_folds or deadline is not None,
                    **self._scheduling(batch, partial_deadline(deadline, share)),
                )

        # A fitted estimator clips its predictions to the target's range, so clip the
        # held-out predictions likewise before comparing them.
        record = self.fits.record
        for name in list(record.responses):
            prediction = responder.clip(record.prediction(name), rows.target)
            record.responses[name] = {responder.method: prediction}
            if not np.isfinite(prediction).all():
                self._leave_out(name, ValueError("Its predictions hold NaN."))
        self._weigh()

    def refit(
        self, rows: TrainingRows, deadline: float | None
    ) -> dict[str, BaseEstimator]:
        """Return the candidates that have a weight, fitted on all rows."""
        deadline = partial_deadline(deadline, _REFIT_TIME_SHARE)
        fitted: dict[str, BaseEstimator] = {}
        # If a refit fails, the weights change, and may bring in another candidate.
        waiting = list(self.weights)
        while waiting:
            for batch in self._batches(waiting):
                fitted |= self._refit_batch(batch, rows, deadline)
            self._weigh()
            waiting = [name for name in self.weights if name not in fitted]
        return {name: fitted[name] for name in self.weights}

    def leaderboard(self) -> Table:
        """Return a row for each candidate, the best first and the failed ones last."""
        record = self.fits.record
        table: Table = []
        for name in self.candidates:
            row = {
                "candidate": name,
                "mean_loss": np.nan,
                "worst_loss": np.nan,
                "weight": self.weights.get(name, 0.0),
                "fit_time": np.nan,
                "error": "",
            }
            if name in record.responses:
                row["mean_loss"] = overall_loss(record, name, "mean")
                row["worst_loss"] = overall_loss(record, name, "worst")
                row["fit_time"] = self.fits.seconds[name]
            if name in self.fits.errors:
                error = self.fits.errors[name]
                row["error"] = f"{type(error).__name__}: {error}"
            table.append(row)
        column = f"{self.aggregate}_loss"
        return sorted(table, key=lambda row: np.nan_to_num(row[column], nan=np.inf))

    def warn_of_failures(self) -> None:
        """Warn of each candidate that failed, and of all that ran out of time."""
        messages = [
            f"The candidate {name!r} failed, and is left out: {printable(error)}"
            for name, error in self.fits.errors.items()
            if name not in self.timed_out
        ]
        if self.timed_out:
            messages.append(
                f"time_limit cut short {format_names(self.timed_out)}. A longer one "
                "may give a better model."
            )
        for message in messages:
            warnings.warn(message, FitFailedWarning, stacklevel=5)

    def _refit_batch(
        self, batch: list[Candidate], rows: TrainingRows, deadline: float | None
    ) -> dict[str, BaseEstimator]:
        """Fit the candidates on all rows, and return the models by name.

        A candidate that runs out of time keeps its last fold's model. A candidate that
        raises an error is left out of the blend.
        """
        tasks = [(candidate.estimator, None) for candidate in batch]  # None: all rows
        with _dataset_for(batch, rows) as data:
            scheduling = self._scheduling(batch, deadline)
            results = list(run_tasks(data.fit, tasks, **scheduling))

        fitted = {}
        for candidate, result in zip(batch, results, strict=True):
            name = candidate.name
            if isinstance(result, TimeoutError) and deadline is not None:
                fitted[name] = self.fits.models[name][-1]  # the last fold's model
                self.fits.errors[name] = TimeoutError("Not refitted within time_limit.")
            elif isinstance(result, Exception):
                self._leave_out(name, result)
            else:
                model, _seconds = result
                fitted[name] = self._with_folds(candidate, model)
        return fitted

    def _with_folds(self, candidate: Candidate, model: BaseEstimator) -> BaseEstimator:
        """Return the refitted model, averaged with its folds' models where suitable."""
        # A forest would gain little, since it already averages many trees. A user
        # expects to get their own estimator back, without a wrapper.
        if not self.averages_folds or candidate.tags & (Tag.FOREST | Tag.USER):
            return model
        folds = self.fits.models[candidate.name]
        n_classes = {len(getattr(each, "classes_", ())) for each in [model, *folds]}
        if len(n_classes) > 1:  # a fold's training rows lacked a class
            return model
        return _FoldMean(model, folds)

    def _leave_out(self, name: str, error: Exception) -> None:
        """Record the candidate's error, and discard its held-out predictions."""
        self.fits.errors[name] = error
        del self.fits.record.responses[name]

    def _weigh(self) -> None:
        """Set `weights` from the remaining candidates, or raise if none remains."""
        if not self.fits.record.responses:
            name, error = next(iter(self.fits.errors.items()))
            error.add_note(
                f"No candidate could be fitted. This is the error of {name!r}."
            )
            raise error
        unfavoured = [
            name
            for name, candidate in self.candidates.items()
            if Tag.UNFAVOURED in candidate.tags
        ]
        self.weights = blend_weights(
            self.fits.record, self.aggregate, unfavoured, self.margin
        )

    def _batches(
        self, names: Iterable[str], *, users_apart: bool = False
    ) -> list[list[Candidate]]:
        """Group the candidates that share their input and their deadline.

        With `users_apart`, each of the user's candidates is a batch by itself, so that
        it can get its own share of the time.
        """
        batches: dict[Tag | str, list[Candidate]] = defaultdict(list)
        for name in names:
            candidate = self.candidates[name]
            if users_apart and Tag.USER in candidate.tags:
                batches[name].append(candidate)
            else:
                kind = candidate.tags & (Tag.FALLBACK | Tag.USER | Tag.RAW_TABLE)
                batches[kind].append(candidate)
        return list(batches.values())

    def _scheduling(
        self, batch: list[Candidate], deadline: float | None
    ) -> dict[str, Any]:
        """Return the options of `run_tasks`, which runs fits in parallel."""
        return {
            "deadline": None if Tag.FALLBACK in batch[0].tags else deadline,
            "n_jobs": self.n_jobs,
            "verbose": self.verbose,
            "tolerate": Exception,  # return any error as the result, and don't raise it
            "one_thread": True,  # for each fit
        }


@contextmanager
def _dataset_for(batch: list[Candidate], rows: TrainingRows) -> Iterator[Dataset]:
    """Yield the batch's input, and hide the warnings of skinv's own candidates.

    Those warnings are about settings that the user has not chosen and can't change.
    """
    tags = batch[0].tags
    is_users = Tag.USER in tags
    with warnings.catch_warnings(action=None if is_users else "ignore"):
        yield rows.dataset(raw=Tag.RAW_TABLE in tags, for_user=is_users)
