import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from benchmarks.shortcut_cases import digits, table
from skinv import AutoClassifier, adapt, make_transfer_pipeline
from skinv.exceptions import ShortcutWarning
from skinv.shortcuts import ShortcutBalancedClassifier
from skinv.shortcuts._weights import balancing_weights
from tests.helpers import small, text_of


def split(X, y, groups):
    old = groups < groups.max()
    return (X[old], y[old], groups[old]), (X[~old], y[~old])


def rows(**options):
    defaults = {"flips": (0.05, 0.3), "n_rows": 1500, "n_idle": 2}
    return split(*table(0, **defaults | options))


def balanced(estimator=None):
    return ShortcutBalancedClassifier(estimator or LogisticRegression(), random_state=0)


@pytest.mark.parametrize(
    "estimator",
    [
        LinearSVC(),
        VotingClassifier([("linear", LogisticRegression())], voting="soft"),
        make_pipeline(StandardScaler(), LogisticRegression()),
        GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, cv=2),
        HistGradientBoostingClassifier(max_iter=20, max_depth=3),
        small("erm", max_epochs=100),
        AutoClassifier(effort="quick"),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
@pytest.mark.slow
def test_any_estimator_with_weights_survives_the_reversal_and_then_gains_by_it(
    estimator,
):
    train, test = rows()
    model = balanced(estimator).fit(*train)
    assert model.score(*test) > 0.77
    assert adapt(model, test[0]).score(*test) > 0.87
    assert not hasattr(estimator, "classes_")


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "continuous"},
        {"kind": "two"},
        {"n_classes": 4},
        {"flips": (0, 0.1, 0.3)},
    ],
    ids=str,
)
def test_other_kinds_of_shortcut(options):
    train, test = rows(**options)
    assert LogisticRegression().fit(*train[:2]).score(*test) < 0.5
    assert balanced().fit(*train).score(*test) > 0.75


def test_under_the_weights_the_shortcut_says_nothing_in_any_environment():
    (X, y, groups), _ = rows()
    part = X[:, -1].astype(int)
    weights = balancing_weights(np.eye(2)[part], y, groups, np.ones(len(y)))
    for cell in 2 * groups + part == np.arange(4)[:, None]:
        assert np.average(y[cell], weights=weights[cell]) == pytest.approx(
            0.5, abs=0.03
        )


def test_where_it_finds_none_it_is_its_estimator_and_says_so():
    (X, y, groups), test = rows(flips=(0.1, 0.1))
    with pytest.warns(ShortcutWarning, match="trained as usual"):
        model = balanced().fit(X, y, groups)
    expected = LogisticRegression().fit(X, y).predict_proba(test[0])
    assert not model.shortcuts_.found
    np.testing.assert_array_equal(model.predict_proba(test[0]), expected)
    np.testing.assert_array_equal(
        adapt(model, test[0]).predict_proba(test[0]), expected
    )


@pytest.mark.slow
def test_the_default_reads_a_raw_table_and_can_be_frozen():
    (X, y, groups), (new, labels) = rows(n_rows=800, n_idle=30)

    def frame(X):
        table = pd.DataFrame(X[:, :-1]).add_prefix("c")
        return table.assign(tag=np.where(X[:, -1] > 0, "on", "off"))

    names = np.array(["no", "yes"])
    model = ShortcutBalancedClassifier(random_state=0).fit(frame(X), names[y], groups)
    model = pickle.loads(pickle.dumps(model))
    assert model.shortcuts_.columns == ["tag"]
    assert model.score(frame(new), names[labels]) > 0.77
    transfer = make_transfer_pipeline(model).fit(frame(new), labels)
    np.testing.assert_array_equal(
        transfer[0].transform(frame(new)), model.transform(frame(new))
    )
    assert not hasattr(balanced(), "transform")
    assert not hasattr(balanced(LinearSVC()), "predict_proba")


def test_rows_of_no_weight_change_nothing():
    (X, y, groups), (new, _) = rows()
    more = np.vstack([X, 50 * X[:300]]), np.r_[y, 1 - y[:300]], np.r_[groups, [7] * 300]
    weighted = balanced().fit(*more, sample_weight=np.arange(len(y) + 300) < len(y))
    expected = balanced().fit(X, y, groups).predict_proba(new)
    np.testing.assert_allclose(weighted.predict_proba(new), expected)


@pytest.mark.parametrize(
    "estimator", [Ridge(), make_pipeline(StandardScaler(), KNeighborsClassifier())]
)
def test_an_estimator_that_cannot_be_balanced_is_refused(estimator):
    with pytest.raises(TypeError, match="takes sample_weight"):
        balanced(estimator).fit(*rows()[0])


@pytest.fixture(scope="module")
def fitted():
    train, _ = rows()
    return balanced().fit(*train)


