"""`predict`, `check` and `adapt` see one model, however it is wrapped or stored."""

import json
import re
import warnings
from functools import cache
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_poisson_deviance, root_mean_squared_error
from sklearn.pipeline import Pipeline, make_pipeline

from skinv import (
    AutoClassifier,
    AutoRegressor,
    AutoSurvival,
    adapt,
    freeze,
    load_model,
    predict_frame,
    save_model,
    validate,
)
from skinv._auto._serving import Batch
from skinv._cli import main
from skinv.exceptions import EnvironmentWarning
from tests.outcomes.helpers import follow_up

LEVELS = {"north": 1.0, "south": -1.0, "east": 0.5, "west": -0.5, "new": 0.0}
KINDS = [
    "values",
    "two classes",
    pytest.param("three classes", marks=pytest.mark.slow),
    pytest.param("counts", marks=pytest.mark.slow),
    pytest.param("causes", marks=pytest.mark.slow),
]


def draw(kind, sites, seed=1, moved=0.0):
    """Return X, y and any exposure. Each site has its level, which may have `moved`."""
    rng = np.random.default_rng(seed)
    n = len(sites)
    X = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    level = pd.Series(sites).map(LEVELS).to_numpy() + moved
    raw = X["a"].to_numpy() + level
    if kind == "values":
        return X, raw + 2 * level + rng.normal(size=n), {}
    if kind == "two classes":
        return X, 1 * (raw - 2 > rng.logistic(size=n)), {}
    if kind == "three classes":
        return X, np.digitize(raw + rng.logistic(size=n), [0, 2]), {}
    if kind == "counts":
        years = rng.uniform(1, 4, n)
        return X, rng.poisson(years * np.exp(raw / 2)), {"exposure": years}
    # Nobody is censored before the time 2, so the Brier score at 1 needs no weights.
    times = [np.full(n, 2), rng.exponential(3 / np.exp(raw)), rng.exponential(2, n)]
    return X, pd.DataFrame({"time": np.min(times, 0), "event": np.argmin(times, 0)}), {}


def unfitted(kind):
    if kind == "values":
        return AutoRegressor(candidates={"ridge": Ridge()}, random_state=0)
    if kind == "counts":
        return AutoRegressor(loss="poisson", effort="quick", random_state=0)
    if kind == "causes":
        return AutoSurvival(horizon=1, effort="quick", random_state=0)
    return AutoClassifier(candidates={"linear": LogisticRegression()}, random_state=0)


@cache
def fitted(kind):
    sites = np.tile([*LEVELS][:4], 500)
    X, y, given = draw(kind, sites, seed=0)
    return unfitted(kind).fit(X, y, sites, **given)


@pytest.fixture
def without_gain(monkeypatch):
    """Skip the estimate of what adapting would gain. It is slow and decides nothing."""
    monkeypatch.setattr("skinv._auto._check._LabelledRows.describe_gain", lambda *_: "")


def served(kind, model, X, site, given):
    """Ask the public methods, through any pipeline."""
    if kind == "causes":
        model = model[-1] if isinstance(model, Pipeline) else model
        return np.hstack([model.predict_risk(X, 1, c, groups=site) for c in (1, 2)])
    with sklearn.config_context(enable_metadata_routing=True):
        predict = getattr(model, "predict_proba", model.predict)
        return predict(X, groups=site, **given)


def losses(kind, y, predicted):
    if kind == "values":
        return {"RMSE": root_mean_squared_error(y, predicted)}
    if kind == "counts":
        return {"deviance": mean_poisson_deviance(y, predicted)}
    if kind != "causes":
        return {"log loss": log_loss(y, predicted)}
    return {
        f"Brier score of cause {cause}": np.mean(
            (((y["event"] == cause) & (y["time"] <= 1)) - predicted[:, cause - 1]) ** 2
        )
        for cause in (1, 2)
    }


