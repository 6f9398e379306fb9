"""Several rows for each subject."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.utils import shuffle

from skinv import AutoRegressor, adapt, find_shortcuts, validate, validate_predictions
from skinv._core._folds import environment_folds
from skinv._core._sites import Sites
from skinv._core._subjects import find_duplicates, read_subjects
from skinv.exceptions import ColumnWarning
from skinv.metrics import environment_scorer
from skinv.model_selection import EnvironmentSearchCV
from skinv.validation._findings import ALARMS


def visits(seed=0, n_sites=4, n_subjects=60, n_rows=12, jitter=0.05):
    rng, n = np.random.default_rng(seed), n_sites * n_subjects
    who = np.repeat(np.arange(n), n_rows)
    X = rng.normal(size=(n, 4))[who] + rng.normal(0, jitter, (len(who), 4))
    y = X[:, 0] + rng.normal(size=n)[who] + rng.normal(0, jitter, len(who))
    return X, y, who // n_subjects, who


def coverage(ends, y):
    return np.mean((ends[:, 0] < y) & (y < ends[:, 1]))


def test_the_variance_is_the_cluster_robust_one():
    rng = np.random.default_rng(0)
    who = rng.integers(50, size=400)
    values = rng.normal(size=50)[who] + rng.normal(size=400)
    sums = np.bincount(who, values - values.mean())
    (found,) = Sites.single(400, who).variance_of_mean(values)
    assert found == pytest.approx(sums @ sums / 400**2 * 50 / 49, rel=0.02)


@pytest.mark.parametrize("is_classes", [False, True])
@pytest.mark.parametrize("is_told", [False, True])
def test_copies_of_the_rows_narrow_no_interval(is_classes, is_told):
    X, y, site, _ = visits(n_subjects=150, n_rows=1)
    y, p = (y > 0, 1 / (1 + np.exp(-1.7 * X[:, 0]))) if is_classes else (y, X[:, 0])
    rows, half = np.repeat(np.arange(len(y)), 5), X[:, 1] > 0
    once = validate_predictions(y, p, site, subgroups=half)
    often = validate_predictions(
        y[rows],
        p[rows],
        site[rows],
        subgroups=half[rows],
        subjects=rows if is_told else None,
    )
    assert ("2,400 rows are exact duplicates" in repr(often)) != is_told
    assert "3,000 rows of 600 subjects" in often.methods
    for table in ["environments", "subgroups"] + ["thresholds"] * is_classes:
        ours, theirs = (
            frame.filter(regex=" high$").to_numpy()
            - frame.filter(regex=" low$").to_numpy()
            for frame in (once.to_frame(table), often.to_frame(table))
        )
        assert_allclose(ours, theirs, rtol=0.12)


@pytest.mark.slow
def test_the_bootstrap_draws_subjects():
    X, y, site, who = visits(n_rows=6)
    report = validate(Ridge(), X, y, site, subjects=who, scoring="explained_variance")
    widths = report.to_frame().filter(regex="(?i)(r2|variance) (low|high)").diff(axis=1)
    assert widths.iloc[:, 3].mean() == pytest.approx(widths.iloc[:, 1].mean(), rel=0.25)


@pytest.mark.slow
def test_alike_sites_raise_no_more_findings():
    counts = {True: 0, False: 0}
    for seed in range(4):
        X, y, site, who = visits(seed)
        for is_told in counts:
            subjects = who if is_told else None
            report = validate(LogisticRegression(), X, y > 0, site, subjects=subjects)
            counts[is_told] += report.to_frame("findings").index.isin(ALARMS).any()
            counts[is_told] += find_shortcuts(X, y, site, subjects=subjects).found
    assert counts[True] <= 1 < 6 <= counts[False]


def test_a_real_shortcut_is_still_found():
    X, y, site, who = visits()
    X[:, 3] += np.where(site, y, -y)
    assert find_shortcuts(X, y, site, subjects=who).columns == ["x3"]


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.3, 1])
def test_a_subject_at_two_sites_is_never_on_both_sides(share):
    X, y, site, who = visits(n_rows=4)
    site = np.where(who % 10 < 10 * share, np.arange(len(y)) % 4, site)
    for train, test in environment_folds(Sites.read(site, len(y), "", subjects=who), 4):
        assert not set(who[train]) & set(who[test])
    report = validate(KNeighborsRegressor(1), X, y, site, subjects=who)
    assert np.std(report.predictions["KNeighborsRegressor"] - y) > 1.2
    assert report.to_frame("optimism")["shuffled"].iloc[0] > 1.2


def test_a_search_keeps_subjects_whole():
    X, y, site, who = shuffle(*visits(n_rows=4), random_state=0)
    search = EnvironmentSearchCV(
        KNeighborsRegressor(),
        {"n_neighbors": [1, 40]},
        n_iter=2,
        scoring=environment_scorer(),
    )
    assert search.fit(X, y, site).best_params_ == {"n_neighbors": 1}
    assert search.fit(X, y, site, subjects=who).best_params_ == {"n_neighbors": 40}


@pytest.mark.slow
def test_intervals_hold_new_subjects_and_the_model_holds_no_id():
    X, y, site, who = visits()
    ids = np.char.add("patient-", who.astype(str))
    model = AutoRegressor(candidates={"ridge": Ridge(), "near": KNeighborsRegressor()})
    with pytest.warns(ColumnWarning, match="'name' only names the subject"):
        model.fit(
            pd.DataFrame(X).rename(columns=str).assign(name=ids), y, site, subjects=ids
        )
    new, truth, where, _ = visits(1, n_subjects=400, n_rows=1)
    new = pd.DataFrame(new).rename(columns=str)
    assert 0.86 < coverage(model.predict_interval(new, groups=where), truth) < 0.95
    shares = []
    for seed in range(2, 10):
        X, y, _, who = visits(seed, 1, 20)
        local = adapt(
            model, pd.DataFrame(X).rename(columns=str), y, subjects=ids[: len(y)]
        )
        shares.append(coverage(local.predict_interval(new), truth))
    assert 0.85 < np.mean(shares) < 0.95
    assert b"patient-" not in pickle.dumps(local)


def test_adapting_on_copies_is_adapting_on_the_rows():
    model = Ridge().fit(*visits()[:2])
    (X, y, *_), (new, truth, *_) = (
        visits(1, 1, 30, 1),
        visits(2, n_subjects=200, n_rows=1),
    )
    once, often = (
        adapt(model, X, y + 1),
        adapt(model, np.tile(X, (5, 1)), np.tile(y + 1, 5)),
    )
    assert_allclose(often.predict(new), once.predict(new), atol=0.03)
    assert coverage(often.predict_interval(new), truth + 1) == pytest.approx(
        coverage(once.predict_interval(new), truth + 1), abs=0.06
    )
    assert "150 labels (worth 29" in often.adaptation_.findings[0]


@pytest.mark.parametrize(
    "form", [np.asarray, pd.DataFrame, sparse.csr_array, np.ndarray.tolist]
)
def test_copies_are_one_subject_but_twins_by_nature_are_not(form):
    X, y, site, who = visits(n_rows=3, jitter=0)
    assert_array_equal(find_duplicates(form(X), y > 1, site), who)
    X, y, site, _ = visits(n_subjects=200, n_rows=1)
    assert find_duplicates(form(1.0 * (X > 0)), y > 1, site) is None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["patient", "code"])
def test_a_column_that_looks_like_a_subject_is_named(name):
    X, y, site, who = visits(n_rows=4)
    X = pd.DataFrame({"a": X[:, 0], "age": (50 + 15 * X[:, 0]).round(), name: who})
    told = [f for f in validate(Ridge(), X, y, site).findings if "--subjects" in f]
    assert [f.split("'")[1] for f in told] == [name]
    assert "--subjects" not in repr(validate(Ridge(), X, y, site, subjects=who))


def test_reading_subjects():
    assert read_subjects(["b", None, "b", np.nan, "a"], 5).tolist() == [0, 1, 0, 2, 3]
    both = pd.DataFrame({"site": list("aabb"), "number": [1, 1, 1, 2]})
    assert read_subjects(both, 4).tolist() == [0, 0, 1, 2]
    for wrong in ("patient", [1, 2]):
        with pytest.raises(ValueError, match="each of the 4 rows"):
            read_subjects(wrong, 4)


def test_a_fit_names_or_drops_an_id_of_whole_numbers():
    X, y, site, who = visits(n_rows=3)
    X, model = (
        pd.DataFrame({"a": X[:, 0], "code": who}),
        AutoRegressor(candidates={"ridge": Ridge()}),
    )
    with pytest.warns(ColumnWarning, match="'code' looks like the id of a subject"):
        assert not model.fit(X, y, site).dropped_columns_
    with pytest.warns(ColumnWarning, match="'code' only names the subject"):
        assert list(model.fit(X, y, site, subjects=who).dropped_columns_) == ["code"]
