"""Several threads that share one fitted model."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from skinv import AutoRegressor, adapt
from skinv._core._quiet import quietly
from skinv.exceptions import ColumnWarning


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        rng.integers(300, size=300), "D"
    )
    X = pd.DataFrame({"x": rng.normal(size=300), "day": days.strftime("%d %b %Y")})
    y = X["x"] + rng.normal(size=300)
    model = AutoRegressor(candidates={"linear": Ridge()}, random_state=0)
    return model.fit(X, y, np.arange(300) % 3), X, y


@pytest.mark.slow
def test_serving_never_swaps_the_filters_of_the_process(fitted, monkeypatch):
    model, X, y = fitted
    adapted = adapt(model, X, y)
    callers = set()
    enter = warnings.catch_warnings.__enter__

    def spy(self):
        callers.add(sys._getframe(1).f_globals["__name__"])
        return enter(self)

    monkeypatch.setattr(warnings.catch_warnings, "__enter__", spy)
    for each in (model, adapted):
        each.predict(X)
        each.predict_interval(X)
        each.check(X, y)
    assert not [name for name in callers if name.startswith("skinv")]


def test_warnings_are_still_given_after_threads_have_predicted(fitted):
    model, X, _ = fitted
    with warnings.catch_warnings(record=True, action="always") as caught:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(model.predict, [X] * 20))
        warnings.warn("still heard", stacklevel=1)
    assert "still heard" in [str(each.message) for each in caught]


def test_one_quiet_thread_leaves_the_others_their_warnings(fitted):
    model, X, _ = fitted
    broken = X.assign(x=np.nan)
    with quietly(), ThreadPoolExecutor(1) as pool:
        with warnings.catch_warnings(action="error"):
            model.predict(broken)
        with pytest.warns(ColumnWarning, match="is empty"):
            pool.submit(model.predict, broken).result()