@pytest.mark.slow
@pytest.mark.parametrize("site", ["north", "new"])
@pytest.mark.parametrize("kind", KINDS)
def test_check_scores_exactly_what_predict_serves(kind, site, tmp_path):
    bare = fitted(kind)
    few, labels, theirs = draw(kind, [site] * 30, seed=2, moved=-1)
    X, y, given = draw(kind, [site] * 60, moved=-1)
    models = [bare]
    for original in (bare, make_pipeline(bare)):
        unchanged = adapt(original, few[:5], None, site)
        assert_allclose(
            served(kind, unchanged, X, site, given), served(kind, bare, X, site, given)
        )
        models.append(adapt(original, few, labels, site, **theirs))
    assert_allclose(*(served(kind, each, X, site, given) for each in models[1:]))
    for original in (models[0], models[-1]):
        save_model(original, tmp_path / "model.skops")
        models.append(load_model(tmp_path / "model.skops"))
        assert models[-1].model_id_ == original.model_id_
    assert models[0].model_id_ != models[1].model_id_

    for model in models:
        predicted = served(kind, model, X, site, given)
        scores = model.check(X, y, site, **given).to_frame("scores")["value"]
        for metric, value in losses(kind, y, predicted).items():
            assert scores[metric] == pytest.approx(value, rel=1e-6)
        assert_allclose(served(kind, make_pipeline(model), X, site, given), predicted)
        frame = predict_frame(make_pipeline(model), X, site, **given)
        columns = frame.filter(regex="^(probability|risk)_")
        assert_allclose(columns if columns.size else frame["prediction"], predicted)


@pytest.mark.slow
@pytest.mark.usefixtures("without_gain")
def test_a_known_site_whose_level_has_moved_fails_and_can_be_adapted():
    model = fitted("values")
    X, y, _ = draw("values", ["north"] * 300, moved=-1)
    assert model.check(X, y).ok  # as a new site, it would be an ordinary one
    report = model.check(X, y, "north")
    assert report.verdict == "failed"
    assert report.tables["levels"][0]["verdict"] == "too low"
    assert model.check(X, y + 3, "north").ok

    local = adapt(model, X[:20], y[:20], "north")
    assert root_mean_squared_error(y, local.predict(X)) < 1.2
    low, high = local.predict_interval(X).T
    assert 0.85 < np.mean((low < y) & (y < high)) < 0.97
    assert local.check(X, y).ok
    assert adapt(local, X, y).adapted_to_ == ["north"]
    assert_allclose(
        adapt(model, X[:5], None, "north").predict_interval(X),
        model.predict_interval(X, groups="north"),
    )


@pytest.mark.pandas3
def test_a_model_of_an_earlier_release_adapts_and_checks_at_a_known_site():
    models, _ = joblib.load(Path(__file__).parents[1] / "saved/format-4/later.joblib")
    X, y, _, _ = follow_up(150, 3)
    timed = models[0][0]
    assert_allclose(adapt(timed, X, None, 1).predict(X), timed.predict(X, 1))
    scores = timed.check(X, y, 1).to_frame("scores")
    assert scores.loc["AUC of cause 1", "verdict"]
    assert not scores.loc["AUC of cause 2", "verdict"]  # it kept no forecast of that


@pytest.mark.slow
def test_an_adapted_model_tells_of_rows_from_elsewhere():
    X, y, _ = draw("values", ["north"] * 40)
    local = adapt(fitted("values"), X, y, ["north"] * 40)
    with warnings.catch_warnings(action="error"):
        own = local.predict(X, " North")
    with pytest.warns(EnvironmentWarning, match="to 'north', but got rows from 'east'"):
        assert_allclose(local.predict(X, "east"), own)
    assert local.check(X, groups="east").verdict == "failed"
    with pytest.warns(EnvironmentWarning, match="'north', which its original knows"):
        adapt(fitted("values"), X, y).predict(X, "north")
    with warnings.catch_warnings(action="error"):
        adapt(Ridge().fit(X, y), X, y, 2023).predict(X, 2024)


@pytest.mark.slow
def test_rows_of_several_known_sites_each_keep_their_own_level():
    sites = ["north", "south"] * 100
    X, y, _ = draw("values", sites)
    local = adapt(fitted("values"), X, y + 2, sites)
    assert root_mean_squared_error(y + 2, local.predict(X, sites)) < 1.1
    with pytest.warns(EnvironmentWarning, match="name none.* Pass groups"):
        local.predict(X)


