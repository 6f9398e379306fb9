"""What the eraser and the balanced classifier remove, and what they say of it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.metrics import r2_score, roc_auc_score

from benchmarks import site_data
from benchmarks.shortcut_cases import rotated_table, table
from skinv import adapt, find_shortcuts
from skinv.exceptions import ShortcutWarning
from skinv.shortcuts import ShortcutBalancedClassifier, ShortcutEraser
from tests.helpers import text_of

CURVES = {"straight": lambda x: x, "curved": lambda x: x + 0.6 * (x**2 - 1)}


def balanced():
    return ShortcutBalancedClassifier(LogisticRegression(), random_state=0)


def varying_cause(seed, n_rows, curve, task):
    """Return X, y, the sites, and the best prediction that doesn't know the site."""
    rng = np.random.default_rng(seed)
    groups = np.repeat([0, 1, 2], n_rows)
    X = pd.DataFrame(rng.normal(size=(len(groups), 5)), columns=["dose", *"abcd"])
    cause = CURVES[curve](X["dose"].to_numpy())
    if task == "regression":
        y = np.array([1.6, 2, 2.4])[groups] * cause + rng.normal(size=len(groups))
    else:
        y = np.array([1.2, 2, 3])[groups] * cause > rng.logistic(size=len(groups))
    return X, y, groups, 2 * cause


def mean_score(score, y, predicted, groups):
    return np.mean([score(y[groups == i], predicted[groups == i]) for i in range(3)])


@pytest.mark.parametrize(
    "curve", [pytest.param("straight", marks=pytest.mark.slow), "curved"]
)
@pytest.mark.parametrize(
    ("task", "score", "guessing"),
    [("classification", roc_auc_score, 0.5), ("regression", r2_score, 0)],
)
def test_the_eraser_names_a_cause_and_its_true_price(task, score, guessing, curve):
    X, y, groups, _ = varying_cause(0, 1500, curve, task)
    with pytest.warns(ShortcutWarning, match="removed signal from dose. On 4,500"):
        price = ShortcutEraser(task=task, random_state=0).fit(X, y, groups).price_
    _, y, groups, best = varying_cause(1, 20_000, curve, task)
    assert price["columns"] == ["dose"]
    assert price["before"] == pytest.approx(
        mean_score(score, y, best, groups), abs=0.02
    )
    assert price["after"] == pytest.approx(guessing, abs=0.02)


def test_the_balanced_classifier_names_a_cause_and_its_true_price():
    X, y, groups, _ = varying_cause(0, 1500, "straight", "classification")
    with pytest.warns(ShortcutWarning, match="removed signal from dose. On 4,500"):
        model = balanced().fit(X, y, groups)
    X, y, groups, best = varying_cause(1, 20_000, "straight", "classification")
    for when, predicted in [("before", best), ("after", model.decision_function(X))]:
        expected = mean_score(roc_auc_score, y, predicted, groups)
        assert model.price_[when] == pytest.approx(expected, abs=0.02)


def own_versions(seed):
    """Each of six sites has its own version of each of four classes."""
    rng = np.random.default_rng(seed)
    groups = np.arange(1200) % 6
    y = np.arange(1200) // 6 % 4
    means = rng.normal(size=(4, 12)) + 0.6 * rng.normal(size=(6, 4, 12))
    return means[groups, y] + rng.normal(size=(1200, 12)), y, groups


@pytest.mark.slow
def test_where_sites_differ_in_the_classes_themselves_nothing_is_removed():
    X, y, groups = own_versions(0)
    with pytest.warns(
        ShortcutWarning, match="no removable shortcut.*leaves X as it is"
    ):
        eraser = ShortcutEraser(random_state=0).fit(X, y, groups)
    assert eraser.shortcuts_.found
    assert eraser.price_ is None
    assert_array_equal(eraser.transform(X), X)

    with pytest.warns(ShortcutWarning, match="no removable shortcut.*trained as usual"):
        model = balanced().fit(X, y, groups)
    assert model.price_ is None
    assert model.effective_share_ == 1
    plain = LogisticRegression().fit(X, y)
    assert_array_equal(model.predict_proba(X), plain.predict_proba(X))
    assert "no shortcut to use" in text_of(adapt(model, X).adaptation_)


