"""scikit-learn's own meta-estimators, with metadata routing on and off."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import (
    GridSearchCV,
    HalvingRandomSearchCV,
    LeaveOneGroupOut,
    RandomizedSearchCV,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skinv._neural._base import BaseInvariantModel
from skinv.metrics import (
    environment_scorer,
    extrapolation_scorer,
    invariance_scorer,
    transfer_scorer,
)
from skinv.model_selection import (
    EnvironmentSearchCV,
    WithinEnvironmentKFold,
    search_space,
)
from skinv.penalties._registry import PENALTIES
from tests.helpers import small

OPTIONS = {"scoring": environment_scorer(), "cv": WithinEnvironmentKFold(2)}


def search_scores(search):
    return lambda X, y, g: search.fit(X, y, groups=g).cv_results_["mean_test_score"]


def validation_scores(estimator, **options):
    return lambda X, y, g: cross_validate(
        estimator, X, y, params={"groups": g}, **OPTIONS | options
    )["test_score"]


def calibrated(X, y, groups):
    return (
        CalibratedClassifierCV(small(), cv=WithinEnvironmentKFold(2))
        .fit(X, y, groups=groups)
        .predict_proba(X)
    )


def in_pipeline(X, y, groups):
    columns = make_column_transformer((StandardScaler(), ["a", "e"]))
    search = GridSearchCV(
        make_pipeline(columns, small()),
        {"invariantmlpclassifier__penalty__gamma": [0.1, 1.0]},
        **OPTIONS,
    )
    return search_scores(search)(pd.DataFrame(X, columns=list("abcde")), y, groups)


USES = {
    "random": search_scores(
        RandomizedSearchCV(small(), search_space("leir"), n_iter=2, **OPTIONS)
    ),
    "grid": search_scores(
        GridSearchCV(small(), {"penalty": ["irm", "leir"]}, **OPTIONS)
    ),
    "halving": search_scores(
        HalvingRandomSearchCV(
            small(), search_space("leir"), min_resources=90, **OPTIONS
        )
    ),
    "cross_validate": validation_scores(small()),
    "leave one out": validation_scores(
        small(), cv=LeaveOneGroupOut(), scoring=environment_scorer(aggregate="mean")
    ),
    "nested": validation_scores(
        GridSearchCV(small(), {"penalty__gamma": [0.1, 1.0]}, **OPTIONS)
    ),
    "ours nested": validation_scores(
        EnvironmentSearchCV(small(), scoring="accuracy", cv=2, n_iter=1), scoring=None
    ),
    "calibrated": calibrated,
    "pipeline": in_pipeline,
}


@pytest.mark.usefixtures("routing")
@pytest.mark.filterwarnings("error", "ignore::skinv.exceptions.PenaltyWarning")
@pytest.mark.parametrize("use", USES)
def test_routing_on_brings_each_row_its_own_group(table, use, monkeypatch):
    X, y, groups = table
    arrivals, fit = [], BaseInvariantModel._fit

    def watched(self, rows, labels, given, weights):
        # Columns may have been scaled, which keeps the sign that marks the rows of b.
        arrivals.append(((np.asarray(rows)[:, -1] > 0) * 1, given))
        fit(self, rows, labels, given, weights)

    monkeypatch.setattr(BaseInvariantModel, "_fit", watched)
    X[:, -1] = np.where(groups == 1, 1, -1)
    values = USES[use](X, y, np.array(["a", "b", "c"])[groups])
    assert np.all((values >= 0) & (values <= 1))
    assert len(arrivals) >= 2
    for is_b, given in arrivals:
        assert len(set(given)) == 3 - (use == "leave one out")
        assert "b" not in given or np.array_equal(given == "b", is_b)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("use", [use for use in USES if use != "leave one out"])
def test_routing_off_states_the_fix(table, use):
    with pytest.raises(ValueError, match="enable_metadata_routing=True"):
        USES[use](*table)


@pytest.mark.usefixtures("routing")
def test_multi_metric_dictionaries(table):
    X, y, groups = table
    scoring = {
        "plain": "accuracy",
        "worst": environment_scorer("roc_auc"),
        "far": extrapolation_scorer(),
        "eirs": invariance_scorer(),
        "transfer": transfer_scorer(X, X[:, 0] > 0, X, X[:, 0] > 0),
    }
    results = cross_validate(
        small(),
        X,
        y,
        params={"groups": groups},
        scoring=scoring,
        cv=OPTIONS["cv"],
        return_estimator=True,
        return_indices=True,
        error_score="raise",
    )
    model, rows = results["estimator"][0], results["indices"]["test"][0]
    for name in ("worst", "far", "eirs", "transfer"):
        assert results[f"test_{name}"][0] == scoring[name](
            model, X[rows], y[rows], groups=groups[rows]
        )


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("penalty", [None, *PENALTIES])
def test_every_search_space_is_valid(table, penalty):
    split = [(np.arange(200), np.arange(200, 300))]
    search = RandomizedSearchCV(
        small(penalty, max_epochs=2),
        search_space(penalty),
        n_iter=3,
        scoring=environment_scorer(),
        cv=split,
        error_score="raise",
        random_state=0,
    )
    assert np.isfinite(search_scores(search)(*table)).all()
