"""Model files that run no code."""

import io
import json
import pkgutil
import re
import subprocess
import sys
from datetime import date
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skinv
from skinv._saving import TRUSTED_ELSEWHERE
from skinv.datasets import make_spurious_classification
from skinv.ensemble import AnchorBoostingClassifier, _ForestClassifier
from skinv.shortcuts import ShortcutBalancedClassifier, ShortcutEraser
from tests.helpers import messy_table
from tests.saved.write import estimators, later_models

SAVED = Path(__file__).parent / "saved" / "skops-1"


def reopened(model, folder):
    skinv.save_model(model, folder / "model.skops")
    return skinv.load_model(folder / "model.skops")


def test_every_trusted_type_is_where_files_name_it():
    for name in TRUSTED_ELSEWHERE:
        found = pkgutil.resolve_name(name)
        assert f"{found.__module__}.{found.__name__}" == name


@pytest.mark.slow
def test_tables_and_their_adapted_and_simplified_models(tmp_path):
    X, y, site = messy_table(150)
    amounts = np.exp(2 * np.random.default_rng(0).normal(size=150) + y)
    dates = np.datetime64("2020-01-01") + pd.factorize(site)[0]
    classes = skinv.AutoClassifier(random_state=0).fit(
        X, y, X.assign(s=site, t=1)[["s", "t"]]
    )
    values = skinv.AutoRegressor(random_state=0).fit(X, amounts, dates)
    short = skinv.simplify(skinv.AutoClassifier(effort="quick"), X, y, site)
    for model, given in [
        (classes, {"groups": (site[0], 1)}),
        (values, {"groups": dates}),
        (skinv.adapt(classes, X, y), {}),
        (skinv.adapt(values, X, amounts), {}),
        (short, {}),
    ]:
        again = reopened(model, tmp_path)
        for method in {"predict", "predict_proba", "predict_interval"} & {*dir(model)}:
            assert_array_equal(
                *(getattr(m, method)(X, **given) for m in (again, model))
            )
    assert again.comparison_.equals(short.comparison_)


@pytest.mark.slow
def test_times_counts_and_networks(tmp_path):
    cases = [(saved["model"], saved["X"], {}) for _, saved in list(estimators())[:2]]
    for model, X, given, *_ in cases + later_models()[0]:
        assert_array_equal(
            reopened(model, tmp_path).predict(X, **given), model.predict(X, **given)
        )


def test_a_foreign_type_is_neither_saved_nor_opened(tmp_path):
    model, path = make_pipeline(FunctionTransformer(messy_table)), tmp_path / "m.skops"
    with pytest.raises(ValueError, match=r"messy_table.*joblib instead"):
        skinv.save_model(model, path)
    assert not path.exists()
    skops.io.dump(model, path)
    with pytest.raises(ValueError, match=r"not opened.*messy_table"):
        skinv.load_model(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match="cut short"):
        skinv.load_model(path)


@pytest.mark.parametrize(
    "name", ["classes", "values", "times", "adapted", "short", "network"]
)
@pytest.mark.parametrize("naming", ["skops-1", "skops-2"])
def test_a_saved_file_opens(name, naming):
    """The first files name each class by its module, the second by its stable name."""
    folder = SAVED.with_name(naming)
    rows = pd.read_csv(folder / "rows.csv")
    model = skinv.load_model(folder / f"{name}.skops")
    assert_allclose(model.predict(rows[["a", "b", "c"]]), rows[name], 1e-5)


def three_classes():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=300), np.arange(300) % 4]
    y = (X[:, 0] > 0) + 1 * (X[:, 1] == 2)
    X[::7, 0] = np.nan
    return X, y


def boosted(**params):
    model = AnchorBoostingClassifier(1, n_estimators=3, lightgbm_params=params)
    return model.fit(*three_classes())


def rewritten(path, change):
    """Pass each member of the archive through a function of its name and its bytes."""
    with ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, change(name, content))


@pytest.mark.filterwarnings("ignore:categorical_feature keyword")
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"linear_tree": True},
        {"categorical_feature": [1], "min_data_per_group": 5},
        {"min_gain_to_split": 1e9},
        {"min_gain_to_split": 1e9, "linear_tree": True},
    ],
)
def test_boosted_trees_of_every_kind_come_back_the_same(params, tmp_path):
    X, _ = three_classes()
    model = boosted(**params)
    again = reopened(reopened(model, tmp_path), tmp_path)
    assert_array_equal(again.predict_proba(X), model.predict_proba(X))
    assert_array_equal(
        again.booster_.feature_importance("gain"),
        model.booster_.feature_importance("gain"),
    )


@pytest.mark.filterwarnings("ignore:categorical_feature keyword")
@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("num_leaves", "900"),
        ("num_leaves", "0"),
        ("split_feature", "2"),
        ("split_feature", "-1"),
        ("left_child", "0"),
        ("left_child", "99"),
        ("right_child", "-99"),
        ("leaf_value", ""),
        ("threshold", "x"),
        ("decision_type", "99"),
        ("num_cat", "99"),
        ("cat_boundaries", "7"),
        ("cat_threshold", ""),
        ("is_linear", "1"),
        ("feature_infos", "[1"),
    ],
)
def test_damaged_boosted_trees_are_refused(field, value, tmp_path):
    path = tmp_path / "model.skops"
    skinv.save_model(boosted(categorical_feature=[1], min_data_per_group=5), path)
    first_value = rf"(?<=\\n{field}=)[^ \\]+".encode()
    rewritten(path, lambda _, text: re.sub(first_value, value.encode(), text, count=1))
    with pytest.raises(ValueError, match="boosted trees are damaged"):
        skinv.load_model(path)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("children_", np.zeros_like),  # a walk through these would never end
        ("children_", lambda array: array + 10**6),
        ("children_", lambda array: array.astype(float)),
        ("features_", lambda array: np.where(array < 0, array, 8)),
        ("roots_", lambda array: -array - 1),
        ("values_", lambda array: array[:-1]),
    ],
)
def test_damaged_extra_trees_are_refused(name, damage, tmp_path):
    X, y = three_classes()
    model = _ForestClassifier(n_estimators=3, after_linear=True, random_state=0)
    model.fit(np.nan_to_num(X), y)
    assert_array_equal(reopened(model, tmp_path).values_, model.values_)
    path = tmp_path / "model.skops"
    with ZipFile(path) as archive:
        state = json.loads(archive.read("schema.json"))["content"]["content"]
    damaged = io.BytesIO()
    np.save(damaged, damage(getattr(model, name)))
    changed = {state[name]["file"]: damaged.getvalue()}
    rewritten(path, changed.get)
    with pytest.raises(ValueError, match="extra trees are damaged"):
        skinv.load_model(path)


