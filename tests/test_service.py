"""A model in service: broken inputs, time, and the monthly check."""

import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, Ridge

from skinv import AutoClassifier, AutoRegressor, AutoSurvival, adapt, validate
from skinv._cli import main
from skinv._core._environment_names import are_times
from skinv._outcomes import Continuous, find_sentinels
from skinv.exceptions import ColumnWarning, EnvironmentWarning
from tests.outcomes.helpers import claims, follow_up


def plant(n=1800, seed=0):
    """The inlet drives the output, and the outlet tells much of the inlet."""
    rng = np.random.default_rng(seed)
    inlet, site = rng.normal(1000, 20, n), np.arange(n) % 6
    X = pd.DataFrame({"inlet": inlet, "outlet": inlet / 2 + rng.normal(0, 5, n)})
    X["load"], X["crew"] = rng.integers(20, 90, n), rng.integers(3, size=n)
    X["fuel"] = rng.choice(["gas", "oil"], n)
    return X, inlet - 900 + X["load"] / 10 + rng.normal(0, 3, n), site


@pytest.fixture(scope="module")
def model():
    return AutoRegressor(effort="quick", random_state=0).fit(*plant())


def coverage(ends, y):
    return np.mean((ends[:, 0] <= y) & (y <= ends[:, 1]))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::skinv.exceptions.ColumnWarning")
def test_a_dead_sensor_is_filled_in_and_widens_the_interval(model):
    X, y, site = plant(600, 1)
    dead, widths = X.assign(inlet=np.nan), []
    local = adapt(model, X[:200], y[:200])
    assert np.std(model.predict(dead) - y) < 11
    assert_allclose(model.predict(dead[5:9]), model.predict(dead)[5:9], 1e-6)
    for batch in (X, dead, X.map(lambda _: None)):
        for ends in (
            model.predict_interval(batch, groups=site),
            local.predict_interval(batch),
            model.predict_interval(batch),
        ):
            assert 0.85 < coverage(ends, y) < 0.96
        widths.append(np.diff(ends).mean())
    assert 2 * widths[0] < widths[1] < widths[2] / 1.5


def test_a_row_beyond_the_range_is_marked_and_its_interval_holds_the_line(model):
    X = plant(100, 1)[0]
    X.loc[7, ["inlet", "outlet", "load"]] = 1200, 600, 50
    assert model.predict(X)[7] < 200
    low, high = model.predict_interval(X)[7]
    assert low < 200
    assert high > 300
    assert model.check(X).tables["rows"] == [{"row": 7, "columns": "inlet, outlet"}]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"load": lambda X: 1000 * X["load"]}, "'load' lies far outside"),
        ({"load": lambda X: X["load"] / 1000}, "'load' lies far outside"),
        ({"crew": lambda X: X["crew"] + 1}, "'crew' lies far outside"),
        ({"fuel": "G"}, "'fuel' has values never seen"),
        ({"fuel": None}, "'fuel' is empty"),
        (
            {
                "a": lambda X: X["inlet"],
                "inlet": lambda X: X["outlet"],
                "outlet": lambda X: X["a"],
            },
            "'inlet' may be swapped with 'outlet'",
        ),
    ],
)
def test_a_broken_column_gets_one_warning(model, change, message):
    X = plant(20, 1)[0].assign(**change)
    with pytest.warns(ColumnWarning, match=message) as caught:
        model.predict_interval(X)
    assert len(caught) == 1
    assert not model.check(X).ok


def test_an_ordinary_site_passes_as_far_as_the_known_ones_differ():
    X, y, site = plant()
    X["load"] += 100 * site
    model = AutoRegressor(candidates={"ridge": Ridge()}).fit(
        X[site < 5], y[site < 5], site[site < 5]
    )
    with warnings.catch_warnings(action="error"):
        for size in (1, 20, 300):
            model.predict(X[site == 5][:size])
    assert not model.check(X[site == 5].assign(load=2000)).ok


@pytest.mark.slow
def test_labels_show_a_fall_and_what_adapting_gains(model):
    X, y, _ = plant(300, 1)
    fine, off = model.check(X, y.mask(y.index < 50)), model.check(X, y + 6)
    assert fine.ok
    assert "250 labelled rows the RMSE" in fine.findings[2]
    assert "little or nothing" in fine.findings[-1]
    assert not off.ok
    assert off.to_frame("scores")["verdict"].iloc[0] == "worse"
    assert 70 < int(off.findings[-1].split()[-1].strip("%.")) < 85
    later, truth, _ = plant(300, 2)
    assert adapt(model, X, y + 6).check(later, truth + 6).ok
    assert "need at least 20 labels" in model.check(X[:5], y[:5]).findings[-1]
    assert "RMSE" in off._repr_html_()


