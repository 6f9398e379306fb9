"""The commands that write a report."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tests.commands.helpers import ROLES, clean_table, save
from tests.confounded import confounded

VALIDATE = f"validate table.csv {ROLES} --drop patient stay --effort quick"


@pytest.mark.slow
@pytest.mark.usefixtures("linear_only")
def test_the_event_a_comparator_and_subgroups_reach_the_page(skinv):
    table = clean_table(400)
    table["points"] = table["dose"].round().clip(0).astype("Int64")
    table.loc[3, "sick"] = None
    save(table, "table.csv")
    flags = "--event No --baseline points --subgroups ward site --thresholds 0.25"
    result = json.loads(skinv(f"{VALIDATE} {flags} --json --out report.html").out)
    tables, page = result["tables"], Path("report.html").read_text("utf-8")
    assert tables["participants"][-1]["events"] == (table["sick"] == "no").sum()
    assert "beats points" in result["findings"][1]
    assert "points" not in result["columns"]
    assert [row["column"] for row in tables["subgroups"]] == ["ward"] * 3 + ["site"] * 4
    assert [row["threshold"] for row in tables["thresholds"]] == [0.25]
    assert "are left out: 1 row" in page.partition("<h2>")[0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--event dead", "classes are 'no', 'yes'"),
        ("--baseline sick", "is the target"),
        ("--baseline ward", "must hold numbers"),
        ("--subgroups patient", "120 levels"),
        ("--subgroups sex", "'sex'"),
    ],
)
def test_mistakes_are_refused_before_any_fit(clean, refusal, flags, message):
    save(clean, "table.csv")
    assert message in refusal(f"{VALIDATE} {flags}")


@pytest.mark.slow
@pytest.mark.usefixtures("linear_only")
def test_explain_names_the_columns_and_one_rows_reasons(skinv):
    save(clean_table(300), "table.csv")
    out = skinv(VALIDATE.replace("validate", "explain") + " --row 2 --out why.html").out
    assert "AutoClassifier needs dose (" in " ".join(out.split())
    assert "Row 2 gets" in out
    assert "<h2>One row" in Path("why.html").read_text("utf-8")


@pytest.mark.parametrize(
    "command",
    ["describe", pytest.param("validate --effort quick", marks=pytest.mark.slow)],
)
@pytest.mark.usefixtures("linear_only")
def test_confounding_is_printed(skinv, command):
    X, y, site = confounded(300)
    table = pd.DataFrame(X, columns=["a", "b", "c"]).assign(sick=y, site=site)
    printed = skinv(f"{command} {save(table, 'table.csv')} {ROLES}").out
    assert printed.count("Confounding: the classes go with") == 1
