"""From the features whose link changes to a short list of shortcuts."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from .._core._groups import rows_by_code
from .._core._types import Floats, Indices
from ._hidden import hidden_part_weights
from ._links import CONFIRMING_RISK, LEAST_SIZE
from ._mixture import CLUSTER_RISK, Clusters
from ._shortcut import _Shortcut, joint_basis
from ._survey import COLUMN_RISK, TESTED_COMPONENTS, Components, Survey

_HIDDEN_COMPONENTS, _MOST_GROUPS, MOST_SHORTCUTS = 80, 12, 5
_CORRELATION_ROWS, _RELATED = 5000, 0.3
_REFINEMENTS, _RESTARTS = 6, 3
_CLEAR_LEAD = 1.25


class Candidate(NamedTuple):
    shortcut: _Shortcut
    scores: Floats
    statistic: float
    p_value: float


class Search:
    """Turns what a survey has found into directions, and sharpens them."""

    def __init__(self, survey: Survey):
        self.survey, self.Z, self.test = survey, survey.Z, survey.test
        self.strata = self.test.outcome.strata(self.test.labels.target)
        self.n_strata = len(np.unique(self.strata))

    def run(self) -> list[Candidate]:
        changed, wide, spread_p = (
            self.survey.changed,
            self.survey.wide,
            self.survey.spread_p,
        )
        groups = self._groups(changed)

        def of(columns: Indices) -> Candidate:
            p_value = self.survey.verdict.p_value[columns].min()
            return self._candidate(Components.of(self.Z, columns), p_value)

        candidates = sorted(map(of, groups[:_MOST_GROUPS]), key=lambda c: -c.statistic)
        mix = self._candidate(wide, spread_p) if wide and spread_p is not None else None
        mixes = [mix] if mix else []
        if len(groups) > 1:
            mixes.append(of(changed))
        if mix and self._holds_without(mix, changed):
            candidates.insert(0, mix)
        elif mixes:
            mix = max(mixes, key=lambda candidate: candidate.statistic)
            # A mix of columns comes first only if it shows more than they do apart.
            n_rivals = 1 if mix.shortcut.has_fewest_parts else 3
            rivals = sum(each.statistic for each in candidates[:n_rivals])
            is_first = mix.statistic > rivals * _head_start(candidates[0])
            candidates.insert(0 if is_first else len(candidates), mix)
        if wide and candidates and (part := self._part_behind(candidates[0], wide)):
            candidates.insert(0, part)
        if wide and Clusters.can_be_found(self.test):
            candidates = self._marks_of_clusters(wide, candidates) + candidates
        return self._without_repeats(candidates)

    def _holds_without(self, mix: Candidate, changed: Indices) -> bool:
        """Tell whether the columns that show a change are just the tip of this one."""
        is_other = ~np.isin(mix.shortcut.columns, changed)
        others = replace(mix.shortcut, filters=mix.shortcut.filters * is_other[:, None])
        return (
            self.test.change(others.scores(self.Z)).statistic.sum() > mix.statistic / 2
        )

    def _groups(self, changed: Indices) -> list[Indices]:
        """Join features that move together within a class, or code the same column."""
        if not len(changed):
            return []
        residuals = self.test.residuals(self.Z[:, changed])[:_CORRELATION_ROWS]
        residuals /= np.linalg.norm(residuals, axis=0).clip(1e-12)
        sources = self.survey.features.sources_[changed]
        related = np.abs(residuals.T @ residuals) > _RELATED
        labels = connected_components(related | (sources[:, None] == sources))[1]
        return [changed[members] for members in rows_by_code(labels)]

    def _part_behind(self, hint: Candidate, components: Components) -> Candidate | None:
        """Look for two distinct parts, of which the best direction is just an echo.

        Among many clusters, as in embedded texts, it may cut between the wrong ones.
        """
        if self.n_strata < 2 or hint.scores.shape[1] > 1:
            return None
        first, part = components.values[:, :_HIDDEN_COMPONENTS], hint
        for _ in range(_RESTARTS):
            weights = hidden_part_weights(first, part.scores[:, 0], self.test)
            if not weights.any():
                return None
            part = self._along(components, hint.p_value, weights)
        lead = max(1.05, _head_start(hint)) if hint.shortcut.is_distinct else 1.05
        is_better = part.statistic > lead * hint.statistic
        return part if is_better and part.shortcut.has_fewest_parts else None

    def _marks_of_clusters(
        self, components: Components, rivals: list[Candidate]
    ) -> list[Candidate]:
        """Return a set of clusters, if it shows a change better than the `rivals`."""
        clusters = Clusters(components.values, self.test)
        weights = clusters.weights()
        if weights is None:
            return []
        if not rivals:
            if not clusters.is_significant():
                return []
            mark = self._along(components, CLUSTER_RISK, weights)
            # As for a column, the change must be large enough, and not just a curve.
            verdict = self.test.verdict(mark.scores, CONFIRMING_RISK)
            return [mark] if len(verdict.changed) else []
        best = rivals[0]
        mark = self._along(components, best.p_value, weights)
        lead = _CLEAR_LEAD if best.shortcut.has_fewest_parts else _head_start(best)
        to_beat = lead * self.test.change(best.scores).statistic.max()
        return [mark] if mark.statistic > to_beat else []

    def _along(
        self, components: Components, p_value: float, weights: Floats
    ) -> Candidate:
        filters = components.axes[:, : len(weights)] @ weights
        shortcut = _Shortcut.along(self.Z, components.columns, filters, self.n_strata)
        scores = shortcut.scores(self.Z)
        statistic = self.test.change(scores).statistic.sum()
        return Candidate(shortcut, scores, statistic, p_value)

    def _candidate(self, components: Components, p_value: float) -> Candidate:
        values, along = components.values, partial(self._along, components, p_value)
        best = along(self._weights(values[:, :TESTED_COMPONENTS]))
        if values.shape[1] == 1:
            return best
        # The change points only roughly along the shortcut. Predicting the parts from
        # all components sharpens it, or else drifts off to some other cluster.
        least, candidate = 0.8 * best.statistic, best
        inverse = np.linalg.pinv(self.test.residuals(values), rcond=1e-3)
        for _ in range(_REFINEMENTS):
            halves = candidate.shortcut.coarse(candidate.scores)
            weights = inverse @ self.test.residuals(halves)
            if np.abs(weights).max() < 1e-6:  # the parts are the classes
                break
            if (candidate := along(weights)).statistic < least:
                break
            best = candidate if candidate.shortcut.is_distinct else best
        is_blurred = not best.shortcut.is_distinct and best.scores.shape[1] == 1
        if is_blurred and self.n_strata > 1 and values.shape[1] > TESTED_COMPONENTS:
            first, score = values[:, :_HIDDEN_COMPONENTS], best.scores[:, 0]
            if (weights := hidden_part_weights(first, score, self.test)).any():
                return max(best, along(weights), key=lambda each: each.statistic)
        return best

    def _weights(self, values: Floats) -> Floats:
        """Return the mixes of the components in which the change stands out most."""
        change = self.test.change(values)
        is_used = change.p_value <= max(0.1 / values.shape[1], change.p_value.min())
        residuals = self.test.residuals(values[:, is_used])
        variances, axes = np.linalg.eigh(residuals.T @ residuals / len(values))
        whiten = axes / np.sqrt(variances + 1e-3 * values[:, is_used].var(axis=0).max())
        _, sizes, mixes = np.linalg.svd(change.scores[:, is_used] @ whiten, False)
        # Noise alone reaches about the sum of the roots of the matrix's two sides.
        noise = self.test.n_free**0.5 + is_used.sum() ** 0.5
        rank = np.sum(sizes > max(1.2 * noise, sizes[0] / 3))
        rank = np.clip(rank, 1, max(2, self.n_strata - 1))
        weights = np.zeros((values.shape[1], rank))
        weights[is_used] = whiten @ mixes[:rank].T
        return weights

    def _without_repeats(self, candidates: list[Candidate]) -> list[Candidate]:
        """Drop each candidate whose change the earlier ones explain."""
        kept = candidates[:1]
        for candidate in candidates[1:]:
            known = joint_basis([c.shortcut for c in kept], [c.scores for c in kept])
            before = self.test.change(candidate.scores).size.max()
            after = self.test.change(candidate.scores, known)
            is_new = (after.p_value < COLUMN_RISK / self.Z.shape[1]) & (
                after.size > max(LEAST_SIZE, before / 2)
            )
            if is_new.any() and len(kept) < MOST_SHORTCUTS:
                kept.append(candidate)
        return kept


def _head_start(candidate: Candidate) -> float:
    """A few columns are easier to understand, so a mix must beat them clearly."""
    return _CLEAR_LEAD if len(candidate.shortcut.columns) <= TESTED_COMPONENTS else 1
