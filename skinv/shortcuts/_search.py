"""From the features whose link changes to a short list of shortcuts."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from sklearn.decomposition import PCA

from .._core._groups import rows_by_code
from ._change import LEAST_SIZE, Change, LinkTest
from ._hidden import hidden_part_weights
from ._shortcut import _Shortcut, joint_basis

_Floats = NDArray[np.float64]
_Columns = NDArray[np.intp]

# The chance of a false report, from the columns and from the principal components.
_COLUMN_RISK, _COMPONENT_RISK = 0.02, 0.01
_TESTED_COMPONENTS, _HIDDEN_COMPONENTS, _MOST_COMPONENTS = 20, 80, 200
_MOST_COLUMNS, _MOST_GROUPS, MOST_SHORTCUTS = 1000, 12, 5
_CORRELATION_ROWS, _RELATED = 5000, 0.3
_REFINEMENTS, _RESTARTS = 6, 3


class Candidate(NamedTuple):
    shortcut: _Shortcut
    scores: _Floats
    statistic: float
    p_value: float


class Components(NamedTuple):
    """The principal components of some columns: ``values = Z[:, columns] @ axes``."""

    columns: _Columns
    axes: _Floats
    values: _Floats


@dataclass
class Search:
    """`Z` holds the features in random order of rows, from the columns `sources`.

    `known` marks the rows that have a value, for each column that has gaps.
    """

    Z: NDArray[np.float32]
    sources: _Columns
    known: dict[int, NDArray[np.bool_]]
    test: LinkTest
    n_classes: int

    def run(self) -> tuple[list[Candidate], _Columns, Change]:
        """Return the shortcuts, the features that change, and all features' test."""
        change = self.test.change(self.Z)
        change = change._replace(p_value=(change.p_value * self.Z.shape[1]).clip(0, 1))
        changed = self._beyond_gaps(self._changed(self.Z, change, _COLUMN_RISK))
        groups = self._groups(changed)

        def of(columns: _Columns) -> Candidate:
            p_value = change.p_value[columns].min()
            return self._candidate(self._components(columns), p_value)

        candidates = sorted(map(of, groups[:_MOST_GROUPS]), key=lambda c: -c.statistic)
        # A change that is only one of spread would pass for a real one in a mix.
        is_mixed = (change.p_value >= _COLUMN_RISK) | (change.size <= LEAST_SIZE)
        is_mixed[changed] = True
        mixed = np.flatnonzero(is_mixed & np.any(self.Z, axis=0))
        wide = self._components(mixed) if len(mixed) > _TESTED_COMPONENTS else None
        mix = wide and self._spread_out(wide)
        mixes = [*filter(None, [mix]), *map(of, [changed] * (len(groups) > 1))]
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
        return self._without_repeats(candidates), changed, change

    def _holds_without(self, mix: Candidate, changed: _Columns) -> bool:
        """Tell whether the columns that show a change are just the tip of this one."""
        is_other = ~np.isin(mix.shortcut.columns, changed)
        others = replace(mix.shortcut, filters=mix.shortcut.filters * is_other[:, None])
        return (
            self.test.change(others.scores(self.Z)).statistic.sum() > mix.statistic / 2
        )

    def _changed(self, Z: NDArray[Any], change: Change, risk: float) -> _Columns:
        (found,) = np.nonzero((change.p_value < risk) & (change.size > LEAST_SIZE))
        found = found[np.argsort(-change.statistic[found])[:_MOST_COLUMNS]]
        return found[self.test.survives_rescaling(Z[:, found])] if len(found) else found

    def _beyond_gaps(self, changed: _Columns) -> _Columns:
        """Drop the features whose link is only weaker where they are often missing."""
        is_kept = np.ones(len(changed), dtype=bool)
        for source in self.known.keys() & set(self.sources[changed]):
            own = self.sources[changed] == source
            features = self.Z[:, changed[own]]
            is_kept[own] = self.test.survives_in(features, self.known[source])
        return changed[is_kept]

    def _groups(self, changed: _Columns) -> list[_Columns]:
        """Join features that move together within a class, or code the same column."""
        if not len(changed):
            return []
        residuals = self.test.residuals(self.Z[:, changed])[:_CORRELATION_ROWS]
        residuals /= np.linalg.norm(residuals, axis=0).clip(1e-12)
        sources = self.sources[changed]
        related = np.abs(residuals.T @ residuals) > _RELATED
        labels = connected_components(related | (sources[:, None] == sources))[1]
        return [changed[members] for members in rows_by_code(labels)]

    def _components(self, columns: _Columns) -> Components:
        part = self.Z.take(columns, axis=1)
        most = np.clip(len(part) // 10, _TESTED_COMPONENTS, _MOST_COMPONENTS)
        pca = PCA(min(most, *part.shape), random_state=0).fit(part)
        is_real = pca.explained_variance_ > 1e-5 * pca.explained_variance_[0]
        axes = pca.components_[is_real].T
        return Components(columns, axes, (part @ axes).astype(np.float64))

    def _spread_out(self, components: Components) -> Candidate | None:
        """Look for a change that is too thinly spread for any one column to show."""
        first = components.values[:, :_TESTED_COMPONENTS]
        change, n = self.test.change(first), first.shape[1]
        if not len(found := self._changed(first, change, _COMPONENT_RISK / n)):
            return None
        return self._candidate(components, n * change.p_value[found].min())

    def _part_behind(self, hint: Candidate, components: Components) -> Candidate | None:
        """Look for two distinct parts, of which the best direction is just an echo.

        Among many clusters, as in embedded texts, it may cut between the wrong ones.
        """
        if not self.n_classes or hint.scores.shape[1] > 1:
            return None
        first, part = components.values[:, :_HIDDEN_COMPONENTS], hint
        for _ in range(_RESTARTS):
            weights = hidden_part_weights(first, part.scores[:, 0], self.test)
            if not weights.any():
                return None
            part = self._along(components, hint.p_value, weights)
        lead = max(1.05, _head_start(hint) * hint.shortcut.is_distinct)
        is_better = part.statistic > lead * hint.statistic
        return part if is_better and part.shortcut.has_fewest_parts else None

    def _along(
        self, components: Components, p_value: float, weights: _Floats
    ) -> Candidate:
        filters = components.axes[:, : len(weights)] @ weights
        shortcut = _Shortcut.along(self.Z, components.columns, filters, self.n_classes)
        scores = shortcut.scores(self.Z)
        statistic = self.test.change(scores).statistic.sum()
        return Candidate(shortcut, scores, statistic, p_value)

    def _candidate(self, components: Components, p_value: float) -> Candidate:
        values, along = components.values, partial(self._along, components, p_value)
        best = along(self._weights(values[:, :_TESTED_COMPONENTS]))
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
        if is_blurred and self.n_classes and values.shape[1] > _TESTED_COMPONENTS:
            first, score = values[:, :_HIDDEN_COMPONENTS], best.scores[:, 0]
            if (weights := hidden_part_weights(first, score, self.test)).any():
                return max(best, along(weights), key=lambda each: each.statistic)
        return best

    def _weights(self, values: _Floats) -> _Floats:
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
        rank = np.clip(rank, 1, max(2, self.n_classes - 1))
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
            is_new = (after.p_value < _COLUMN_RISK / self.Z.shape[1]) & (
                after.size > max(LEAST_SIZE, before / 2)
            )
            if is_new.any() and len(kept) < MOST_SHORTCUTS:
                kept.append(candidate)
        return kept


def _head_start(candidate: Candidate) -> float:
    """A few columns are easier to understand, so a mix must beat them clearly."""
    return 1.25 if len(candidate.shortcut.columns) <= _TESTED_COMPONENTS else 1
