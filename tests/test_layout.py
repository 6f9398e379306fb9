"""The package's shape: which way imports run, and what they load."""

import ast
import inspect
import re
import subprocess
import sys
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest

import skinv

ROOT = Path(skinv.__file__).parent
# From the top: a package may import those in later rows.
LAYERS = [
    ["__init__", "__main__"],
    ["_cli"],
    ["experiments", "_saving"],
    ["inspection", "_withholding"],
    ["validation"],
    ["_auto"],
    ["adaptation"],
    ["shortcuts"],
    ["model_selection"],
    ["metrics"],
    ["ensemble"],
    ["linear_model", "pretrained"],
    ["_neural"],
    ["penalties"],
    ["_kernels"],
    ["_erasure"],
    ["shift"],
    ["_inputs"],
    ["preprocessing"],
    ["_outcomes"],
    ["datasets", "_reporting"],
    ["_core"],
    ["exceptions"],
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
WITH_TORCH = {"experiments", "pretrained", "_neural", "penalties", "_kernels"}
PUBLIC = [skinv, *(import_module(f"skinv.{n}") for n in DEPTH if n[0] != "_")]


def imports():
    """Yield each file, its package in skinv, and a dotted name that it imports."""
    for path in ROOT.rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, parts[0], alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                given = "." * node.level + (node.module or "")
                module = resolve_name(given, ".".join(["skinv", *parts[:-1]]))
                yield from ((path, parts[0], f"{module}.{a.name}") for a in node.names)


def test_imports_run_one_way():
    for path, package, name in imports():
        library, target, *_ = *name.split("."), None
        if library == "skinv" and target not in (package, "__version__"):
            assert DEPTH[target] > DEPTH[package], f"{path} imports {name}"
        assert library != "torch" or package in WITH_TORCH, path
        assert library != "skorch" or package == "_neural", path


def test_one_module_knows_the_private_names_of_scikit_learn():
    users = {path for path, _, name in imports() if re.match(r"sklearn.*\._", name)}
    assert users == {ROOT / "_core" / "_sklearn.py"}


@pytest.mark.slow
def test_judging_an_ordinary_model_loads_no_torch():
    script = """
import sys
import skinv
assert "sklearn" not in sys.modules
from sklearn.linear_model import LogisticRegression

X, y, groups = skinv.datasets.make_spurious_classification(300, random_state=0)
model = skinv.freeze(LogisticRegression().fit(X, y))
skinv.metrics.environment_scores(model, X, y, groups)
skinv.inspection.describe_shift(X, y, groups)
skinv.model_selection.EnvironmentSearchCV(
    LogisticRegression(), {"C": [1]}, scoring=skinv.metrics.environment_scorer()
).fit(X, y, groups)
assert not {"torch", "skorch"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize("module", PUBLIC, ids=lambda module: module.__name__)
def test_every_public_name_shows_its_source(module):
    assert set(module.__all__) <= set(dir(module))
    for name in module.__all__:
        if not inspect.ismodule(value := getattr(module, name)):
            assert re.search(rf"(class|def) {name}\b", inspect.getsource(value))


KINDS = {"Binary", "Continuous", "Median", "Multiclass", "MultiOutput", "Positive"}
KINDS |= {"Counts", "DiscreteTimeSurvival", "Survival"}
TASKS = {"classification", "regression", "counts", "survival"}
# These choose candidates, or read what a user has asked for.
MAY_ASK = ["_outcomes/", "_auto/_candidates.py", "inspection/_compare.py", "_cli/"]


def asks_for_the_kind(node):
    if isinstance(node, ast.Compare):
        return any(getattr(part, "value", None) in TASKS for part in ast.walk(node))
    is_check = isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
    return is_check and any(getattr(p, "id", None) in KINDS for p in ast.walk(node))


def test_only_the_outcomes_ask_which_kind_of_target_there_is():
    asking = {
        path.relative_to(ROOT).as_posix()
        for path in ROOT.rglob("*.py")
        if any(map(asks_for_the_kind, ast.walk(ast.parse(path.read_text("utf-8")))))
    }
    assert "_outcomes/_resolve.py" in asking
    assert not [path for path in asking if not path.startswith(tuple(MAY_ASK))]