@pytest.mark.slow
def test_every_kind_of_target_can_be_checked():
    options = {"effort": "quick", "known_sites": False, "random_state": 0}
    X, y, site, _ = follow_up(1200)
    timed = AutoSurvival(horizon=1, **options).fit(X, y, site)
    assert timed.check(X[:400], y[:400]).ok
    assert not timed.check(-X[:400], y[:400]).ok
    X, y, site, years, _ = claims(1200)
    rates = AutoRegressor(loss="poisson", **options).fit(X, y, site, exposure=years)
    assert rates.check(X[:400], y[:400], exposure=years[:400]).ok
    assert not rates.check(X[:400], y[:400], exposure=3 * years[:400]).ok
    classes = AutoClassifier(**options).fit(
        X, labels := np.where(y > 4, "many", "few"), site
    )
    assert classes.check(X[:400], labels[:400]).ok
    assert not classes.check(-X[:400], labels[:400]).ok
    with pytest.raises(ValueError, match="Spell the labels"):
        classes.check(X, y)


@pytest.mark.slow
def test_periods_follow_a_drift_and_cover_the_next_one(model):
    X, y, _ = plant(1200, 1)
    month = np.arange(1200) // 100
    y = y + np.random.default_rng(0).normal(0, 3, 12).cumsum()[month]
    held, errors = [], []
    for now in range(3, 12):
        rows, past = (
            month == now,
            np.flatnonzero((month < now) & (np.arange(1200) % 100 < 12))[::-1],
        )
        pair = [
            adapt(model, X.iloc[past], y.iloc[past], periods=p)
            for p in (month[past], None)
        ]
        held.append(coverage(pair[0].predict_interval(X[rows]), y[rows]))
        errors.append(
            [np.mean((each.predict(X[rows]) - y[rows]) ** 2) for each in pair]
        )
    assert np.mean(held) > 0.85
    assert np.divide(*np.mean(errors, axis=0)) < 0.9


@pytest.mark.slow
def test_a_code_for_unknown_does_not_spoil_adapting(model):
    X, y, _ = plant(85, 1)
    y = y + 8 * (X["fuel"] == "oil")
    with pytest.warns(EnvironmentWarning, match="-9999 in 2 rows"):
        local = adapt(model, X, y.mask(y.index < 2, -9999))
    assert_allclose(local.predict(X), adapt(model, X, y.mask(y.index < 2)).predict(X))
    assert "correction" in local.adaptation_.steps


@pytest.mark.slow
@pytest.mark.parametrize("codes", [[-9999], [-9999, 9999]])
def test_fit_and_check_leave_out_the_same_codes(codes):
    X, y, site = plant(600)
    coded = y.copy()
    coded[:18] = np.resize(codes, 18)
    model = AutoRegressor(candidates={"ridge": Ridge()}, known_sites=False)
    without = model.fit(X[18:], y[18:], site[18:]).predict(X)
    with pytest.warns(ColumnWarning, match="9999 in 18 rows"):
        assert_allclose(model.fit(X, coded, site).predict(X), without)
    report = model.check(X, coded)
    assert report.ok
    assert "9999 in 18 rows" in report.findings[2]


def test_a_long_tail_and_a_rare_amount_are_no_codes():
    costs = np.random.default_rng(0).lognormal(0, 2, 600).clip(0, 60)
    for y in (costs, 500.0 * (costs > 20)):
        assert not find_sentinels(Continuous(), y).any()


@pytest.mark.slow
def test_times_in_another_unit_are_suspected():
    X, y, site, _ = follow_up(600, causes=1)
    model = AutoSurvival(effort="quick", known_sites=False, random_state=0)
    model.fit(X, y.assign(time=365 * y["time"]), site)
    with pytest.warns(EnvironmentWarning, match="times are in the same unit"):
        local = adapt(model, X, y)
    assert "same unit" in local.adaptation_.findings[1]