@pytest.mark.usefixtures("without_gain")
def test_fewer_events_fail_though_they_lower_the_loss():
    model = fitted("two classes")
    X, y, _ = draw("two classes", ["north"] * 400)
    fewer = y * (np.arange(400) % 3 == 0)
    assert model.check(X, y, "north").ok
    report = model.check(X, fewer, "north")
    assert report.verdict == "failed"
    row = report.to_frame("levels").loc["class 1"]
    assert (row["observed"], row["verdict"]) == (fewer.sum(), "too low")
    assert row["expected"] == pytest.approx(model.predict_proba(X, "north")[:, 1].sum())


@pytest.mark.slow
@pytest.mark.usefixtures("without_gain")
def test_a_level_that_is_off_names_its_cause_and_its_cure():
    model = fitted("two classes")
    X, y, _ = draw("two classes", ["new"] * 600, moved=2)
    local = adapt(model, X[:300], y[:300], "new")
    X, y = X[300:], y[300:]
    for report, cause in [
        (model.check(X, y, "new"), "as from a new environment, whose own level"),
        (model.check(X, y, "south"), "that the model learnt for this environment"),
        (local.check(X, 0 * y), "that the model was adapted to"),
    ]:
        (advice,) = (text for text in report.findings if "run adapt on" in text)
        assert cause in advice
    report = local.check(X, y)
    assert report.ok
    assert "run adapt on" not in " ".join(report.findings)


@pytest.mark.usefixtures("without_gain")
def test_the_page_withholds_a_small_total():
    X, _, _ = draw("two classes", ["north"] * 400)
    report = fitted("two classes").check(X, 1 * (np.arange(400) < 3), "north")
    assert report.to_frame("levels")["observed"].tolist() == [397, 3]
    assert "The observed total for class 1 is too low." in report.findings
    assert "397" not in repr(report).partition("Levels")[2]
    assert "are withheld" in report._repr_html_()


@pytest.mark.usefixtures("without_gain")
def test_the_page_has_only_the_sections_that_found_something():
    X, y, _ = draw("values", ["north"] * 30)
    assert "<h2>" not in fitted("values").check(X)._repr_html_()
    X.loc[1, "b"] = 100
    report = fitted("values").check(X, y + 9, pd.Series(["north"] * 30, name="ward"))
    page = report._repr_html_()
    assert re.findall("<h2>(.*)</h2>", page) == ["Scores", "Levels", "Unusual rows"]
    assert "learnt for this ward" in page
    rows = report.tables["scores"] + report.tables["levels"]
    assert {type(report.verdict), *(type(row["verdict"]) for row in rows)} == {str}


def test_labels_that_cannot_be_judged_are_not_checked():
    X, y, _ = draw("values", ["new"] * 30)
    report = fitted("values").check(X[:5], y[:5])
    assert (report.verdict, report.ok) == ("not checked", False)
    assert "not checked" in report.findings[0]
    assert fitted("values").check(X[:5], y[:5] + 100).verdict == "failed"
    assert fitted("values").check(X, y * np.nan).verdict == "passed"


@pytest.mark.slow
def test_a_few_counts_that_are_far_too_high_fail():
    X, y, given = draw("counts", ["new"] * 16)
    assert fitted("counts").check(X, 5 * y, **given).verdict == "failed"
    assert fitted("counts").check(X, y, **given).verdict == "not checked"


@pytest.mark.slow
def test_the_spread_between_sites_does_not_excuse_halved_counts():
    rng = np.random.default_rng(0)
    sites = np.arange(600) % 6
    X = rng.normal(size=(604, 2))
    y = rng.poisson(20 * np.exp(np.linspace(-1.2, 1.2, 6))[sites])
    model = AutoRegressor(loss="poisson", effort="quick", random_state=0)
    expected = model.fit(X[:600], y, sites).predict(X[600:])
    assert model.check(X[600:], expected.round()).verdict == "not checked"
    assert model.check(X[600:], (expected / 2).round()).verdict == "failed"


