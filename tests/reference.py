"""Slow, obvious float64 formulas, written from the definitions.

The tests compare the penalties and EIRS with these. Each penalty has a function of its
class's name in lower case, which takes the penalty and a `Rows`.
"""

from itertools import combinations

import numpy as np
from scipy import optimize, special, stats


def kernel(a, b, gamma):
    return np.exp(-gamma * ((a[:, None] - b[None]) ** 2).sum(axis=2))


def scale_gamma(z, gamma_scale):
    squared = [((a - b) ** 2).sum() for a, b in combinations(z, 2)]
    return gamma_scale / np.median([d for d in squared if d > 0])


def label_matrix(y):
    if y.dtype.kind == "f":
        return y
    return (y[:, None] == np.unique(y)).astype(float)


def expected_labels(z, y, groups, gamma, w=None):
    w = np.ones(len(z)) if w is None else w
    labels = label_matrix(y)
    result = np.full((len(z), len(set(groups)), labels.shape[1]), np.nan)
    for i in range(len(z)):
        for e, name in enumerate(np.unique(groups)):
            others = [j for j in range(len(z)) if groups[j] == name and j != i]
            if others:
                log_k = -gamma * ((z[others] - z[i]) ** 2).sum(axis=1)
                result[i, e] = (
                    special.softmax(log_k + np.log(w[others])) @ labels[others]
                )
    return result


def eirs(z, y, groups, gamma, w=None, reduction="mean"):
    w = np.ones(len(z)) if w is None else w
    terms = []
    weights = []
    for row, weight in zip(expected_labels(z, y, groups, gamma, w), w, strict=True):
        for a, b in combinations(row, 2):
            if not np.isnan(a + b).any():
                gap = np.abs(a - b)
                terms.append(gap.mean() if y.dtype.kind == "f" else gap.sum() / 2)
                weights.append(weight)
    if reduction == "sum":
        return sum(terms)
    return np.average(terms, weights=weights)


class Rows:
    """A batch in NumPy: features h, output z, targets y, weights w, environments."""

    def __init__(self, h, z, y, w, groups):
        self.h = h
        self.z = z
        self.y = y
        self.w = w
        self.groups = groups
        self.masks = [groups == name for name in np.unique(groups)]

    def probabilities(self, z):
        if z.shape[1] == 1:  # the first of two classes has the logit 0
            z = np.hstack([np.zeros_like(z), z])
        return special.softmax(z, axis=1)

    def losses(self, z):
        if self.y.dtype.kind == "f":
            return ((z - self.y) ** 2).mean(axis=1)
        return -np.log(self.probabilities(z)[np.arange(len(z)), self.y])

    def mean(self, values, mask):
        return np.average(values[mask], axis=0, weights=self.w[mask])

    def variance(self, values, mask):
        return self.mean((values - self.mean(values, mask)) ** 2, mask)

    def risks(self):
        return np.array([self.mean(self.losses(self.z), mask) for mask in self.masks])

    def slope(self, direction, step=1e-5):
        """Each row's derivative of the loss along a direction of the output."""
        ahead = self.losses(self.z + step * direction)
        behind = self.losses(self.z - step * direction)
        return (ahead - behind) / (2 * step)


def _gamma(penalty, z):
    if penalty.gamma == "scale":
        return scale_gamma(z, penalty.gamma_scale)
    return penalty.gamma


def erm(penalty, rows):
    return 0.0


def leir(penalty, rows):
    gamma = _gamma(penalty, rows.h)
    gram = np.average(kernel(rows.h, rows.h, gamma), weights=np.outer(rows.w, rows.w))
    return eirs(rows.h, rows.y, rows.groups, gamma, rows.w) + penalty.gram_weight * gram


def mmd(penalty, rows):
    z = rows.h if penalty.layer == "representation" else rows.z
    gram = kernel(z, z, _gamma(penalty, z))
    w = rows.w.copy()
    if penalty.mode == "weighted":
        for i in range(len(w)):
            same_class = rows.y == rows.y[i]
            prior = np.average(same_class, weights=rows.w)
            w[i] *= prior / rows.mean(same_class, rows.groups == rows.groups[i])
    strata = [np.ones(len(w), dtype=bool)]
    if penalty.mode == "conditional":
        strata = [rows.y == c for c in np.unique(rows.y)]
    means = []
    for stratum in strata:
        masses = [w * (mask & stratum) for mask in rows.masks if (mask & stratum).any()]
        gaps = [a / a.sum() - b / b.sum() for a, b in combinations(masses, 2)]
        if gaps:
            means.append(np.mean([gap @ gram @ gap for gap in gaps]))
    return np.mean(means)


def clove(penalty, rows):
    p = rows.probabilities(rows.z)
    r = p.max(axis=1)
    c = (p.argmax(axis=1) == rows.y).astype(float)
    terms = np.outer(c - r, c - r) * np.exp(-abs(r[:, None] - r) / penalty.width)
    return sum(
        np.average(terms, weights=np.outer(rows.w * m, rows.w * m)) for m in rows.masks
    )


def irm(penalty, rows):
    g = rows.slope(rows.z)
    if getattr(penalty, "normalize", False) is True:
        sizes = np.array([rows.mean((rows.z**2).mean(axis=1), m) for m in rows.masks])
        squares = np.array([rows.mean(g, mask) ** 2 for mask in rows.masks])
        return np.mean(squares / (100 * (rows.risks() + 1e-4) * (sizes + 1e-4)))
    if not getattr(penalty, "unbiased", False):
        return np.mean([rows.mean(g, mask) ** 2 for mask in rows.masks])
    even = np.arange(len(g)) % 2 == 0
    return np.mean(
        [
            rows.mean(g, m & even) * rows.mean(g, m & ~even) if m.sum() > 1 else 0
            for m in rows.masks
        ]
    )


def ibirm(penalty, rows):
    variance = np.mean([rows.variance(rows.h, mask) for mask in rows.masks])
    return irm(penalty, rows) + penalty.bottleneck_weight * variance


def vrex(penalty, rows):
    return rows.risks().var()


def groupdro(penalty, rows, n_steps=0):
    q = np.exp(n_steps * penalty.step_size * rows.risks())
    return q @ rows.risks() / q.sum() - rows.risks().mean()


def eqrm(penalty, rows):
    risks = rows.risks()
    width = 1.06 * risks.std(ddof=1) * len(risks) ** -0.2
    log_tail = penalty.log_tail
    if log_tail is None:
        log_tail = np.log1p(-penalty.quantile)

    def excess(x):
        tails = stats.norm.logsf(x, risks, width)
        return np.logaddexp.reduce(tails) - np.log(len(risks)) - log_tail

    return optimize.brentq(excess, -1e3, 1e3, xtol=1e-13) - risks.mean()


def coral(penalty, rows):
    def distance(a, b):
        covariances = [np.cov(rows.h[m].T, aweights=rows.w[m], ddof=0) for m in (a, b)]
        means = rows.mean(rows.h, a) - rows.mean(rows.h, b)
        return np.mean(means**2) + np.mean(np.subtract(*covariances) ** 2)

    return np.mean([distance(a, b) for a, b in combinations(rows.masks, 2)])


def fishr(penalty, rows):
    residuals = np.column_stack([rows.slope(e) for e in np.eye(rows.z.shape[1])])
    gradients = np.array(
        [np.outer(r, [*h, 1]).ravel() for r, h in zip(residuals, rows.h, strict=True)]
    )
    variances = np.array([rows.variance(gradients, mask) for mask in rows.masks])
    return ((variances - variances.mean(axis=0)) ** 2).sum(axis=1).mean()
