"""Dates as people write them are the dates that they mean."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from skinv.exceptions import ColumnWarning
from skinv.preprocessing import make_table_encoder, read_table

DAYS = pd.date_range("2021-01-13", periods=40, freq="17D")
MONTHS = DAYS.to_period("M")


def read(cells):
    return read_table(pd.DataFrame({"x": cells})).columns["x"]


@pytest.mark.parametrize(
    "form", ["%d%b%Y", "%d%b%y", "%b %d, %y", "%b %d %Y", "%d.%m.%y", "%d%b%Y:%H:%M:%S"]
)
def test_a_day(form):
    assert_array_equal(read(DAYS.strftime(form)), DAYS)


@pytest.mark.parametrize("form", ["%B %Y", "%b-%y", "%m/%Y", "%Y-%b", "%Y-%m", None])
def test_a_month(form):
    assert_array_equal(read(DAYS.strftime(form) if form else MONTHS), MONTHS.start_time)


@pytest.mark.parametrize("odd", ["0000-00-00", "2021-02-30"])
def test_an_impossible_date_among_few_is_a_gap(odd):
    assert_array_equal(
        read([*map(str, DAYS[:3].date), odd]), DAYS[:3].insert(3, pd.NaT)
    )


def test_fractions_of_a_second_in_some_cells():
    times = DAYS + pd.to_timedelta(np.arange(40) % 2 * 250, "ms")
    assert_array_equal(read(list(map(str, times))), times)


def test_the_first_of_each_month_is_ambiguous():
    with pytest.warns(ColumnWarning, match="whether day or month is first"):
        make_table_encoder().fit([[f"01/{month:02}/2022"] for month in range(1, 13)])


def test_a_time_that_is_added_after_the_fit():
    encoder = make_table_encoder().fit(pd.DataFrame({"x": DAYS.strftime("%d/%m/%Y")}))
    later = pd.DataFrame(
        {"x": (times := DAYS + pd.Timedelta("9h")).strftime("%d/%m/%Y %H:%M")}
    )
    assert_array_equal(
        encoder.transform(later), encoder.transform(times.to_frame(name="x"))
    )
