from itertools import product

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from skinv.datasets import make_spurious_classification
from skinv.model_selection import infer_environments
from tests.helpers import small
from tests.reference import Rows


@pytest.mark.parametrize("n_classes", [2, 3, None])
def test_no_other_split_violates_invariance_more(n_classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(11, 1))
    if n_classes:
        y = np.arange(11) % n_classes
        reference = LogisticRegression().fit(X, y)
        z = reference.decision_function(X).reshape(11, -1)
        rows = Rows(X, z, y, None, y)
    else:
        y = X[:, 0] + rng.normal(size=11) + 50
        reference = LinearRegression().fit(X, y)
        z = reference.predict(X)[:, None] - y.mean()
        rows = Rows(X, z, y[:, None] - y.mean(), None, y)
    g = rows.slope(z)
    splits = np.array(list(product([0, 1], repeat=11)))
    violation = (splits @ g) ** 2 + ((1 - splits) @ g) ** 2
    groups = infer_environments(reference, X, y)
    assert (groups @ g) ** 2 + ((1 - groups) @ g) ** 2 == pytest.approx(violation.max())


@pytest.mark.slow
def test_irm_on_inferred_environments_drops_the_shortcut():
    X, y, site = make_spurious_classification(
        6000, spurious_flips=(0.1, 0.9), random_state=0
    )
    train, test = (X[site == 0], y[site == 0]), (X[site == 1], y[site == 1])
    reference = LogisticRegression().fit(*train)
    groups = infer_environments(reference, *train)
    model = small("irm", hidden_layer_sizes=(32,), max_epochs="auto").fit(
        *train, groups
    )
    assert reference.score(*test) < 0.3
    assert model.score(*test) > 0.6


def test_a_perfect_reference_is_refused(table):
    X, y, _ = table
    with pytest.raises(ValueError, match="makes some mistakes"):
        infer_environments(DecisionTreeClassifier().fit(X, y), X, y)
