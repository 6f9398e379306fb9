"""A model reads a table in one way, whichever side fitted it and whichever asks."""

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge

from skinv import AutoClassifier, AutoRegressor, adapt
from skinv.preprocessing import make_table_encoder
from skinv.shortcuts import ShortcutBalancedClassifier
from tests.commands.helpers import ROLES, clean_table, load, save

# A linear model uses every column, so any misread cell changes its predictions.
pytestmark = [
    pytest.mark.usefixtures("linear_only"),
    pytest.mark.filterwarnings("ignore::skinv.exceptions.ColumnWarning"),
]

FIT = "--target stay --groups site --effort quick"
COLUMNS = ["share", "dose", "cost", "seen", "ward", "smoker"]
MEANT = clean_table().assign(
    share=lambda rows: rows["age"] / 100,
    smoker=lambda rows: rows["age"] % 3 == 0,
    stay=lambda rows: (rows["stay"] + rows["age"] / 9 + rows["seen"].dt.month).round(2),
    seen=lambda rows: rows["seen"].mask(rows.index % 40 == 3),
)[[*COLUMNS, "site", "stay"]]

# None leaves a column in its own type.
FORMATS = st.fixed_dictionaries(
    {
        "marks": st.sampled_from([".,", ",.", " ,"]),
        "share": st.sampled_from(["{:.0%}", "{:.1%}", "{:.2f}", None]),
        "dose": st.sampled_from(["{:.2f}", "{:+.3f}", None]),
        "cost": st.sampled_from(["{:,.2f} €", "${:,.2f}", "{:.2f}", None]),
        "seen": st.sampled_from(["%d/%m/%y", "%d.%m.%Y", "%m/%d/%Y", "%d-%b-%y", None]),
        "gap": st.sampled_from(["-999", "n/a", "?", ""]),
        "no date": st.sampled_from(["0000-00-00", "NA", ""]),
        "truth": st.sampled_from([["FALSE", "TRUE"], [0, 1], [False, True]]),
    }
)


def written_in(formats):
    table = MEANT.copy()
    marks = str.maketrans(",.", formats["marks"])
    for name in ("share", "dose", "cost"):
        if formats[name]:
            texts = table[name].map(formats[name].format).str.translate(marks)
            table[name] = texts.where(table[name].notna(), formats["gap"])
    if formats["seen"]:
        texts = table["seen"].dt.strftime(formats["seen"])
        table["seen"] = texts.fillna(formats["no date"])
    return table.assign(smoker=np.take(formats["truth"], table["smoker"]))


def fit(table, **params):
    model = AutoRegressor(
        effort="quick", candidates={"linear": Ridge()}, random_state=0, **params
    )
    return model.fit(table.drop(columns=["site", "stay"]), table["stay"], table["site"])


@pytest.fixture(scope="module")
def expected():
    return fit(MEANT).predict(MEANT)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
