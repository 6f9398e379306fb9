"""Times to an event and counts, from a file to predictions."""

from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.commands.helpers import load, save
from tests.outcomes.helpers import claims, follow_up

TIMES = "table.csv --target status --time days --groups site"
COUNTS = "table.csv --target claims --counts --exposure years --groups site"


def patients(causes=1):
    X, y, site, _ = follow_up(300, 3, causes=causes)
    days = np.ceil(365 * y["time"])
    return pd.DataFrame(
        {"age": X[:, 0], "status": y["event"], "days": days, "site": site}
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "flag"),
    [
        ((0, 1), ""),
        ((1, 0), "--event 0"),
        ((1, 2), "--event 2"),
        (("alive", "Dead"), "--event dead"),
    ],
)
def test_times_under_any_coding(skinv, names, flag):
    table = patients()
    table.loc[5, "days"] = np.nan
    save(table.assign(status=np.take(names, table["status"])), "table.csv")
    printed = skinv(f"fit {TIMES} {flag} --horizon 200 --effort quick --out model")
    assert "Rows without 'days' are left out: 1 row" in printed.err
    assert list(joblib.load("model").feature_names_in_) == ["age"]
    printed = skinv("adapt model table.csv --out local")
    assert f"{table.dropna()['status'].sum()} events were seen" in " ".join(
        printed.out.split()
    )
    for model in ("model", "local"):
        save(table[["age"]], "new.csv")
        skinv(f"predict {model} new.csv --out out.csv")
        assert_allclose(
            load("out.csv")["risk_by_200"], joblib.load(model).predict(table[["age"]])
        )


@pytest.mark.slow
def test_competing_causes(skinv, refusal):
    save(patients(2), "table.csv")
    skinv(f"fit {TIMES} --effort quick --out model")
    skinv("predict model table.csv --horizon 30 90 --out out.csv")
    assert list(load("out.csv"))[:4] == [
        f"risk_of_{k}_by_{t}" for k in "12" for t in (30, 90)
    ]
    assert "fitted on follow-up" in refusal(
        "predict model table.csv --horizon 9999 --out o.csv"
    )
    printed = skinv(
        f"validate {TIMES} --event 2 --horizon 90 --effort quick --out r.html"
    )
    assert "concordance" in printed.out
    assert "risk of cause 2 by the time 90" in Path("r.html").read_text("utf-8")
    assert "rows in 3 sites" in skinv(f"describe {TIMES}").out


@pytest.mark.slow
def test_counts(skinv, refusal):
    X, y, site, years, _ = claims(300, 3)
    table = pd.DataFrame({"age": X[:, 0], "claims": y, "years": years, "site": site})
    save(table, "table.csv")
    skinv(f"fit {COUNTS} --effort quick --out model")
    skinv("predict model table.csv --out out.csv")
    expected = joblib.load("model").predict(table, site, years)
    assert_allclose(load("out.csv")["prediction"], expected)
    assert "The rate is multiplied by" in skinv("adapt model table.csv --out local").out
    skinv("predict local table.csv --out out.csv")
    assert list(load("out.csv")) == ["prediction", "low", "high", "unusual"]
    assert "deviance" in skinv(f"validate {COUNTS} --effort quick").out
    save(table[["age"]], "new.csv")
    assert "'years'" in refusal("predict model new.csv --out out.csv")


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"status": lambda t: t["status"] + 1}, "", "--event 2"),
        (
            {"status": lambda t: np.where(t["status"], "dead", "alive")},
            "",
            "with --event",
        ),
        ({"days": "2024-01-31"}, "", "holds dates"),
        ({"days": lambda t: t["status"], "status": lambda t: t["days"]}, "", "swapped"),
        ({}, "--event 9", "Name one of those"),
        ({}, "--counts", "only one of"),
    ],
)
def test_unclear_times_are_refused(refusal, change, flags, message):
    table = patients()
    columns = {k: v(table) if callable(v) else v for k, v in change.items()}
    save(table.assign(**columns), "table.csv")
    assert message in refusal(f"fit {TIMES} {flags} --out model")
