"""The manual's code and the examples run."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import sklearn

from skinv._auto._candidates import default_candidates
from tests.helpers import write_heart_files

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]
# What each example must print.
OUTPUTS = {
    "cnn": r"CMNIST test: (5[5-9]|[67]\d)%\n10CMNIST test: [3-9]\d%",
    "custom_penalty": r"'penalty__power': 2.0}\nAt the new site: (6[5-9]|[78]\d)%",
    "fine_tune": r"At the new ward: (8[5-9]|9\d|100)%",
    "hospitals": r"(?s)cholesterol \(100% in west\).*No penalty helped",
    "quick_start": r"erm: [1-3]\d%.*\nirm: (6[5-9]|[78]\d)%",
    "regression": r"erm: 0\.[01]\d on the cause.*\nirm: (0\.9|1\.0)\d on the cause",
    "save_and_load": r"Same predictions: True\nEpochs in all: 100",
    "sweep": r"picks {'penalty_weight': 10000.0}\nAt the new site: (6[5-9]|[78]\d)%",
    "transfer": r"pixels: [12]?\d%\n.*features: [4-9]\d%",
    "where_invariance_sits": r"erm: neither\nirm: .* only\nleir: .*representation",
}

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr(sys, "argv", ["example"])
    monkeypatch.setenv("SKINV_DATA", str(tmp_path))
    write_heart_files(tmp_path / "heart", monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs_without_deprecations(page, monkeypatch, recwarn):
    monkeypatch.setattr("skinv._neural._planning._AUTO_STEPS", 20)
    monkeypatch.setattr(
        "skinv._auto._base.default_candidates",
        lambda problem, _, seed: default_candidates(problem, "quick", seed),
    )
    code = "".join(BLOCK.findall(page.read_text("utf-8")))
    with sklearn.config_context():  # undoes a page's own settings
        exec(compile(code, page.name, "exec"), {"__name__": "__main__"})
    assert not [w for w in recwarn if issubclass(w.category, FutureWarning)]


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem
)
def test_an_example_shows_what_it_claims(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    assert re.search(OUTPUTS[path.stem], capsys.readouterr().out)
