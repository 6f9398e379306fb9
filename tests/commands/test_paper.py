import sys

import joblib
import numpy as np
import pytest

from skinv._cli import main
from skinv.datasets import make_10cmnist
from skinv.experiments._handwriting import make_confounded_digits


@pytest.mark.slow
def test_demo_prints_the_accuracy_of_the_pipeline_it_saves(tmp_path, capsys):
    assert main(["demo", "--quick", "--out", str(tmp_path / "model")]) == 0
    out, err = capsys.readouterr()
    rows = {line.split()[0]: line.split() for line in out.splitlines() if "%" in line}
    assert {"ERM", "IRM", "LEIR", "Eraser", "From", "Plain", "Default"} <= rows.keys()
    test = make_10cmnist("digits", random_state=0).test
    accuracy = joblib.load(tmp_path / "model").score(test.X[:2000], test.y[:2000])
    assert rows["LEIR,"][-1] == f"{accuracy:.1%}"
    assert "%|" not in err, "progress bars show on a terminal only"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("demo --source nowhere", "folder of IDX files"),
        ("demo --source mnist", "train-images-idx3-ubyte.gz"),
        ("demo --out .", "is a folder"),
        ("reproduce --preset quick --out o --methods lier", "Unknown methods lier"),
        ("reproduce --preset quick --out o --device cuda:99", "not available"),
        (
            "reproduce --preset quick --out o --scheduler tcp://127.0.0.1:0",
            "skinv[dask]",
        ),
    ],
)
def test_mistakes_get_one_line(tmp_path, monkeypatch, capsys, command, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SKINV_DATA", str(tmp_path))
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_the_demo_finds_every_form_of_the_digits():
    data = make_confounded_digits(0)
    assert set(data.test.groups) == set(range(14))
    assert np.bincount(data.test.groups).min() > 30
    assert data.train.is_usual.mean() > 0.85
