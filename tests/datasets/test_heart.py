import pytest
from pandas.testing import assert_frame_equal

from skinv.datasets import _heart, fetch_heart_disease
from tests.helpers import write_heart_files

VA = "processed.va.data"


@pytest.fixture
def archive(tmp_path, monkeypatch):
    folder = tmp_path / "archive"
    write_heart_files(folder, monkeypatch)
    monkeypatch.setattr(_heart, "_ARCHIVE", f"{folder.as_uri()}/")
    return folder


def test_the_real_hospitals(heart):
    assert heart.X.shape == (920, 13)
    assert heart.y.groupby(heart.groups).mean().round(2).to_dict() == {
        "cleveland": 0.46,
        "hungarian": 0.36,
        "switzerland": 0.93,
        "va": 0.74,
    }
    assert heart.X["chest_pain"].value_counts()["no pain"] == 496


def test_codes_become_names_and_impossible_values_gaps(archive, tmp_path):
    data = fetch_heart_disease(data_home=tmp_path)
    assert list(data.frame) == ["hospital", *data.X, "disease"]
    assert set(data.y) == {0, 1}
    assert set(data.X["st_slope"].dropna()) == {"rising", "flat", "falling"}
    assert data.X["st_slope"].isna().any()
    assert data.X["cholesterol"].isna().any()
    assert data.X["cholesterol"].min() > 0


def test_it_downloads_once_and_any_line_ends_will_do(archive, tmp_path):
    first = fetch_heart_disease(data_home=tmp_path).frame
    archive.rename(tmp_path / "gone")
    stored = tmp_path / "heart" / VA
    stored.write_bytes(stored.read_bytes().replace(b"\n", b"\r\n"))
    assert_frame_equal(fetch_heart_disease(data_home=tmp_path).frame, first)


def test_a_bad_download_is_not_kept(archive, tmp_path):
    (archive / VA).write_text("<html>Please log in</html>")
    with pytest.raises(OSError, match="The download is damaged"):
        fetch_heart_disease(data_home=tmp_path)
    assert not (tmp_path / "heart" / VA).exists()


def test_a_changed_file_is_refused_and_kept(archive, tmp_path):
    fetch_heart_disease(data_home=tmp_path)
    stored = tmp_path / "heart" / VA
    stored.write_text("1,2")
    with pytest.raises(OSError, match=f"{VA} is damaged"):
        fetch_heart_disease(data_home=tmp_path)
    assert stored.read_text() == "1,2"


@pytest.mark.parametrize("may_download", [False, True])
def test_without_the_files_it_says_where_to_put_them(tmp_path, may_download):
    with pytest.raises(OSError, match="or point SKINV_DATA at"):
        fetch_heart_disease(data_home=tmp_path, download_if_missing=may_download)
