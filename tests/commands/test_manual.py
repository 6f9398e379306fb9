"""The shell examples of the manual's page run, and print what it shows."""

import re
from pathlib import Path

import pytest

from tests.commands.helpers import use_linear_model

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "command_line.md").read_text("utf-8")
STEP = re.compile(
    r"^python - <<'END'\n(?P<script>(?:.*\n)*?)END$|^skinv (?P<command>.*)$",
    re.MULTILINE,
)


def blocks(language, page=PAGE):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL)


def shell_steps():
    """Yield each Python script and each command of the page. Nothing else may occur."""
    shell = "".join(blocks("sh")).replace("\\\n", " ")
    assert not STEP.sub("", shell).strip()
    yield from STEP.finditer(shell)


@pytest.mark.slow
def test_the_shell_examples_run(skinv, monkeypatch):
    """They run in this process, since a new one spends seconds on its imports."""
    for step in shell_steps():
        if step["script"]:
            exec(step["script"], {})
            continue
        command = step["command"]
        if command.startswith(("fit", "validate", "simplify")):
            command += " --effort quick"
        with monkeypatch.context() as patch:
            if command.startswith("validate"):  # test_models.py validates the blend
                use_linear_model(patch)
            printed = skinv(command)
        assert printed.err == ""
    assert [printed.out] == blocks("json")
    assert Path("predictions.csv").read_text().startswith("patient,prediction,prob")
    assert "<html" in Path("report.html").read_text("utf-8")


def test_the_commands_in_the_readme_are_among_those_that_run():
    shell = "".join(blocks("sh", (ROOT / "README.md").read_text("utf-8")))
    commands = re.findall("^skinv .*", shell, re.MULTILINE)
    assert commands
    assert set(commands) <= set("".join(blocks("sh")).splitlines())
