"""One finding on confounding, in every report."""

import html
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression

from skinv import AutoRegressor, find_shortcuts, validate
from skinv._inputs import Inputs
from skinv.datasets import make_spurious_classification
from skinv.ensemble import _HazardModel, _LinearRate
from skinv.inspection import describe_shift, environment_report
from skinv.shift._confounding import find_confounding
from tests.confounded import confounded
from tests.helpers import text_of


def measure(X, y, site, task="auto", **options):
    labels = Inputs(y, y, site, **options).read("a test", task, several_outputs=True)
    return find_confounding(X, labels, np.random.RandomState(0))


def finding_of(report):
    (text,) = [text for text in report.findings if text.startswith("Confounding")]
    return text


@pytest.mark.slow
def test_every_report_names_it_and_the_remedy_in_the_same_words():
    X, y, site = confounded(300)
    shift = describe_shift(X, y, site)
    assert shift.has_confounding is True
    text = finding_of(shift)
    assert "the classes go with the environment, and the features reveal" in text
    assert 'label_shift="adjust"' in text
    assert "ShortcutBalancedClassifier" in text

    shortcuts = find_shortcuts(X, y, site)
    assert shortcuts.has_confounding
    assert not shortcuts.found
    assert shortcuts.findings[0] == text
    assert "No shortcut was found" not in text_of(shortcuts)

    validation = validate(LogisticRegression(), X, y, site)
    assert validation.to_frame("findings").loc["confounding", "finding"] == text
    assert validation.shift.has_confounding
    assert validation.shortcuts.has_confounding
    page = html.unescape(validation._repr_html_())
    assert page.count(text) == 1
    assert "No shortcut was found" not in page

    report = environment_report(LogisticRegression().fit(X, y), X, y, site)
    assert finding_of(report).endswith(text[-150:])
    assert report.diagnosis != "invariant representation"


def test_a_model_that_has_the_remedy_is_not_told_to_use_it():
    X, y, site = confounded(300)
    model = LogisticRegression().fit(X, y)
    model.label_shift = "adjust"
    assert "label_shift" not in finding_of(environment_report(model, X, y, site))


@pytest.mark.parametrize(
    "design",
    [
        {"mark": 0, "signal": 4},
        {"share": 0.5},
        {"share": 0.42},  # significant in so many rows, but small
        {"mark": 0.4},
    ],
    ids=str,
)
def test_it_takes_both_parts_and_some_size(design):
    X, y, site = confounded(3000, **design)
    shortcuts = find_shortcuts(X, y, site)
    assert shortcuts.has_confounding is False
    assert shortcuts.findings[0].startswith("No shortcut was found")


def test_the_size_is_what_a_model_gets_from_the_site_alone():
    X, y, site = confounded(3000, share=0.15, mark=0)
    rng = np.random.default_rng(1)
    scanner = site ^ (rng.random(3000) < 0.1)
    gini = scanner[y == 1].mean() - scanner[y == 0].mean()
    assert measure(np.c_[X, scanner], y, site).size == pytest.approx(gini, abs=0.05)


def test_a_rare_class_counts():
    X, _, site = confounded(3000)
    y = np.random.default_rng(1).random(3000) < np.where(site, 0.05, 0.002)
    assert measure(X, y, site).size > 0.4


def test_what_counts_is_whether_the_unusual_site_can_be_recognised():
    rng = np.random.default_rng(0)
    site = rng.integers(8, size=3000)
    y = rng.random(3000) < np.where(site == 0, 0.8, 0.05)
    assert measure(rng.normal(6 * (site == 0))[:, None], y, site).leakage > 0.8
    assert measure(rng.normal(6 * (site == 1))[:, None], y, site) is None


@pytest.mark.slow
def test_small_samples_raise_no_alarm():
    for seed in range(20):
        assert measure(*confounded(40, share=0.5, seed=seed)) is None
        assert measure(*confounded(200, mark=0, seed=seed)) is None


def test_many_rows_of_few_subjects_raise_no_alarm():
    X, y, site = confounded(12, share=0.3)
    who = np.repeat(np.arange(12), 50)
    assert measure(X[who], y[who], site[who])
    assert measure(X[who], y[who], site[who], subjects=who) is None


