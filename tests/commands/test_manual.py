"""The shell examples of the manual's page run, and print what it shows."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "command_line.md").read_text("utf-8")


def blocks(language, page=PAGE):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")
def test_the_shell_examples_run():
    commands = """python() { "$PYTHON" "$@"; }
skinv() {
    case $1 in fit | validate | simplify) set -- "$@" --effort quick ;; esac
    python -m skinv "$@"
}
"""
    done = subprocess.run(
        ["sh", "-ec", commands + "".join(blocks("sh"))],
        env={**os.environ, "PYTHON": sys.executable, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith(*blocks("json"))
    assert Path("predictions.csv").read_text().startswith("patient,prediction,prob")
    assert "<html" in Path("report.html").read_text("utf-8")


def test_the_commands_in_the_readme_are_among_those_that_run():
    shell = "".join(blocks("sh", (ROOT / "README.md").read_text("utf-8")))
    commands = re.findall("^skinv .*", shell, re.MULTILINE)
    assert commands
    assert set(commands) <= set("".join(blocks("sh")).splitlines())
