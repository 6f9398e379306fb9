"""`predict` reads as `fit` did, block by block, and writes whole files or none."""

import os
from pathlib import Path

import joblib
import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from skinv import AutoClassifier
from skinv._cli import main
from skinv.preprocessing._cells import Column, Reader
from tests.commands.helpers import FEATURES, ROLES, clean_table, load, save, write


@pytest.fixture
def predict(models):
    return f"predict {models['sick']}"


@pytest.fixture(scope="module")
def european(tmp_path_factory):
    """A model from a file with its own formats, and grades that look like numbers."""
    folder, table = tmp_path_factory.mktemp("european"), clean_table()
    table["ward"] = table["ward"].map({"intensive": "01", "café": "2", "day care": "B"})
    formats = {"sep": ";", "decimal": ",", "date_format": "%d/%m/%Y", "na_rep": "-99"}
    data = save(table, folder / "table.csv", **formats)
    flags = f"{ROLES} --drop patient stay --missing -99 --effort quick".split()
    assert main(["fit", str(data), *flags, "--out", str(folder / "model")]) == 0
    return (folder / "model").as_posix()


@pytest.fixture
def rows_seen(monkeypatch):
    """The frames that a classifier is asked to predict."""
    frames, predict = [], AutoClassifier.predict_proba
    monkeypatch.setattr(
        AutoClassifier,
        "predict_proba",
        lambda m, X, **k: frames.append(X) or predict(m, X, **k),
    )
    return frames


@pytest.mark.parametrize("ward", ["01", "1"], ids=["as typed", "without its zero"])
def test_a_single_row_is_read_as_in_training(skinv, european, rows_seen, ward):
    write(f"Ward;SEEN;cost;dose;age\n{ward};01/02/2024;1.234;-99;\n")
    printed = skinv(f"predict {european} table.csv --out out.csv")
    ((row,),) = (X.to_dict("records") for X in rows_seen)
    assert (row["ward"], row["cost"], f"{row['seen']:%d %b}") == ("01", 1234, "01 Feb")
    assert np.isnan([row["dose"], row["age"]]).all()
    assert printed.err.endswith(
        "skinv: note: No row of table.csv has a value for 'age', 'dose'.\n"
    )


def test_a_file_from_elsewhere_takes_over_no_formats(refusal, european):
    write("ward,seen,cost,dose,age\nB,01/02/2024,1.234,1,50\n")
    assert "--dates" in refusal(f"predict {european} table.csv --out out.csv")


def test_a_file_that_shows_other_formats_is_read_by_them(skinv, european, rows_seen):
    write("ward;seen;cost;dose;age\nB;01/02/2024;1.234;0.5;50\nB;01/13/2024;1;1;50\n")
    skinv(f"predict {european} table.csv --out out.csv")
    assert (rows_seen[0]["cost"][0], rows_seen[0]["seen"][0].month) == (1.234, 1)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "xlsx"])
@pytest.mark.usefixtures("small_blocks")
def test_order_and_ids_are_kept_across_blocks(skinv, models, clean, rows_seen, suffix):
    new = clean.sample(35, random_state=0)
    save(new, f"new.{suffix}")
    skinv(f"predict {models['sick']} new.{suffix} --id patient site --out out.{suffix}")
    assert len(rows_seen) > 2
    out, model = load(f"out.{suffix}"), joblib.load(models["sick"])
    assert out.iloc[:, :2].to_dict("list") == new[["patient", "site"]].to_dict("list")
    expected = model.predict_proba(new[FEATURES], groups=new["site"])
    assert_allclose(out.iloc[:, 3:5], expected, atol=1e-9)


@pytest.mark.usefixtures("small_blocks")
def test_all_blocks_add_to_one_note(skinv, predict, clean):
    clean.loc[[3, 25], "ward"] = ["roof", "cellar"]
    *_, line = skinv(
        f"{predict} {save(clean[:30], 'new.csv')} --out out.csv"
    ).err.splitlines()
    assert line.endswith("values of 'ward', such as 'roof': 2 rows, first on line 5.")


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_a_late_mistake_leaves_the_old_output(refusal, predict, clean, suffix):
    clean["seen"] = ["13/01/2024"] * 25 + ["01/13/2024"] * 95
    write("old", out := f"out.{suffix}")
    line = refusal(f"{predict} {save(clean, 'new.csv')} --out {out}")
    assert "on line 27 of new.csv, disagrees with earlier rows" in line
    assert Path(out).read_text() == "old"
    assert sorted(os.listdir()) == ["new.csv", out]


