import gzip
import hashlib
import socket
import struct
import threading
import tracemalloc
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skinv.datasets import _mnist, fetch_mnist, make_10cmnist, make_cmnist
from skinv.datasets._idx import FILE_NAMES, read_folder
from tests.helpers import idx_bytes, write_idx_folder

IMAGES, LABELS, TEST_IMAGES, _ = FILE_NAMES


class Handler(SimpleHTTPRequestHandler):
    def copyfile(self, source, output):
        self.server.served.append(self.path)
        output.write(source.read(self.server.most_bytes))

    def log_message(self, *args):
        pass


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A loopback server of small files that pass for MNIST."""
    folder = tmp_path / "mirror"
    arrays = write_idx_folder(folder, rename="{}.gz".format, compress=True)
    for name, array in zip(FILE_NAMES, arrays, strict=True):
        monkeypatch.setitem(
            _mnist._SHA256, name, hashlib.sha256(idx_bytes(array)).hexdigest()
        )
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.folder = folder
        server.arrays = arrays
        server.served = []
        server.most_bytes = -1  # no limit
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(_mnist, "_MIRRORS", (f"{url}gone/", url))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_downloads_once_from_the_first_mirror_that_works(mirror, tmp_path, monkeypatch):
    monkeypatch.setenv("SKINV_DATA", str(tmp_path / "home"))
    for _ in range(2):
        assert_array_equal(fetch_mnist().train.images, mirror.arrays[0])
    assert len(mirror.served) == 4
    assert {path.stem for path in (tmp_path / "home/mnist").iterdir()} == set(
        FILE_NAMES
    )


@pytest.mark.parametrize("fault", ["cut off", "other content"])
def test_a_bad_download_leaves_nothing(mirror, tmp_path, fault):
    if fault == "cut off":
        mirror.most_bytes = 100
    else:
        (mirror.folder / f"{IMAGES}.gz").write_bytes(b"<html>Please log in</html>")
    with pytest.raises(OSError, match="Could not download"):
        fetch_mnist(data_home=tmp_path / "home")
    assert list((tmp_path / "home/mnist").iterdir()) == []


def test_a_changed_file_is_refused_and_kept(mirror, tmp_path):
    fetch_mnist(data_home=tmp_path)
    path = tmp_path / "mnist" / f"{LABELS}.gz"
    path.write_bytes(gzip.compress(idx_bytes(np.zeros(60))))
    with pytest.raises(OSError, match=f"{LABELS}.*checksum"):
        fetch_mnist(data_home=tmp_path)
    assert path.exists()


@pytest.mark.parametrize("download", [False, True])
def test_offline_it_says_which_files_go_where(tmp_path, download):
    with pytest.raises(OSError, match="SKINV_DATA") as error:
        fetch_mnist(data_home=tmp_path, download_if_missing=download)
    assert all(
        word in str(error.value) for word in (*FILE_NAMES, str(tmp_path / "mnist"))
    )


@pytest.mark.slow
def test_real_mnist(mnist):
    assert mnist.train.images.shape == (60_000, 28, 28)
    assert mnist.test.labels[:5].tolist() == [7, 2, 1, 0, 4]


@pytest.mark.parametrize("subfolder", ["", "MNIST/raw", "mnist", "FashionMNIST/raw"])
@pytest.mark.parametrize("spelling", ["-idx", ".idx"])
@pytest.mark.parametrize(
    ("suffix", "compress"), [("", False), (".gz", True), (".gz", False)]
)
def test_every_common_layout_loads(tmp_path, subfolder, spelling, suffix, compress):
    arrays = write_idx_folder(
        tmp_path / subfolder,
        rename=lambda name: name.replace("-idx", spelling) + suffix,
        compress=compress,
    )
    data = read_folder(tmp_path)
    assert_array_equal(data.train.images, arrays[0])
    assert_array_equal(data.test.labels, arrays[3])


def test_unzipped_folders_load(tmp_path):
    arrays = write_idx_folder(tmp_path / "kana" / "kana")
    assert_array_equal(read_folder(tmp_path / "kana").train.images, arrays[0])
    for name, array in zip(FILE_NAMES, arrays, strict=True):
        (tmp_path / name).mkdir()
        (tmp_path / name / name.replace("-idx", ".idx")).write_bytes(idx_bytes(array))
    assert_array_equal(read_folder(tmp_path).test.images, arrays[2])


def test_of_several_data_sets_none_is_guessed(tmp_path):
    for name in ("FashionMNIST", "KMNIST"):
        write_idx_folder(tmp_path / name / "raw")
    with pytest.raises(FileNotFoundError, match="FashionMNIST, KMNIST"):
        make_cmnist(tmp_path)


@pytest.mark.parametrize("make", [make_cmnist, make_10cmnist])
def test_images_of_zeros_and_ones_are_black_and_white(tmp_path, make):
    arrays = write_idx_folder(tmp_path)
    found = []
    for white in (1, 255):
        for i in (0, 2):
            (tmp_path / FILE_NAMES[i]).write_bytes(idx_bytes(white * (arrays[i] > 99)))
        found.append(make(tmp_path, random_state=0).train.X)
    assert_array_equal(*found)


def test_a_download_is_readable_as_other_files_are(mirror, tmp_path):
    fetch_mnist(data_home=tmp_path)
    modes = {path.stat().st_mode for path in (tmp_path / "mnist").iterdir()}
    assert modes == {(mirror.folder / f"{IMAGES}.gz").stat().st_mode}


def test_a_silent_server_is_given_up_on(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        monkeypatch.setattr(_mnist, "_MIRRORS", (url,))
        monkeypatch.setattr(_mnist, "TIMEOUT", 0.05)
        with pytest.raises(OSError, match="timed out"):
            fetch_mnist(data_home=tmp_path)


def header(*shape):
    return bytes([0, 0, 8, 3]) + struct.pack(">3I", *shape)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (IMAGES, b"", "magic number"),
        (IMAGES, idx_bytes(np.zeros(60)), "magic number of images"),
        (IMAGES, header(60, 6, 6)[:9], "truncated"),
        (IMAGES, header(60, 6, 6) + bytes(100), "truncated to 100 of 2160"),
        (
            IMAGES,
            gzip.compress(header(10**6, 6, 6) + bytes(36 * 10**6), 1),
            "1000000 images",
        ),
        (IMAGES, gzip.compress(header(60, 6, 6) + bytes(2160))[:-12], "not a valid"),
        (IMAGES, header(2**31, 28, 28), "over 1 GiB"),
        (IMAGES, gzip.compress(header(60, 6, 6) + bytes(50_000_000), 1), "longer"),
        (LABELS, idx_bytes(np.zeros(59)), "60 images.*59 labels"),
        (LABELS, idx_bytes(np.arange(60)), "ten classes"),
        (TEST_IMAGES, idx_bytes(np.zeros((20, 5, 5))), "one data set"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_bad_files_are_refused_before_allocating(tmp_path, name, content, message):
    write_idx_folder(tmp_path)
    (tmp_path / name).write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            make_cmnist(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


def test_a_wrong_source_is_explained(tmp_path):
    with pytest.raises(ValueError, match="'mnist', 'digits' or a folder"):
        make_cmnist("minst")
    with pytest.raises(FileNotFoundError, match=IMAGES):
        make_cmnist(tmp_path)