def test_where_each_site_has_one_class_no_remedy_is_promised():
    X, y, site = confounded(300, share=0)
    text = finding_of(find_shortcuts(X, y, site))
    assert "no way of training can mend this" in text
    assert "label_shift" not in text
    assert measure(X[:, 2:], y, site) is None


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ("regression", "the same level"),
        ("counts", "Poisson regression"),
        ("survival", "Cox model"),
    ],
)
def test_each_kind_of_target_gets_its_own_remedy(task, words):
    X, _, site = confounded(300)
    rng = np.random.default_rng(1)
    rate = np.exp(2 * site)
    y = {
        "regression": rng.normal(2 * site),
        "counts": rng.poisson(rate),
        "survival": pd.DataFrame({"time": rng.exponential(1 / rate), "event": 1}),
    }[task]
    text = finding_of(describe_shift(X, y, site, task=task))
    assert words in text
    assert "Classifier" not in text
    assert measure(X[:, 2:], y, site, task=task) is None


@pytest.mark.slow
def test_validate_names_it_for_times_and_counts():
    rng = np.random.default_rng(0)
    site = np.arange(900) % 4
    X = rng.normal(np.c_[6 * site, 0 * site])
    rate = np.exp(site - 1.5)
    times = pd.DataFrame({"time": rng.exponential(1 / rate), "event": 1})
    for model, y in [
        (_HazardModel(_LinearRate()), times),
        (
            AutoRegressor(loss="poisson", effort="quick", known_sites=False),
            rng.poisson(rate),
        ),
    ]:
        assert "confounding" in validate(model, X, y, site).to_frame("findings").index


def test_a_report_from_before_does_not_deny_it():
    for report in describe_shift(*confounded(90)), find_shortcuts(*confounded(90)):
        state = report.__getstate__()
        (version,) = state.keys() - vars(report).keys()
        del state["has_confounding"]
        if state.pop("_facts_by_topic", None):
            state["_facts"] = report.findings
        old = object.__new__(type(report))
        old.__setstate__(state | {version: 4})
        assert vars(old)["has_confounding"] is None


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_class_shares_alone_do_not_fault_a_model(seed):
    X, y, site = confounded(2400, share=0.2, signal=1.5, seed=seed)
    X = X[:, :1]
    report = environment_report(LogisticRegression().fit(X, y), X, y, site)
    assert report.diagnosis == "invariant representation"
    assert report.tables["invariance"][1]["compared"].endswith("at equal shares")


@pytest.mark.slow
def test_a_shortcut_is_still_faulted_beside_label_shift():
    X, y, site = make_spurious_classification(2400, random_state=0)
    is_kept = (site != 0) | (y == 1) | (np.arange(len(y)) % 3 == 0)
    X, y, site = (values[is_kept] for values in (X, y, site))
    report = environment_report(LogisticRegression().fit(X, y), X, y, site)
    assert "Label shift" in text_of(report)
    assert report.diagnosis == "neither"


def test_a_shifted_cause_does_not_fault_the_true_model():
    rng = np.random.default_rng(0)
    site = np.arange(2400) % 2
    X = rng.normal(site - 0.5)[:, None]
    y = rng.random(2400) < expit(2 * X[:, 0])
    report = environment_report(LogisticRegression().fit(X, y), X, y, site)
    assert "Label shift" in text_of(report)
    assert report.diagnosis == "invariant representation"


@pytest.mark.parametrize(("slope", "diagnosis"), [(1, "invariant"), (-0.5, "neither")])
def test_a_level_alone_does_not_fault_a_regressor(slope, diagnosis):
    rng = np.random.default_rng(0)
    site = np.arange(900) % 2
    X = rng.normal(size=(900, 1))
    y = rng.normal(np.where(site, slope, 1) * X[:, 0] + 2 * site)
    report = environment_report(LinearRegression().fit(X, y), X, y, site)
    assert report.diagnosis.startswith(diagnosis)


def test_a_site_without_a_class_leaves_nothing_to_compare():
    X, y, site = confounded(600, share=0.5)
    y[site == 0] = 0
    X = X[:, 2:]
    report = environment_report(LogisticRegression().fit(X, y), X, y, site)
    assert report.diagnosis == "undetermined"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["abide", "pacs", "tablets"])
def test_real_site_effects_are_named_only_where_the_classes_go_with_them(name):
    path = Path(os.environ.get("SKINV_DATA", ""), "sites", f"{name}.npz")
    if not path.exists():
        pytest.skip("needs the real site effects: point SKINV_DATA at them")
    data = np.load(path)
    X, y, site = data["X"], data["y"], data["groups"]
    rows = data["confounded"][0]
    assert describe_shift(X[rows], y[rows], site[rows]).has_confounding
    assert not describe_shift(X, y, site).has_confounding
