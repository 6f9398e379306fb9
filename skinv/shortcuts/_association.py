"""Estimate a shortcut's link to the label at one site, from rows without labels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression

from .._core._persistence import VersionedStateMixin
from .._core._types import Floats, Indices

_Parts = list[Indices]

_MOST_ROWS, _MOST_STEPS = 20_000, 500
LEAST_RETRAINING_ROWS, _ROUNDS = 300, 6


@dataclass(eq=False)
class _StableCalibration(VersionedStateMixin):
    """Turns a balanced model's output into the probability given the stable features.

    It also sees the shortcuts, and so cancels what the model still makes of them.
    """

    coef: Floats
    intercept: Floats

    @classmethod
    def fit(cls, logits: Floats, basis: Floats, y: Indices, weights: Floats) -> Self:
        design, n_classes = _design(logits, basis), logits.shape[1]
        model = LogisticRegression(max_iter=1000).fit(design, y, weights)
        coef = np.zeros((n_classes, design.shape[1]))
        intercept = np.full(n_classes, -20.0)  # for a class that no fold held out
        intercept[model.classes_] = 0
        known = model.classes_[-len(model.coef_) :]  # two classes have one row
        coef[known], intercept[known] = model.coef_, model.intercept_
        return cls(coef.T, intercept)

    def logits(self, logits: Floats, basis: Floats) -> Floats:
        return log_softmax(_design(logits, basis) @ self.coef + self.intercept, axis=1)


def _design(logits: Floats, basis: Floats) -> Floats:
    centred = logits - logits.mean(axis=1, keepdims=True)
    return np.hstack([centred, 4 * softmax(logits, axis=1), basis])


@dataclass(eq=False)
class _SiteLink(VersionedStateMixin):
    """For each shortcut, the share of each class's rows that lies in each part.

    Given the class, the stable features say nothing of the part. So where they make a
    class likely, the parts that it favours here turn up more often (Eastwood et al.
    2023). `p_value` tests that against no link at all.
    """

    shares: list[Floats]
    p_value: float = 1.0

    @classmethod
    def fit(
        cls, logits: Floats, parts: _Parts, n_parts: list[int], y: Any = None
    ) -> Self:
        """Maximise the likelihood by EM. `y` has any known classes, and -1 for none."""
        stable = softmax(logits, axis=1)
        y = np.full(len(stable), -1) if y is None else y
        stable[y >= 0] = np.eye(stable.shape[1])[y[y >= 0]]
        rows = np.random.default_rng(0).permutation(len(y))
        rows = rows[np.argsort(y[rows] < 0, kind="stable")[:_MOST_ROWS]]
        stable, parts = stable[rows], [each[rows] for each in parts]
        indicators = [np.eye(n)[each] for n, each in zip(n_parts, parts, strict=True)]
        overall = [(each.sum(axis=0) + 0.5) / len(each) for each in indicators]

        link, posterior, best = cls([]), stable, -np.inf
        for _ in range(_MOST_STEPS):
            # Two made-up rows of each class keep a small site from extreme links.
            counts = [
                each.T @ posterior + 2 * shares[:, None]
                for each, shares in zip(indicators, overall, strict=True)
            ]
            link.shares = [each / each.sum(axis=0) for each in counts]
            joint = stable * np.exp(link.evidence(parts))
            totals = joint.sum(axis=1, keepdims=True)
            posterior, last, best = joint / totals, best, np.log(totals).sum()
            if best - last < 1e-4:
                break
        counts = [each.sum(axis=0) for each in indicators]
        unlinked = -len(rows) * sum(map(stats.entropy, counts))
        n_free = (stable.shape[1] - 1) * sum(np.count_nonzero(c) - 1 for c in counts)
        link.p_value = float(stats.chi2.sf(2 * (best - unlinked), max(1, n_free)))
        return link

    @property
    def is_clear(self) -> bool:
        return self.p_value < 0.1

    @property
    def accuracy(self) -> float:
        """How often the best shortcut alone would name equally common classes."""
        return max(each.max(axis=1).sum() / each.shape[1] for each in self.shares)

    def evidence(self, parts: _Parts) -> Any:
        """Return what the rows' parts add to each class's logit."""
        pairs = zip(self.shares, parts, strict=True)
        return sum(np.log(shares)[each] for shares, each in pairs)


@dataclass(eq=False)
class _SelfTrained(VersionedStateMixin):
    """A linear model that learnt from the site's own predicted classes.

    Where the parts are blurred, it finds more of the shortcut than the search could.
    """

    coef: Floats
    intercept: Floats

    @classmethod
    def fit(cls, Z: NDArray[Any], logits: Floats) -> Self | None:
        step = 1 + len(Z) // _MOST_ROWS
        Z, logits = Z[::step], logits[::step]
        labels = logits.argmax(axis=1)
        model = LogisticRegression(C=1 / (Z.var(axis=0).sum() or 1), max_iter=300)
        for _ in range(_ROUNDS):
            if len(np.unique(labels)) < logits.shape[1]:
                return None
            labels = model.fit(Z, labels).predict(Z)
        both = np.column_stack([model.coef_, model.intercept_])
        both = np.vstack([-both, both]) if len(both) == 1 else both
        # Its own labels make it too sure, so it is given the spread of the logits.
        centred = logits - logits.mean(axis=1, keepdims=True)
        both *= centred.std() / (Z @ both[:, :-1].T + both[:, -1]).std()
        return cls(both[:, :-1].T, both[:, -1])

    def apply(self, Z: NDArray[Any], logits: Floats) -> Floats:
        return (logits + Z @ self.coef + self.intercept) / 2
