"""Model files that run no code."""

import pkgutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skinv
from skinv._saving import TRUSTED
from tests.helpers import messy_table
from tests.saved.write import estimators, later_models

SAVED = Path(__file__).parent / "saved" / "skops-1"


def reopened(model, folder):
    skinv.save_model(model, folder / "model.skops")
    return skinv.load_model(folder / "model.skops")


def test_every_trusted_type_is_where_files_name_it():
    for name in TRUSTED:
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
def test_the_first_format_opens(name):
    rows = pd.read_csv(SAVED / "rows.csv")
    X = rows[["a", "b", "c"]]
    assert_allclose(
        skinv.load_model(SAVED / f"{name}.skops").predict(X), rows[name], 1e-5
    )