def test_an_interruption_leaves_no_output(models, clean, monkeypatch, capsys):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(AutoClassifier, "predict_proba", interrupt)
    save(clean, "new.csv")
    assert main(["predict", models["sick"], "new.csv", "--out", "out.csv"]) == 130
    assert capsys.readouterr().err.strip() == "skinv: interrupted."
    assert os.listdir() == ["new.csv"]


def test_no_output_replaces_an_input(refusal, models, predict, clean):
    os.link(save(clean, "new.csv"), "link.csv")
    os.symlink("new.csv", "alias.csv")
    folder, model = os.path.split(models["sick"])
    for command in [
        f"{predict} new.csv --out ./new.csv",
        f"{predict} new.csv --out link.csv",
        f"{predict} new.csv --out nodir/../new.csv",
        f"{predict} new.csv --out nodir/../alias.csv",
        f"{predict} alias.csv --out a/b/../../link.csv",
        f"adapt {models['sick']} new.csv --out {folder}/nodir/../{model}",
        f"fit new.csv {ROLES} --out new.csv",
        f"validate new.csv {ROLES} --out new.csv",
        f"adapt {models['sick']} new.csv --out {models['sick']}",
    ]:
        assert "is also an input" in refusal(command)
    assert_frame_equal(load("new.csv"), load(save(clean, "copy.csv")))


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_a_replaced_output_keeps_its_mode_and_its_links(skinv, predict, clean, suffix):
    real, link = Path(write("old", f"real.{suffix}")), Path(f"link.{suffix}")
    real.chmod(0o640)
    link.symlink_to(real)
    skinv(f"{predict} {save(clean, 'new.csv')} --out nodir/../{link}")
    assert link.is_symlink()
    assert len(load(real.name)) == len(clean)
    assert real.stat().st_mode & 0o777 == 0o640
    assert not Path("nodir").exists()


def test_formulas_stay_text(skinv, predict, clean):
    ids = ["=1+1", "+1+1", "-A1", "@SUM(1)", "-12", "a=b"]
    save(clean[:6].assign(**{"=id": ids}), "new.csv")
    for suffix in ("csv", "xlsx", "parquet"):
        skinv(f"{predict} new.csv --id ' =id' --out out.{suffix}")
    assert list(load("out.csv")["'=id"]) == [f"'{each}" for each in ids[:4]] + ids[4:]
    assert list(load("out.parquet")["=id"]) == ids
    cells = openpyxl.load_workbook("out.xlsx").active["A"]
    assert [(c.value, c.data_type) for c in cells] == [(i, "s") for i in ["=id", *ids]]


def test_too_many_rows_for_a_sheet_are_refused(refusal, predict, clean, monkeypatch):
    monkeypatch.setattr("skinv._cli._writing._SHEET_ROWS", 100)
    line = refusal(f"{predict} {save(clean, 'new.csv')} --out out.xlsx")
    assert "A sheet holds only 100 rows. Write .csv or .parquet." in line
    assert os.listdir() == ["new.csv"]


def test_the_sites_column_is_used_where_the_file_has_it(clean, models, skinv):
    clean["site"] = (clean["site"].str.upper() + ".").mask(clean.index >= 100, "East")
    out = skinv(f"predict {models['stay']} {save(clean, 'new.csv')} --out out.csv").out
    assert "Rows from known environments: 100." in out
    model = joblib.load(models["stay"])
    assert_allclose(
        load("out.csv")["prediction"], model.predict(clean, clean["site"]), rtol=1e-5
    )
    save(clean.drop(columns="site"), "new.csv")
    assert "known" not in skinv(f"predict {models['stay']} new.csv --out out.csv").out


@pytest.mark.parametrize(
    "odd", ["7.5", "", "nan", "inf", "1e2", "-99", " 3", "1,5", "12%"]
)
def test_many_numbers_are_read_as_a_few_are(odd):
    column = Column("a", "numbers", format=".", missing=["-99"])
    few, many = (
        Reader().read({"a": np.array([odd, "1.250"] * n, object)}, [column])["a"][:2]
        for n in (1, 1000)
    )
    assert_allclose(many, few)


def test_a_footnote_is_not_predicted_in_silence(skinv, predict, clean):
    write(clean.to_csv(index=False) + "Source: the trial,,,,,,,,\n")
    said = skinv(f"{predict} table.csv --out out.csv").err
    assert "nothing to predict from get an average: 1 row on line 122" in said


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
def test_ids_with_separators_and_quotes_are_quoted(skinv, predict, clean, suffix):
    ids = ["a,b", 'the "c"', "d\ne", "f\tg"]
    save(clean[:4].assign(patient=ids), "new.csv")
    skinv(f"{predict} new.csv --id patient --out out.{suffix}")
    assert list(load(f"out.{suffix}")["patient"]) == ids
