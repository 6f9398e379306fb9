"""Public names are documented, and those that users call have an example."""

import doctest
import inspect
import pkgutil
import pydoc
import re
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString
from sklearn.base import BaseEstimator

import skinv

DOCS = Path(__file__).parents[1] / "docs"
EXPORTED = [getattr(skinv, name) for name in skinv.__all__]
PACKAGES = [skinv, *filter(inspect.ismodule, EXPORTED)]
NAMES = [
    f"{package.__name__}.{name}"
    for package in PACKAGES
    for name in package.__all__
    if not inspect.ismodule(getattr(package, name))
]
# The reference shows a name that two packages export only once, under skinv itself.
DOCUMENTED = [
    name
    for name in NAMES
    if name.count(".") == 1 or name.split(".")[-1] not in skinv.__all__
]


def sections(name):
    # Unlike inspect.getdoc, __doc__ is never a base class's.
    return NumpyDocString(inspect.cleandoc(pkgutil.resolve_name(name).__doc__))


def is_function_or_estimator(name):
    found = pkgutil.resolve_name(name)
    return inspect.isfunction(found) or issubclass(found, BaseEstimator)


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_public_name_has_a_summary(name):
    (summary,) = sections(name)["Summary"]
    assert summary.endswith(".")


@pytest.mark.parametrize("name", [*filter(is_function_or_estimator, DOCUMENTED)])
def test_a_function_or_an_estimator_has_an_example(name):
    text = "\n".join(sections(name)["Examples"])
    examples = doctest.DocTestParser().get_examples(text)
    assert any(example.want for example in examples), "No example shows a result."


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_see_also_section_names_what_exists(name):
    package = name.rpartition(".")[0]
    neighbours = [
        neighbour if "." in neighbour else f"{package}.{neighbour}"
        for entry, _ in sections(name)["See Also"]
        for neighbour, _ in entry
    ]
    for neighbour in neighbours:
        assert pkgutil.resolve_name(neighbour) is not pkgutil.resolve_name(name)
        assert neighbour in NAMES or not neighbour.startswith("skinv.")


def test_the_reference_covers_every_public_name():
    text = (DOCS / "reference.rst").read_text("utf-8")
    covered = set(re.findall(r"^\.\. auto\w+:: (\S+)", text, re.MULTILINE))
    for name in DOCUMENTED:
        assert {name, name.rpartition(".")[0]} & covered, name


@pytest.mark.parametrize("name", DOCUMENTED)
def test_help_shows_no_private_type_of_numpy(name):
    text = pydoc.render_doc(pkgutil.resolve_name(name), renderer=pydoc.plaintext)
    assert not re.search(r"numpy\._typing|numpy\.dtype\[", text)
