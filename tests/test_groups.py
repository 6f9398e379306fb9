import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from skinv._core._small_environments import (
    can_show_a_curve,
    environment_weights,
    is_small,
)
from skinv._core._subjects import row_keys
from skinv.exceptions import EnvironmentWarning
from skinv.metrics import environment_scorer, environment_scores
from skinv.model_selection import EnvironmentSearchCV, HoldOutEnvironment
from tests.helpers import small, weights_of

PLACES = [("Bern", 2020), ("Bern", 2021), ("Oslo", 2020)]
FORMS = {
    "list": list,
    "series": pd.Series,
    "pandas": pd.DataFrame,
    "polars": lambda rows: pl.DataFrame(rows, orient="row"),
    "index": pd.MultiIndex.from_tuples,
    "array": lambda rows: np.array(rows, dtype=object),
}


@pytest.mark.parametrize("form", FORMS)
def test_several_columns_name_an_environment_together(table, form):
    X, y, groups = table
    places = FORMS[form]([PLACES[g] for g in groups])
    model = small().fit(X, y, places)
    assert model.environments_.tolist() == PLACES
    assert_array_equal(weights_of(model), weights_of(small().fit(*table)))
    scores = environment_scores(model, X, y, places)
    assert scores == dict(
        zip(PLACES, environment_scores(model, *table).values(), strict=True)
    )
    search = EnvironmentSearchCV(
        small(),
        scoring=environment_scorer(),
        cv=HoldOutEnvironment(PLACES[1]),
        n_iter=1,
    )
    assert (
        search.fit(X, y, places).best_estimator_.environments_.tolist() == PLACES[::2]
    )


def test_a_gap_in_one_of_the_columns_is_refused(table):
    X, y, groups = table
    places = pd.DataFrame({"site": groups, "year": [np.nan, *[2020] * 299]})
    with pytest.raises(ValueError, match="missing value in 1 rows"):
        small().fit(X, y, places)


@pytest.mark.parametrize(
    "names",
    [
        ["Z\u00fcrich", "Zu\u0308rich"],
        ["New York", "New\u00a0York"],
        ["Oslo", "\ufeffOslo"],
        [0.3, 0.1 + 0.2],
        [("Oslo", 1), ("oslo", 1)],
    ],
)
def test_names_that_look_alike_get_a_warning_that_shows_how_they_differ(table, names):
    X, y, _ = table
    with pytest.warns(EnvironmentWarning, match="treated as distinct") as caught:
        small().fit(X, y, names * 150)
    assert all(ascii(name) in str(caught[0].message) for name in names)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "names", [[20200101.5, 20200102.5], ["e", "\u00e9"], [1e-9, 2e-9]]
)
def test_names_that_differ_get_none(table, names):
    assert len(small(penalty_weight=1).fit(*table[:2], names * 150).environments_) == 2


def test_rows_share_a_key_only_if_they_are_equal_in_every_column():
    numbers = np.array([2.0, np.nan, 2.0, np.nan, 2.0])
    texts = np.array(["b", None, "b", None, "a"], dtype=object)
    assert row_keys([numbers, texts]).tolist() == [0, 1, 0, 1, 2]
    times = np.array([(1.0, True)] * 2 + [(1.0, False)] * 3, dtype="f8,?")
    assert row_keys([numbers, times]).tolist() == [0, 1, 2, 3, 2]


@pytest.mark.parametrize(
    ("sizes", "weights"),
    [
        ([1000, 1000, 32], [1, 1, 1]),
        ([1000, 1000, 16], [1, 1, 0.25]),
        ([1000, 1000, 7], [1, 1, 0]),
        ([12, 12, 3], [1, 1, 1]),  # a quarter of the typical size
        ([200, *[4] * 5], [1] * 6),  # many, with over a twentieth of the rows
    ],
)
def test_an_environment_is_small_for_all_purposes_or_for_none(sizes, weights):
    sizes = np.array(sizes)
    assert environment_weights(sizes).tolist() == weights
    # A network's environment may have no rows of any weight.
    assert is_small(np.r_[sizes, 0]).tolist() == [w < 1 for w in weights] + [False]
    expected = [w > 0 and n >= 5 for w, n in zip(weights, sizes, strict=True)]
    assert can_show_a_curve(sizes).tolist() == expected