def test_a_flipped_byte_gives_a_clear_error_or_the_same_model(tmp_path):
    X, _ = three_classes()
    model = boosted()
    path = tmp_path / "model.skops"
    skinv.save_model(model, path)
    whole = path.read_bytes()
    errors = []
    for place in range(0, len(whole), len(whole) // 60):
        damaged = bytearray(whole)
        damaged[place] ^= 0xFF
        path.write_bytes(damaged)
        try:
            again = skinv.load_model(path)
        except ValueError as error:
            errors.append(str(error))
        else:
            assert_array_equal(again.predict_proba(X), model.predict_proba(X))
    assert len(errors) > 30
    assert all("damaged" in error for error in errors)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="counts the threads in /proc")
def test_loading_starts_no_thread_and_imports_no_torch(monkeypatch, tmp_path):
    path = tmp_path / "model.skops"
    skinv.save_model(boosted(), path)
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    script = f"""
import os, sys
import lightgbm, skinv._auto, skinv._saving
skinv._saving._skops()  # some libraries start threads as they are imported
before = len(os.listdir("/proc/self/task"))
skinv.load_model({str(path)!r})
skinv.load_model({str(SAVED / "adapted.skops")!r})
assert len(os.listdir("/proc/self/task")) == before
assert "torch" not in sys.modules
import sklearn.externals.array_api_compat.dask
"""
    subprocess.run([sys.executable, "-c", script], check=True)


DAYS = pd.date_range("2024-01-01", periods=3, freq="31D")


@pytest.mark.parametrize(
    "names",
    [
        pd.Series([date(2024, month, 1) for month in (1, 2, 3)]),
        pd.Series(DAYS),
        pd.Series(DAYS.tz_localize("Europe/Paris")),
        pd.Series(DAYS.to_period("M")),
        pd.Series(pd.interval_range(0, 3)),
        pd.DataFrame({"day": DAYS.as_unit("ns"), "is_rural": [True, False, True]}),
    ],
)
def test_environments_of_any_type_are_known_again(names, tmp_path):
    site = np.arange(120) % 3
    X = np.random.default_rng(0).normal(size=(120, 2))
    groups = names.iloc[site]
    model = skinv.AutoClassifier(
        candidates={"linear": LogisticRegression()}, cv=3, random_state=0
    ).fit(X, X[:, 0] + site > 1, groups)
    again = reopened(model, tmp_path)
    assert list(again.environments_) == list(model.environments_)
    known = model.predict_proba(X, groups=groups)
    assert not np.allclose(known, model.predict_proba(X))
    assert_array_equal(again.predict_proba(X, groups=groups), known)


def test_splitters_imputers_and_keys_that_are_no_text(tmp_path):
    X, y = three_classes()
    weights = {False: 1, True: 5}
    model = make_pipeline(SimpleImputer(), LogisticRegression(class_weight=weights))
    again = reopened(model.fit(X, y > 0), tmp_path)
    assert again[-1].class_weight == weights
    assert_array_equal(again.predict_proba(X), model.predict_proba(X))
    for splitter in [
        model_selection.GroupShuffleSplit(random_state=0),
        model_selection.LeavePGroupsOut(2),
        model_selection.RepeatedStratifiedKFold(random_state=0),
        model_selection.StratifiedGroupKFold(),
        model_selection.TimeSeriesSplit(3),
    ]:
        again = reopened(skinv.AutoClassifier(cv=splitter), tmp_path)
        assert repr(again.cv) == repr(splitter)


@pytest.mark.filterwarnings("ignore::skinv.exceptions.ShortcutWarning")
def test_the_eraser_and_the_balanced_classifier(tmp_path):
    X, y, site = make_spurious_classification(1500, random_state=0)
    eraser = ShortcutEraser(random_state=0).fit(X, y, site)
    assert not np.allclose(eraser.transform(X), X)
    again = reopened(eraser, tmp_path)
    assert_array_equal(again.transform(X), eraser.transform(X))
    assert eraser.shortcuts_.tables["ends"]
    assert not again.shortcuts_.tables["ends"]
    assert again.shortcuts_.findings[0].split()[0] in again.shortcuts_._repr_html_()
    model = ShortcutBalancedClassifier(LogisticRegression(), random_state=0)
    model.fit(X, y, site)
    for each in (model, skinv.adapt(model, X[:300]), skinv.adapt(model, X, y)):
        again = reopened(each, tmp_path)
        assert_array_equal(again.predict_proba(X), each.predict_proba(X))


def test_a_function_that_has_no_name_is_refused(tmp_path):
    with pytest.raises(ValueError, match="joblib instead"):
        skinv.save_model(FunctionTransformer(lambda X: X), tmp_path / "model.skops")
