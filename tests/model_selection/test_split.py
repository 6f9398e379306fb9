import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from skinv.exceptions import EnvironmentWarning
from skinv.model_selection import (
    ForwardEnvironmentSplit,
    HoldOutEnvironment,
    WithinEnvironmentKFold,
)

sizes = st.lists(st.integers(5, 40), min_size=2, max_size=5)


def make_rows(sizes):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return (
        np.zeros((len(groups), 1)),
        rng.choice(3, len(groups), p=[0.7, 0.25, 0.05]),
        groups,
    )


@given(sizes, st.integers(2, 5), st.booleans())
def test_folds_partition_the_rows_and_balance_every_cell(sizes, n_splits, shuffle):
    X, y, groups = make_rows(sizes)
    splitter = WithinEnvironmentKFold(
        n_splits, shuffle=shuffle, random_state=0 if shuffle else None
    )
    splits = list(splitter.split(X, y, groups))
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(y)))
    for train, test in splits:
        assert sorted([*train, *test]) == list(range(len(y)))
        assert set(groups[train]) == set(groups[test]) == set(groups)
    for cells in (groups, 3 * groups + y):
        counts = [np.bincount(cells[test], minlength=15) for _, test in splits]
        assert np.ptp(counts, axis=0).max() <= 1


def test_counts_need_a_task_and_regression_folds_are_contiguous():
    X, y, groups = np.zeros((60, 1)), np.arange(60), np.arange(60) // 30
    with pytest.raises(ValueError, match="Pass task="):
        next(WithinEnvironmentKFold().split(X, y, groups))
    _, test = next(WithinEnvironmentKFold(task="regression").split(X, y, groups))
    assert test.tolist() == [*range(6), *range(30, 36)]


def test_a_small_environment_gets_a_warning():
    with pytest.warns(EnvironmentWarning, match="environments 1 have fewer rows"):
        assert len(list(WithinEnvironmentKFold().split(*make_rows([20, 3])))) == 5


@given(sizes, st.floats(0, 0.99))
def test_holding_out_never_leaks_and_ignores_the_labels(sizes, fraction):
    X, y, groups = make_rows(sizes)
    splitter = HoldOutEnvironment([1], validation_fraction=fraction, random_state=0)
    ((train, test),) = splitter.split(X, y, groups)
    assert set(groups[train]) == set(groups) - {1}
    assert sorted([*train, *test]) == list(range(len(y)))
    assert abs(np.sum(groups[test] == 0) - fraction * sizes[0]) <= 1
    assert_array_equal(next(splitter.split(X, y[::-1], groups))[0], train)


DATES = pd.Series(pd.to_datetime(["2020-01-01", "2021-01-01"] * 2))


@pytest.mark.parametrize(
    ("groups", "name"),
    [
        *((DATES, name) for name in ("2021-01-01", DATES[1], ["2021"], 2021)),
        (DATES.dt.date, "2021-01-01"),
        (DATES.dt.to_period("Y"), 2021),
    ],
)
def test_holding_out_a_date(groups, name):
    _, test = next(HoldOutEnvironment(name).split([0] * 4, None, groups))
    assert test.tolist() == [1, 3]


@pytest.mark.parametrize(
    ("splitter", "groups", "message"),
    [
        (HoldOutEnvironment("c"), list("ab") * 20, "hold out 'c'.*'a', 'b'"),
        (HoldOutEnvironment(0), list("ab") * 20, "hold out 0"),
        (HoldOutEnvironment([]), list("ab") * 20, "hold out nothing"),
        (HoldOutEnvironment({"a", "b"}), list("ab") * 20, "no environment to train"),
        (HoldOutEnvironment("a"), None, "needs groups"),
        (WithinEnvironmentKFold(), None, "needs groups"),
        (WithinEnvironmentKFold(), list(range(40)), "row id"),
    ],
)
def test_bad_input(splitter, groups, message):
    with pytest.raises(ValueError, match=message):
        next(splitter.split(np.zeros((40, 1)), np.zeros(40), groups))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "form",
    [
        int,
        "2020-{:02}".format,
        lambda m: np.datetime64("2020-01") + m,
        lambda m: (2020, m),
    ],
)
def test_forward_splits_never_train_on_the_future(form):
    months = np.random.default_rng(0).permutation(np.arange(48) % 12)
    splits = ForwardEnvironmentSplit(3, gap=1).split(
        months, groups=[form(m) for m in months]
    )
    assert [(set(months[train]), set(months[test])) for train, test in splits] == [
        (set(range(start - 1)), {start, start + 1}) for start in (6, 8, 10)
    ]


@pytest.mark.parametrize("names", [["Jan", "Feb"], ["9", "10"], ["12/2019", "01/2020"]])
def test_forward_splits_warn_of_text_that_may_not_sort_by_time(names):
    with pytest.warns(EnvironmentWarning, match="order in time"):
        next(ForwardEnvironmentSplit(1).split(names, groups=names))
    with pytest.raises(ValueError, match="needs 4 environments"):
        next(ForwardEnvironmentSplit().split(names, groups=names))
