"""What a model keeps of its held-out predictions: summaries, and no row."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .._core._groups import rows_by_code
from .._core._persistence import VersionedStateMixin
from .._core._sites import Sites
from .._core._types import Floats, Indices
from .._outcomes import (
    Counts,
    Outcome,
    Survival,
    evaluator_of,
    has_regions,
    nonconformity_of,
    responder_of,
)
from ._conformal import _Conformal
from ._record import HeldOutPredictions

_MOST_SITES, _MOST_ROWS = 100, 1000
# A bin has `_BIN_ROWS` rows or more, but an environment of `_LEAST_ROWS` gets one too.
_BIN_ROWS, _LEAST_ROWS, _MOST_BINS, _MOST_CELLS = 10, 5, 30, 200_000
# How much the logarithms of rates usually differ between environments.
LEVEL_VARIANCE = 0.125
_SHAPE_LEVELS = (np.arange(200) + 0.5) / 200


class StandIn(NamedTuple):
    """Made-up rows that have the errors of one held-out environment."""

    prediction: Floats
    target: NDArray[Any]
    scales: Floats


@dataclass(eq=False)
class _ErrorSummary(VersionedStateMixin):
    """Quantiles of the errors, and a calibration table for each environment.

    `bins` has a row for each bin of like predictions: its ``site`` and ``size``, the
    means of ``prediction``, ``observed`` and ``scale``, and the ``spread`` of its
    errors. `shape` has the quantiles of errors in units of that spread. Counts and
    times have no bins, but the `level_variance` of log(observed / expected).
    """

    usual: _Conformal
    conservative: _Conformal
    bins: dict[str, NDArray[Any]]
    shape: Floats
    level_variance: float | None = None

    @classmethod
    def of(
        cls, record: HeldOutPredictions, model: str, scales: Any = 1.0, **options: Any
    ) -> Self:
        """`scales` is how hard each row looked. The `options` are `_Conformal`'s."""
        outcome, target, sites = record.outcome, record.target, record.sites
        level = (
            _level_variance(record, model)
            if isinstance(outcome, Counts | Survival)
            else None
        )
        if not has_regions(outcome):
            return cls(None, None, {}, np.zeros(1), level)  # type: ignore[arg-type]
        outcome = nonconformity_of(outcome).fitted_outcome(
            target, record.prediction(model)
        )
        scores = (
            nonconformity_of(outcome).scores(target, record.prediction(model)) / scales
        )
        options = {
            "lowest": outcome.family.lower_bound(target),
            "target": target,
            **options,
        }
        options["subjects"] = sites.subjects
        # Each environment has an equal share, however many rows it has.
        weights = sites.row_weights(sites.weights)
        return cls(
            _Conformal.of(outcome, scores, weights, **options),
            _Conformal.of(
                outcome, scores, np.ones(len(scores)), sites=sites, **options
            ),
            *_tabulate(record, model, np.broadcast_to(scales, scores.shape)),
            level,
        )

    @property
    def outcome(self) -> Outcome:
        return self.usual.outcome

    def _errors_of(self, model: Any) -> Self:
        """Stand in for the validation that it sums up, in a saved adapted model."""
        return self

    def stand_ins(self) -> list[StandIn]:
        """Make up rows for each environment, in random order."""
        rng, bins, found = np.random.default_rng(0), self.bins, []
        for members in rows_by_code(bins["site"]) if bins else []:
            targets = []
            for i in members:
                draws = rng.choice(self.shape, bins["size"][i])
                deviations = bins["spread"][i] * draws / (draws.std() or 1)
                mean, lowest = bins["observed"][i], self.usual.lowest
                targets.append(self.outcome.family.simulate(mean, deviations, lowest))
            rows = np.repeat(members, bins["size"][members])
            order = rng.permutation(len(rows))
            rows, target = rows[order], np.concatenate(targets)[order]
            found.append(StandIn(bins["prediction"][rows], target, bins["scale"][rows]))
        return found


@np.errstate(divide="ignore", invalid="ignore")
def _level_variance(record: HeldOutPredictions, model: str) -> float:
    """Take the environments' squared logs less their noise, beside a usual one."""
    (observed, expected), sites = record.observed_expected(model), record.sites
    totals = np.array([sites.sum(observed), sites.sum(expected)]).clip(0) + 0.5
    noise = (
        sites.variance_of_mean(observed - expected) * sites.sizes**2 / totals.prod(0)
    )
    noise = np.fmax(noise, 1 / totals[1])
    weights = sites.is_counted * (LEVEL_VARIANCE / (LEVEL_VARIANCE + noise)) ** 2
    excess = max(0, weights @ (np.log(totals[0] / totals[1]) ** 2 - noise))
    return float((excess + LEVEL_VARIANCE) / (weights.sum() + 1))


def _tabulate(
    record: HeldOutPredictions, model: str, scales: Floats
) -> tuple[dict[str, NDArray[Any]], Floats]:
    if isinstance(record.outcome, Counts | Survival) or not (
        parts := _binned_rows(record, model)
    ):
        return {}, np.zeros(1)
    rows = np.concatenate(parts)
    bins = Sites.of(np.repeat(np.arange(len(parts)), list(map(len, parts))))
    outcome, prediction = record.outcome, record.prediction(model)[rows]
    target = outcome.family.winsorise(record.target[rows], prediction)
    errors = bins.centre(
        np.subtract(*evaluator_of(outcome).observed_expected(target, prediction))
    )
    spreads = np.sqrt(bins.mean(errors**2))
    table = {
        "site": Sites.of(record.sites.index[[part[0] for part in parts]]).index,
        "size": bins.sizes,
        "prediction": bins.mean(prediction),
        "observed": bins.mean(outcome.columns(target)),
        "scale": bins.mean(scales[rows]),
        "spread": spreads,
    }
    return table, np.quantile(errors / spreads[bins.index].clip(1e-300), _SHAPE_LEVELS)


def _binned_rows(record: HeldOutPredictions, model: str) -> list[Indices]:
    outcome, sites, prediction = record.outcome, record.sites, record.prediction(model)
    decided, expected = (
        responder_of(outcome).decide(prediction),
        record.observed_expected(model)[1],
    )
    rng, strata = np.random.default_rng(0), outcome.strata(decided)
    chosen = np.flatnonzero(sites.is_counted & (sites.sizes >= _LEAST_ROWS))
    chosen, parts = rng.permutation(chosen)[:_MOST_SITES], []
    # Stand-ins are independent, so there must be no more than the rows are worth.
    errors = np.subtract(*record.observed_expected(model))
    worth = (sites.sizes / sites.design_effect(errors)).clip(_LEAST_ROWS, _MOST_ROWS)
    for i in chosen:
        rows = rng.permutation(sites.members[i])[: round(worth[i])]
        room = _MOST_CELLS // (len(chosen) * prediction[0].size)
        n_bins = max(1, min(len(rows) // _BIN_ROWS, _MOST_BINS, room))
        parts += np.array_split(
            rows[np.lexsort((expected[rows], strata[rows]))], n_bins
        )
    return parts