def test_a_mark_is_removed_though_each_site_has_its_own_levels():
    X, y, groups = table(0, (0.05, 0.3), 1000, n_idle=3)
    X[:, :-1] += 2 * np.random.default_rng(0).normal(size=(3, 5))[groups]
    with pytest.warns(ShortcutWarning, match="removed signal from x5\\."):
        ShortcutEraser(random_state=0).fit(X, y, groups)


def test_an_erasure_that_cannot_be_checked_says_so():
    X, y, groups = table(0, (0, 0.2), 120, n_idle=0)
    old = groups < 2
    with pytest.warns(ShortcutWarning) as caught:
        eraser = ShortcutEraser(random_state=0).fit(X[old], y[old], groups[old])
    assert np.isnan(eraser.leaks_).all()
    assert "Too few rows contradict" in str(caught[-1].message)


def styles(seed):
    """Eight classes in four styles. Two styles go with half of the classes."""
    rng = np.random.default_rng(seed)
    groups = np.arange(700) % 2
    y = rng.integers(8, size=700)
    mark = (y % 2) ^ (rng.random(700) < np.array([0.05, 0.3])[groups])
    style = 2 * mark + rng.integers(2, size=700)
    X = 2 * rng.normal(size=(8, 120))[y] + 0.5 * rng.normal(size=(4, 120))[style]
    return X + rng.normal(size=X.shape), y, groups, mark


@pytest.mark.parametrize(
    "seed",
    [
        0,
        pytest.param(1, marks=pytest.mark.slow),
        pytest.param(2, marks=pytest.mark.slow),
    ],
)
def test_a_mark_that_is_a_set_of_clusters_is_found_beside_stronger_classes(seed):
    X, y, groups, mark = styles(seed)
    ends = find_shortcuts(X, y, groups).to_frame("ends").reset_index()
    ends = ends[ends["shortcut"] == 1]
    low, high = (set(mark[ends["row"][ends["end"] == end]]) for end in ("low", "high"))
    assert sorted([*low, *high]) == [0, 1]
    shuffled = np.random.default_rng(seed).permutation(groups)
    assert not find_shortcuts(X, y, shuffled).found


@pytest.fixture
def sites():
    try:
        site_data.read("pacs")
    except FileNotFoundError:
        pytest.skip("needs the sets with real site effects in SKINV_DATA")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["wisdm", "pbmc_tech", "pacs"])
def test_real_sites_with_nothing_planted_are_left_alone(sites, name):
    task = next(site_data.new_sites(name))
    with pytest.warns(ShortcutWarning, match="no removable shortcut"):
        ShortcutEraser(random_state=0).fit(task.X, task.y, task.groups)


@pytest.mark.slow
@pytest.mark.parametrize("draw", [7, 8])
def test_a_hidden_style_is_balanced_away(sites, draw):
    task = site_data.hidden_site("pacs", draw)
    ridge = RidgeClassifierCV(np.logspace(-2, 5, 15), class_weight="balanced")
    model = ShortcutBalancedClassifier(ridge, random_state=0)
    model.fit(task.X, task.y, task.groups)
    plain = ridge.fit(task.X, task.y)
    before = min(task.scores(plain.predict(task.X_test)))
    assert min(task.scores(model.predict(task.X_test))) > before + 8


@pytest.mark.filterwarnings("ignore::skinv.exceptions.ShortcutWarning")
@pytest.mark.parametrize("seed", [105, pytest.param(115, marks=pytest.mark.slow)])
def test_a_spread_mark_is_erased_where_two_columns_echo_it_apart(seed):
    source, _, _ = rotated_table(seed)
    assert ShortcutEraser(random_state=seed).fit(*source).methods_[0] == "projected"
