"""Turn the features whose association with the target changes into a few shortcuts.

A shortcut is a direction in the features, or a few. The `Survey` is a sample of the
rows, with their features `Z` and a test of which features change. The search groups the
changed features that are correlated, and for each group finds the direction in which
the test's statistic is largest. It does the same for all features together, as a
shortcut may be spread thinly over them. That candidate is called a *mix*. On wide data,
Gaussian mixtures add candidates that consist of clusters. Last, the search drops every
candidate that repeats an earlier candidate.

A candidate's *scores* are the rows' coordinates along its directions. A shortcut is
*distinct* if its scores form separate clusters, and *categorical* if those clusters are
also few enough to be the levels of one category. `test.change` tests columns for a
changing association, and `test.residuals` regresses out the target and the environment.

Candidates are compared by the chi-square statistic of their change. The thresholds are
round numbers, and each says what goes wrong without it. The cases that they name are in
``benchmarks/shortcut_cases.py``, ``benchmarks/site_data.py`` and the real tables. A
name such as forest_cover or PACS is one of those tables.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from .._core._groups import rows_by_code
from .._core._types import Floats, Indices
from ._association import CONFIRMATION_ALPHA, MIN_CHANGE, AssociationTest
from ._mixture import PERMUTATION_P_VALUE, Clusterings
from ._sharpening import two_cluster_discriminant
from ._shortcut import _Shortcut, joint_basis
from ._survey import FEATURE_ALPHA, N_TESTED_COMPONENTS, Components, Survey

# This keeps a report short.
MAX_SHORTCUTS = 5
# These limits keep the search quick. EM is the algorithm that fits a Gaussian mixture.
_MAX_GROUPS = 12
_MAX_CORRELATION_ROWS = 5000
_N_EM_COMPONENTS = 80
_N_REFINEMENTS = 6
# Features with a higher correlation form one group. Without groups, the colour of 8 x 8
# digits is read from one pixel, with a correlation of 0.83 instead of 0.99.
_MIN_CORRELATION = 0.3
# A candidate of a few features is easier to understand, so a rival's statistic must be
# larger by this factor. Without the factor, one column among 300 columns of noise can
# be reported as a mix of them all.
_CLEAR_LEAD = 1.25
# A mix that is not categorical must beat the summed statistics of this many groups. If
# it had to beat just one group, two independent shortcuts could be reported as their
# sum.
_N_RIVALS = 3
# Components with a larger p-value, after a Bonferroni correction, get no weight at
# first. Including their noise would lower the scores' correlation with a hidden site by
# up to 0.15.
_COMPONENT_ALPHA = 0.1
# Refining stops once the statistic falls below this share of its first value. Going on
# lost a quarter of the statistic on forest_cover, and a sixth on turbine_nox.
_MIN_REFINED_SHARE = 0.8
# How often EM is run, each time from its last result. With one run, the correlation
# with a shortcut among stronger clusters can be 0.90 instead of 1.00.
_N_EM_RUNS = 3


class Candidate(NamedTuple):
    """A possible shortcut."""

    shortcut: _Shortcut
    scores: Floats  # in the survey's rows, of shape (n_rows, n_scores)
    statistic: float  # of the change in its association, summed over the scores
    p_value: float  # of the test that led to it, before any direction was fitted


@dataclass(eq=False)
class Search:
    """The search for shortcuts in the sample of one `survey`."""

    survey: Survey

    def run(self) -> list[Candidate]:
        """Return the shortcuts, the clearest first."""
        candidates = self._linear_candidates()
        components = self.survey.components
        if components is None:
            return self._without_repeats(candidates)

        if candidates:
            two_clusters = self._two_clusters_behind(candidates[0], components)
            if two_clusters is not None:
                candidates.insert(0, two_clusters)
        many_clusters = self._many_clusters(components, candidates)
        if many_clusters is not None:
            candidates.insert(0, many_clusters)
        return self._without_repeats(candidates)

    @property
    def _test(self) -> AssociationTest:
        return self.survey.test

    @cached_property
    def _n_classes(self) -> int:
        """The number of classes, which is 1 for a numeric target."""
        return len(np.unique(self._test.strata))

    def _linear_candidates(self) -> list[Candidate]:
        """Return a candidate for each group of changed features, and the best mix."""
        survey = self.survey
        groups = self._group_changed_features()
        candidates = [self._from_features(group) for group in groups[:_MAX_GROUPS]]
        candidates.sort(key=lambda candidate: -candidate.statistic)

        mixes = []
        if survey.components is not None and survey.components_p_value is not None:
            mix = self._from_components(survey.components, survey.components_p_value)
            if self._is_diffuse(mix):
                return [mix, *candidates]
            mixes.append(mix)
        # The indicators of one category with many levels can fall into several groups.
        if len(groups) > 1:
            mixes.append(self._from_features(survey.changed))
        if not mixes:
            return candidates

        # A mix comes first only if it shows more than the groups do apart.
        mix = max(mixes, key=lambda candidate: candidate.statistic)
        n_rivals = 1 if mix.shortcut.is_categorical else _N_RIVALS
        rivals_statistic = sum(each.statistic for each in candidates[:n_rivals])
        if mix.statistic > rivals_statistic * _lead_needed(candidates[0]):
            return [mix, *candidates]
        return [*candidates, mix]

    def _group_changed_features(self) -> list[Indices]:
        """Join features that are correlated within a class, or code the same column."""
        changed = self.survey.changed
        if len(changed) == 0:
            return []
        residuals = self._test.residuals(self.survey.Z[:, changed])
        residuals = residuals[:_MAX_CORRELATION_ROWS]
        residuals /= np.linalg.norm(residuals, axis=0).clip(1e-12)
        is_correlated = np.abs(residuals.T @ residuals) > _MIN_CORRELATION
        sources = self.survey.features.sources_[changed]
        is_same_column = sources[:, None] == sources
        _, groups = connected_components(is_correlated | is_same_column)
        return [changed[members] for members in rows_by_code(groups)]

    def _is_diffuse(self, mix: Candidate) -> bool:
        """Return whether a mix keeps half its statistic without the changed features.

        The changed features then hold only a small part of the shortcut, so the mix
        must come first. If they came first, a direction planted in embedded texts would
        be recovered with a correlation as low as 0.5, instead of 0.7.
        """
        is_unchanged = ~np.isin(mix.shortcut.columns, self.survey.changed)
        filters = np.where(is_unchanged[:, None], mix.shortcut.filters, 0)
        scores = replace(mix.shortcut, filters=filters).scores(self.survey.Z)
        return self._test.change(scores).statistic.sum() > mix.statistic / 2

    def _from_features(self, features: Indices) -> Candidate:
        """Return the linear combination of the `features` that changes most."""
        p_value = self.survey.verdict.p_value[features].min()
        return self._from_components(Components.of(self.survey.Z, features), p_value)

    def _from_components(self, components: Components, p_value: float) -> Candidate:
        """Find the direction that changes most among the components, and refine it."""
        values = components.values
        weights = self._most_changing_directions(values[:, :N_TESTED_COMPONENTS])
        candidate = self._candidate(components, weights, p_value)
        if values.shape[1] == 1:
            return candidate
        candidate = self._refine(candidate, components)

        # Where no distinct clusters have emerged, a mixture may still fit two that
        # overlap. The mixture recovers a direction planted in embedded texts better.
        is_blurred = (
            not candidate.shortcut.is_distinct and candidate.scores.shape[1] == 1
        )
        is_wide = values.shape[1] > N_TESTED_COMPONENTS
        if is_blurred and is_wide and self._n_classes > 1:
            sharper = self._run_em(candidate, components)
            if sharper is not None and sharper.statistic > candidate.statistic:
                return sharper
        return candidate

    def _most_changing_directions(self, values: Floats) -> Floats:
        """Return weights for the columns, of shape (n_columns, n_directions).

        `change.scores` are the components of the score test, not a shortcut's scores.
        They are linear in the columns. So once the columns are whitened, the leading
        singular vectors of `change.scores` are the directions that change most.
        """
        change = self._test.change(values)
        alpha = max(_COMPONENT_ALPHA / values.shape[1], change.p_value.min())
        is_used = change.p_value <= alpha
        used = values[:, is_used]
        residuals = self._test.residuals(used)
        variances, axes = np.linalg.eigh(residuals.T @ residuals / len(values))
        # The small ridge keeps a nearly constant direction from being blown up.
        whitening = axes / np.sqrt(variances + 1e-3 * used.var(axis=0).max())
        _, singular_values, directions = np.linalg.svd(
            change.scores[:, is_used] @ whitening, full_matrices=False
        )

        # An m x n matrix of noise has singular values up to about sqrt(m) + sqrt(n).
        noise_level = self._test.degrees_of_freedom**0.5 + used.shape[1] ** 0.5
        # In a large table much weaker directions are significant too, but they are
        # other shortcuts. So a direction needs a third of the strongest one's singular
        # value. On the table bike, a shortcut of one column would otherwise get four
        # more.
        threshold = max(noise_level, singular_values[0] / 3)
        # A shortcut with a level for each class needs n_classes - 1 directions.
        max_rank = max(2, self._n_classes - 1)
        rank = np.clip(np.sum(singular_values > threshold), 1, max_rank)
        weights = np.zeros((values.shape[1], rank))
        weights[is_used] = whitening @ directions[:rank].T
        return weights

    def _refine(self, rough: Candidate, components: Components) -> Candidate:
        """Alternate between clustering the scores and regressing the clusters anew.

        The direction of greatest change is noisy, and the regression on all components
        sharpens it. A result counts only if its clusters are distinct.
        """
        inverse = np.linalg.pinv(self._test.residuals(components.values), rcond=1e-3)
        best = rough
        current = rough
        for _ in range(_N_REFINEMENTS):
            clusters = current.shortcut.quantise(current.scores)
            weights = inverse @ self._test.residuals(clusters)
            if np.abs(weights).max() < 1e-6:  # the clusters are the classes
                break
            current = self._candidate(components, weights, rough.p_value)
            if current.statistic < _MIN_REFINED_SHARE * rough.statistic:
                break  # it has drifted to some other clusters
            if current.shortcut.is_distinct:
                best = current
        return best

    def _run_em(self, start: Candidate, components: Components) -> Candidate | None:
        """Fit a mixture of two clusters, from the one score of `start`."""
        values = components.values[:, :_N_EM_COMPONENTS]
        weights = two_cluster_discriminant(values, start.scores[:, 0], self._test)
        if not weights.any():
            return None
        return self._candidate(components, weights, start.p_value)

    def _two_clusters_behind(
        self, best: Candidate, components: Components
    ) -> Candidate | None:
        """Return two distinct clusters that show the change better than `best` does.

        Where the rows form many clusters, such as the topics of texts, `best` may
        separate the wrong clusters. The result is None if EM finds nothing better.
        """
        if self._n_classes < 2 or best.scores.shape[1] > 1:
            return None
        current = best
        for _ in range(_N_EM_RUNS):
            result = self._run_em(current, components)
            if result is None:
                return None
            current = result
        is_better = current.statistic > _lead_needed(best) * best.statistic
        return current if is_better and current.shortcut.is_categorical else None

    def _many_clusters(
        self, components: Components, rivals: list[Candidate]
    ) -> Candidate | None:
        """Return a combination of clusters, if it shows a change better than `rivals`.

        On PACS, this is what finds the images' style as a hidden site.
        """
        if not Clusterings.can_be_fitted(self._test):
            return None
        clusterings = Clusterings.fit(components.values, self._test)
        weights = clusterings.discriminant()
        if weights is None:
            return None

        if not rivals:
            # No test has found a change so far, so this candidate needs its own test.
            if not clusterings.is_significant():
                return None
            candidate = self._candidate(components, weights, PERMUTATION_P_VALUE)
            # As for a feature, the change must be large enough, and must not be
            # explained by one nonlinear association that all environments share.
            verdict = self._test.verdict(candidate.scores, CONFIRMATION_ALPHA)
            return candidate if len(verdict.changed) > 0 else None

        best = rivals[0]
        candidate = self._candidate(components, weights, best.p_value)
        # Replacing a categorical rival takes a clear lead. Otherwise, on
        # shoulder_watch, a candidate with a fifth of its statistic would come first.
        lead = _CLEAR_LEAD if best.shortcut.is_categorical else _lead_needed(best)
        # The candidate has one score, so it is compared with the rival's best score.
        to_beat = lead * self._test.change(best.scores).statistic.max()
        return candidate if candidate.statistic > to_beat else None

    def _candidate(
        self, components: Components, weights: Floats, p_value: float
    ) -> Candidate:
        """Make a candidate from `weights` for the leading components."""
        Z = self.survey.Z
        filters = components.axes[:, : len(weights)] @ weights
        shortcut = _Shortcut.from_filters(
            Z, components.columns, filters, self._n_classes
        )
        scores = shortcut.scores(Z)
        statistic = self._test.change(scores).statistic.sum()
        return Candidate(shortcut, scores, statistic, p_value)

    def _without_repeats(self, candidates: list[Candidate]) -> list[Candidate]:
        """Drop each candidate whose change the earlier ones explain."""
        alpha = FEATURE_ALPHA / self.survey.Z.shape[1]
        kept = candidates[:1]
        for candidate in candidates[1:]:
            if len(kept) == MAX_SHORTCUTS:
                break
            # Test the candidate again, with the kept shortcuts held fixed as
            # regressors.
            earlier = joint_basis(
                [each.shortcut for each in kept], [each.scores for each in kept]
            )
            size_before = self._test.change(candidate.scores).size.max()
            after = self._test.change(candidate.scores, given=earlier)
            # Half of the change must remain. Otherwise defects_java and electricity
            # each get one more shortcut, which the earlier ones mostly explain.
            is_large = after.size > max(MIN_CHANGE, size_before / 2)
            if np.any(is_large & (after.p_value < alpha)):
                kept.append(candidate)
        return kept


def _lead_needed(candidate: Candidate) -> float:
    """Return the factor by which a rival's statistic must exceed the candidate's."""
    has_few_features = len(candidate.shortcut.columns) <= N_TESTED_COMPONENTS
    return _CLEAR_LEAD if has_few_features else 1