def test_few_events_allow_no_correction():
    X = np.random.default_rng(0).normal(size=(200, 3))
    local = adapt(LogisticRegression().fit(X, X[:, 0] > 1.5), X, X[:, 1] > 1.5)
    assert "20 labels outside the commonest class" in local.adaptation_.findings[-1]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([2011, 2012], True),
        (["2011-01", "2011-02"], True),
        (["2019Q4", "2020Q1"], True),
        (np.array(["2020-01-05", "2021-01-01"], "M8[D]"), True),
        ([1, 2, 3], False),
        ([2011, 3012], False),
        (["2011 north", "2011 south"], False),
    ],
)
def test_which_environments_are_times(names, expected):
    assert are_times(np.asarray(names)) == expected


@pytest.mark.slow
def test_years_are_never_predicted_from_their_future():
    X, y, site = plant(600)
    X, y = X[["inlet"]], y + 5 * site
    report = validate(Ridge(), X, y, 2010 + site)
    past = Ridge().fit(X[site < 3], y[site < 3])
    assert_allclose(report.predictions["Ridge"][site == 3], past.predict(X[site == 3]))
    assert "predicted from earlier ones alone" in " ".join(report.findings)
    assert len(validate(Ridge(), X, y, 2010 + site, cv=10).to_frame()) == 6


@pytest.mark.slow
def test_a_monthly_job(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, y, site = plant(600)
    table = X.assign(
        nox=y, year=2010 + site, day=pd.date_range("2020", periods=600).floor("30D")
    )
    table.to_csv("all.csv", index=False)
    table.assign(load=table["load"].mask(table.index > 0)).to_csv(
        "bad.csv", index=False
    )

    def run(command, status=0):
        assert main([*command.split(), "--json"]) == status
        return json.loads(capsys.readouterr().out)

    flags = "all.csv --target nox --groups year --drop day --effort quick"
    run(f"fit {flags} --out model.skops")
    assert (
        "recent level"
        in run("adapt model.skops all.csv --periods day --out local.skops")["steps"]
    )
    for name in ("model", "local"):
        assert run(f"check {name}.skops all.csv --out check.html")["ok"]
        assert (
            run(f"check {name}.skops bad.csv", 3)["tables"]["columns"][0]["column"]
            == "load"
        )
        assert (
            "'load' is empty"
            in run(f"predict {name}.skops bad.csv --out out.csv")["notes"][0]
        )
        assert pd.read_csv("out.csv")["unusual"].fillna("").tolist() == [
            "",
            *["load"] * 599,
        ]
    for order, n_scored in [("", 4), ("--order none", 6), ("--order time", 5)]:
        assert (
            len(run(f"validate {flags} {order}")["tables"]["environments"]) == n_scored
        )


@pytest.mark.parametrize(
    "names",
    [
        ["Nov 2024", "Dec 2024", "Jan 2025"],
        ["30/11/2024", "31/12/2024", "31/01/2025"],
        ["Q3 2024", "Q4 2024", "Q1 2025"],
        ["week 9", "week 10", "week 11"],
        ["week 52 2023", "week 1 2024", "week 2 2024"],
        ["11/2023", "12/2023", "01/2024"],
        pd.Categorical(["Nov", "Dec", "Jan"], ["Nov", "Dec", "Jan"], ordered=True),
    ],
)
def test_periods_are_taken_in_their_order_in_time(model, names):
    (X, y, _), place = plant(36, 1), np.arange(36) % 3
    periods = pd.Series(names)[place]
    found, meant = (adapt(model, X, y + 9 * place, periods=p) for p in (periods, place))
    assert_allclose(predicted := found.predict(X), meant.predict(X))
    told = (
        f"latest most, {names[-1]}. That moves the mean .* to {predicted.mean():.0f}."
    )
    assert re.search(told, " ".join(found.adaptation_.findings))


@pytest.mark.parametrize(
    "names",
    [
        ["Jan", "Feb"],
        ["01/02/2024", "02/01/2024"],
        ["Q4 23", "Q1 24"],
        ["12/23", "01/24"],
        ["week 52", "week 1"],
        ["Q4", "Q1"],
    ],
)
def test_periods_that_show_no_order_are_refused(model, names):
    with pytest.raises(ValueError, match=r"The periods .* Write them"):
        adapt(model, *plant(20)[:2], periods=names * 10)


def test_a_stuck_sensor_fails_the_check_but_one_month_does_not():
    X, y, site = plant(600)
    X = X.assign(month=np.arange(600) // 50)
    model = AutoRegressor(effort="quick", known_sites=False).fit(X, y, site)
    assert model.check(X[:50]).ok
    report = model.check(X[:50].assign(inlet=1001))
    assert not report.ok
    assert "The column 'inlet' is stuck at 1001." in report.findings
