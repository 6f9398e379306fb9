import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal

from skinv.preprocessing._identifiers import find_subjects, may_be_subject_id

IDS = np.repeat(np.arange(60), 3)
SITES = IDS // 20


def test_serial_numbers_with_a_missing_value_may_be_ids():
    values = IDS.astype(float)
    values[0] = np.nan
    assert may_be_subject_id("number", values, IDS % 2, SITES)
    assert not may_be_subject_id("number", values + 0.5, IDS % 2, SITES)


def test_every_kind_of_missing_id_is_the_same_subject():
    values = IDS.astype(object)
    values[:3] = [None, np.nan, pd.NA]
    assert_array_equal(find_subjects({"patient": values}, SITES, None), IDS)