@settings(
    max_examples=3,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(FORMATS, st.lists(st.integers(0, len(MEANT) - 1), min_size=1, max_size=3))
@pytest.mark.slow
def test_both_sides_predict_as_from_clean_cells(skinv, expected, suffix, formats, rows):
    table = written_in(formats)
    data = save(table, f"old.{suffix}")
    new = save(table.iloc[rows].drop(columns="site"), f"new.{suffix}")
    skinv(f"fit {data} {FIT} --missing -999 --out command.joblib")
    joblib.dump(fit(table, encoder=make_table_encoder(missing=[-999])), "python.joblib")
    for side in ("command", "python"):
        skinv(f"predict {side}.joblib {new} --out out.csv")
        assert_allclose(load("out.csv")["prediction"], expected[rows])
        model = joblib.load(f"{side}.joblib")
        assert_allclose(model.predict(table.iloc[rows]), expected[rows])
        assert_allclose(model.predict(table), expected)


@pytest.mark.slow
def test_what_flags_settled_survives_clone_and_adapt(skinv):
    """No cell here shows which way it is meant."""
    meant = MEANT.assign(
        seen=pd.to_datetime({"year": 2024, "month": MEANT.index % 12 + 1, "day": 2}),
        cost=MEANT["cost"].round() // 10 * 10 + 1001,
        ward=MEANT["ward"].replace("café", "NA").astype("category"),
    )
    meant["stay"] += meant["seen"].dt.month + meant["cost"] / 10_000
    table = meant.assign(
        seen=meant["seen"].dt.strftime("%d/%m/%Y"),
        cost=meant["cost"].map("{:,.0f}".format).str.replace(",", "."),
        dose=meant["dose"].fillna(-999),
    )
    flags = "--dates dmy --decimal , --missing -999 --text ward"
    skinv(f"fit {save(table, 'old.parquet')} {FIT} {flags} --out model.joblib")
    model = joblib.load("model.joblib")
    plain = fit(meant, encoder=make_table_encoder(text=["ward"]))
    again = clone(model).fit(table[COLUMNS], table["stay"], table["site"])
    for each in (model, again):
        assert_allclose(each.predict(table), plain.predict(meant))

    y = meant["stay"] + 3 * meant["dose"].fillna(0) + meant["seen"].dt.month
    local, wanted = adapt(model, table[COLUMNS], y), adapt(plain, meant[COLUMNS], y)
    assert "correction" in local.adaptation_.steps
    assert_allclose(local.predict(table[5:6]), wanted.predict(meant[5:6]))
    joblib.dump(local, "local.joblib")
    skinv(f"predict local.joblib {save(table[5:6], 'new.parquet')} --out out.csv")
    assert_allclose(load("out.csv")["prediction"], wanted.predict(meant[5:6]))


def test_a_level_that_pandas_loads_as_a_gap_gets_a_remedy_that_works(skinv):
    table = MEANT.replace({"ward": {"intensive": "None"}})
    skinv(f"fit {save(table, 'old.csv')} {FIT} --out model.joblib")
    model = joblib.load("model.joblib")
    with pytest.warns(UserWarning, match="no 'None'.*keep_default_na=False"):
        model.predict(pd.read_csv("old.csv"))
    exact = pd.read_csv("old.csv", keep_default_na=False)
    assert_allclose(model.predict(exact), model.predict(table))


@pytest.mark.slow
def test_an_id_and_a_copy_are_left_out_unless_kept(skinv, refusal, clean):
    table = clean[["patient", "site", "dose", "sick"]].assign(ill=clean["sick"] == "no")
    command = f"fit {save(table, 'old.csv')} {ROLES} --effort quick --out m.joblib"
    notes = skinv(command).err
    assert "'patient' looks like an id" in notes
    assert "'ill' copies the target" in notes
    assert list(joblib.load("m.joblib").dropped_columns_) == ["patient", "ill"]
    save(table[["dose", "sick"]], "new.csv")
    skinv("adapt m.joblib new.csv --out local.joblib")
    skinv("predict local.joblib new.csv --out out.csv")
    assert 0.7 < np.mean(load("out.csv")["prediction"] == table["sick"]) < 0.95

    assert "'ill'" not in skinv(f"{command} --keep ill").err
    assert "no column 'ill'" in refusal("predict m.joblib new.csv --out out.csv")
    assert "but so does --target" in refusal(f"{command} --keep ill --drop ill")


@pytest.mark.slow
def test_a_wrapper_needs_no_column_that_its_model_dropped(skinv, table):
    X = pd.DataFrame(table[0]).add_prefix("x")
    inner = AutoClassifier(candidates={"linear": LogisticRegression()})
    model = ShortcutBalancedClassifier(inner, random_state=0)
    joblib.dump(model.fit(X.assign(id=range(300)), *table[1:]), "model.joblib")
    new = save(X.assign(y=table[1]), "new.parquet")
    skinv(f"adapt model.joblib {new} --target y --out local.joblib")
    skinv(f"predict local.joblib {new} --out out.csv")
    X = X.assign(id=np.nan)
    local = adapt(model, X, table[1])
    assert_allclose(load("out.csv").iloc[:, 1:], local.predict_proba(X))