@pytest.mark.parametrize(("flip", "least"), [(0.1, 0.88), (0.5, 0.82), (0.9, 0.88)])
def test_adapting_finds_the_association_at_the_site(fitted, flip, least):
    _, (X, y) = rows()
    X[:, -1] = y ^ (np.random.default_rng(0).random(len(y)) < flip)
    local = adapt(fitted, X[:500])
    assert local.score(X, y) > least
    assert local.adaptation_.steps == ["shortcut"] * (flip != 0.5)
    if flip != 0.5:
        assert local.predict_set(X)[np.arange(len(y)), y].mean() > 0.88
        assert abs(local._association.accuracy - 0.9) < 0.07
        assert "The shortcut is used again" in text_of(local.adaptation_)


class Biased(LogisticRegression):
    """Depends on the shortcut one way when fitted on all rows, and else the other."""

    def fit(self, X, y, sample_weight=None):
        super().fit(X, y, sample_weight)
        self.coef_[0, -1] += 1 if len(y) == 3000 else -1
        return self


def test_the_association_is_right_though_each_fit_has_its_own_bias():
    train, test = rows()
    assert adapt(balanced(Biased()).fit(*train), test[0]).score(*test) > 0.85


def test_the_association_is_learnt_behind_a_pipeline_and_from_labels_too():
    (X, y, groups), (new, labels) = rows()
    pipeline = make_pipeline(StandardScaler(), balanced())
    pipeline.fit(3 * X + 5, y, shortcutbalancedclassifier__groups=groups)
    local = adapt(pipeline, 3 * new[:30] + 5, labels[:30])
    assert local.adaptation_.steps == ["shortcut", "intercept", "slope"]
    assert local.score(3 * new + 5, labels) > 0.86


@pytest.mark.slow
def test_a_shortcut_that_is_hard_to_read_is_learnt_anew_only_where_it_is_reversed():
    rng = np.random.default_rng(0)
    X, y, groups = table(0, flips=(0.05, 0.25), n_rows=2000, n_idle=0)
    signals = np.column_stack(
        [X[:, :2], (2 * X[:, 2] - 1) * rng.lognormal(0, 0.7, len(y))]
    )
    X = signals @ rng.normal(0, 0.15, (3, 120)) + rng.normal(size=(len(y), 120))
    train, test = split(X, y, groups)
    model = balanced().fit(*train)
    local = adapt(model, test[0])
    assert local.adaptation_.steps == ["shortcut", "self-training"]
    assert adapt(model, train[0]).adaptation_.steps == ["shortcut"]
    score = local.score(*test)
    local._self_trained = None
    assert score > local.score(*test) > model.score(*test)


def test_without_a_stable_signal_no_association_is_made_up():
    (X, y, groups), (new, _) = rows()
    model = balanced().fit(X[:, 2:], y, groups)
    assert adapt(model, new[:, 2:]).adaptation_.steps == []


@pytest.mark.slow
def test_the_defaults_on_coloured_digits(mnist):
    train, test = split(*digits(21))
    model = ShortcutBalancedClassifier(random_state=21).fit(*train)
    assert model.score(*test) > 0.69
    assert adapt(model, test[0]).score(*test) > 0.885


def confounded(seed, shares=(0.1, 0.9), sizes=(1000, 1000)):
    """The first column is a cause, and the second only the site's signature."""
    rng = np.random.default_rng(seed)
    groups = np.repeat([0, 1], sizes)
    y = 1 * (rng.random(len(groups)) < np.array(shares)[groups])
    X = np.column_stack([2 * y, 4 * groups]) + rng.normal(size=(len(y), 2))
    return X, y, groups


@pytest.mark.parametrize(
    "estimator",
    [LogisticRegression(), pytest.param(None, marks=pytest.mark.slow)],
    ids=["weights", "intercepts"],
)
def test_a_site_s_signature_says_nothing_of_the_class(estimator):
    X, y, _ = confounded(1, shares=(0.9, 0.1))
    model = ShortcutBalancedClassifier(estimator, random_state=0)
    assert model.fit(*confounded(0)).score(X, y) > 0.78
    assert model.price_ is None
    assert model.set_params(label_shift=None).fit(*confounded(0)).score(X, y) < 0.65


@pytest.mark.parametrize(
    ("estimator", "share"),
    [(LogisticRegression(), 0.082), pytest.param(None, 0.37, marks=pytest.mark.slow)],
    ids=["weights: all rows together", "a network: its common shares"],
)
def test_probabilities_refer_to_the_documented_class_shares(estimator, share):
    X, y, groups = confounded(0, shares=(0.04, 0.5), sizes=(4000, 400))
    model = ShortcutBalancedClassifier(estimator, random_state=0).fit(X, y, groups)
    new, _, _ = confounded(1, shares=[share] * 2, sizes=(4000, 400))
    assert model.predict_proba(new)[:, 1].mean() == pytest.approx(share, abs=0.02)


@pytest.mark.slow
def test_the_default_s_classes_scores_and_probabilities_agree():
    train, (X, _) = rows(n_rows=500)
    model = ShortcutBalancedClassifier(random_state=0).fit(*train)
    scores = model.decision_function(X)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], 1 / (1 + np.exp(-scores)))
    np.testing.assert_array_equal(model.predict(X), scores > 0)
