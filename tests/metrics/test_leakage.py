import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats

from skinv.metrics import environment_leakage
from tests.confounded import confounded


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("mark", [0, 0.5, 1, 2, 6])
def test_it_is_the_gini_coefficient_of_the_mark_whatever_the_class_tells(mark):
    X, y, site = confounded(3000, mark=mark, signal=4)
    auc = stats.norm.cdf(mark / 2**0.5)
    assert environment_leakage(X, y, site) == pytest.approx(2 * auc - 1, abs=0.08)


def test_without_y_the_class_gives_the_site_away():
    X, _, site = confounded(2000, mark=0, signal=6)
    assert environment_leakage(X, None, site) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.parametrize("link", [np.positive, np.square, np.sin])
def test_features_that_tell_only_a_number_leak_nothing(rng, link, noise):
    site = rng.integers(3, size=3000)
    y = rng.normal(1.5 * site)
    X = rng.normal(link(y), noise)[:, None]
    assert environment_leakage(X, y, site) < 0.08
    assert environment_leakage(np.c_[X, rng.normal(8 * site)], y, site) > 0.9


@pytest.mark.parametrize("n_columns", [5, 600])
def test_centring_hides_a_level_and_not_a_spread(rng, n_columns):
    site = np.arange(450) % 3
    noise = rng.normal(size=(450, n_columns))
    shifted = noise + 4 * rng.normal(size=(3, n_columns))[site]
    scaled = shifted * np.exp(rng.normal(size=(3, n_columns)))[site]

    def centred(X):
        return X - pd.DataFrame(X).groupby(site).transform("mean").to_numpy()

    assert environment_leakage(shifted, None, site) > 0.95
    assert 0 <= environment_leakage(centred(shifted), None, site) < 0.1
    assert environment_leakage(centred(scaled), None, site) > 0.7


def test_a_difference_in_correlation_alone_shows(rng):
    site = np.arange(900) % 2
    first = rng.normal(size=900)
    X = np.c_[first, rng.normal((2 * site - 1) * first, 0.1)]
    assert environment_leakage(X, None, site) > 0.8


def test_duplicates_and_subjects_do_not_inflate_it(rng):
    who = np.repeat(np.arange(200), 8)
    X = rng.normal(size=(200, 100))[who]
    site = who % 4
    assert environment_leakage(X, None, site) < 0.15
    assert environment_leakage(X, who % 3, site) < 0.15
    X += rng.normal(0, 0.1, X.shape)
    assert environment_leakage(X, None, site) > 0.9
    assert environment_leakage(X, None, site, subjects=who) < 0.15


def test_many_tiny_sites_that_lack_classes(rng):
    site = np.arange(3000) // 6
    y = (site + rng.integers(2, size=3000)) % 4
    X = rng.normal(3 * y[:, None], size=(3000, 10))
    assert environment_leakage(X, y, site) < 0.15
    X += 5 * rng.normal(size=(500, 10))[site]
    assert environment_leakage(X, y, site) > 0.8


def test_a_stray_row_and_a_site_of_one_class_change_nothing():
    X, y, site = confounded(900)
    site[0] = 7
    site[np.flatnonzero(y)[1:4]] = 8
    assert environment_leakage(X, y, site) > 0.9


def test_one_telling_column_among_thousands(rng):
    site = np.arange(300) % 2
    X = rng.normal(size=(300, 3000))
    assert environment_leakage(X, None, site) < 0.2
    X[:, 1234] += 8 * site
    assert environment_leakage(X, None, site) > 0.8


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_text_and_gaps_give_a_site_away(library):
    X, y, site = confounded(600, mark=0)
    ward = np.where(site, "east", "west").tolist()
    lab = np.where(site, np.nan, X[:, 2])
    for column in ward, lab:
        frame = library({"age": X[:, 0], "other": column})
        assert environment_leakage(frame, np.where(y, "ill", "well"), site) > 0.95


@pytest.mark.parametrize("form", [np.ndarray.tolist, sparse.coo_array, np.float32])
def test_other_forms_of_an_array(form):
    X, y, site = confounded(600, mark=1.5)
    expected = environment_leakage(X, y, site)
    assert environment_leakage(form(X), y, site) == pytest.approx(expected, abs=0.03)


def test_constant_features_leak_nothing():
    _, y, site = confounded(300)
    assert environment_leakage(np.ones((300, 2)), y, site) == pytest.approx(0)


def test_bad_input_is_explained():
    X, y, site = confounded(120)
    for arguments, words in [
        ((X[:, 0], y, site), "reshape"),
        ((["a text"] * 120, y, site), "encode texts"),
        ((X, y[1:], site), "119 values"),
        ((X, None, site[1:]), "119 values"),
        ((X, y, 0 * site), "environment"),
        ((X, y, None), "groups"),
        ((X, site, site), "y=None"),
        ((X[:4], None, site[:4]), "too few rows"),
        ((X, np.arange(120), site), "task="),
    ]:
        with pytest.raises((ValueError, TypeError), match=words):
            environment_leakage(*arguments)