@pytest.mark.slow
def test_every_cause_is_judged_as_far_as_follow_up_goes():
    model = fitted("causes")
    X, y, _ = draw("causes", ["north"] * 600)
    assert model.check(X, y, "north").ok
    lost = y.assign(event=y["event"].mask((y["event"] == 2) & (y.index % 3 > 0), 0))
    levels = model.check(X, lost, "north").to_frame("levels")
    assert levels["verdict"].tolist() == ["within", "too low"]

    def until(y, end):
        return y.assign(
            time=y["time"].clip(0, end), event=y["event"] * (y["time"] < end)
        )

    faster = y.assign(time=y["time"] / 4)
    assert model.check(X, until(y, 0.3), "north").verdict == "passed"
    assert model.check(X, until(faster, 0.3), "north").verdict == "failed"
    assert model.check(X, until(y, 0.003), "north").verdict == "not checked"


def test_one_call_takes_records_and_reads_them_once(monkeypatch):
    model = fitted("values")
    X, y, _ = draw("values", ["north"] * 30)
    X.loc[1, "b"] = 100
    frame = predict_frame(model, X.set_axis(X.index + 7), "north", coverage=0.5)
    assert list(frame) == ["prediction", "low", "high", "unusual", "model_id"]
    assert frame["unusual"].loc[7:8].tolist() == ["", "b"]
    assert_allclose(
        frame[["low", "high"]], model.predict_interval(X, 0.5, groups="north")
    )
    records = X.to_dict("records")
    for given in (records, X.to_dict("list"), records[0]):
        found = predict_frame(model, given, "north", coverage=0.5)
        assert_frame_equal(found, frame.reset_index(drop=True)[: len(found)])
    with pytest.raises(ValueError, match="coverage must be a share"):
        predict_frame(model, X, coverage=90)

    local = adapt(model, X, y, "north")
    passes = []
    blend = Batch._blend
    monkeypatch.setattr(Batch, "_blend", lambda *a: passes.append(1) or blend(*a))
    predict_frame(model, X)
    predict_frame(local, X)
    assert len(passes) == 2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::skinv.exceptions.ColumnWarning")
def test_validate_tells_of_known_sites_and_sees_through_a_pipeline():
    sites = np.tile([*LEVELS][:4], 100)
    X, y, _ = draw("values", sites)
    bare, wrapped = (
        validate(model, X.assign(copy=y), y, sites)
        for model in (unfitted("values"), make_pipeline(unfitted("values")))
    )
    assert wrapped.findings == bare.findings
    assert wrapped.methods == bare.methods
    (told,) = (text for text in bare.findings if "from a known environment" in text)
    assert 0.9 < float(told.split("RMSE of ")[1].split()[0]) < 1.15
    frozen = validate(freeze(fitted("values")), X, y, sites)
    assert "from a known environment" not in " ".join(frozen.findings)


@pytest.mark.slow
def test_the_commands_see_one_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = fitted("values")
    save_model(make_pipeline(model), "m.skops")
    X, y, _ = draw("values", ["north"] * 100, moved=-1)
    table = X.assign(y=y, site="north")
    table.to_csv("north.csv", index=False)
    table.assign(y=y + 3)[:5].to_csv("few.csv", index=False)
    table.assign(site="south").to_csv("south.csv", index=False)

    def run(command, status=0):
        assert main([*command.split(), "--groups", "site", "--json"]) == status
        return json.loads(capsys.readouterr().out)

    told = run("predict m.skops north.csv --out out.csv --model-id")
    assert told["n_known"] == 100
    assert set(pd.read_csv("out.csv", dtype=str)["model_id"]) == {model.model_id_}
    error = root_mean_squared_error(y, pd.read_csv("out.csv")["prediction"])
    scores = run("check m.skops north.csv --target y", 3)["tables"]["scores"]
    assert scores[0]["value"] == pytest.approx(error)
    assert run("check m.skops few.csv --target y", 4)["verdict"] == "not checked"
    run("adapt m.skops north.csv --target y --out local.skops")
    assert run("check local.skops north.csv --target y")["ok"]
    notes = run("predict local.skops south.csv --out out.csv")["notes"]
    assert "adapted to 'north', but got rows from 'south'" in notes[0]
