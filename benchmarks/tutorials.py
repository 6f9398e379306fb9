"""Run the tutorials, and write their output and pictures back into the manual.

    python -m benchmarks.tutorials [hospitals] [survival] [sites] [paper] [text]

A block of text that directly follows a block of code is that code's output.
"""

import contextlib
import io
import re
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

DOCS = Path(__file__).resolve().parents[1] / "docs"
TUTORIALS = {
    "hospitals": DOCS / "tutorial_hospitals.md",
    "survival": DOCS / "tutorial_survival.md",
    "sites": DOCS / "tutorial_sites.md",
    "paper": DOCS / "tutorial_paper.md",
    "text": DOCS / "pretrained.md",
}
STEP = re.compile(
    r"(?P<block>```python\n(?P<code>.*?)```\n)(\n```text\n(?P<output>.*?)```\n)?",
    re.DOTALL,
)


def refresh(page: Path) -> None:
    names: dict[str, Any] = {}

    def run(step: re.Match[str]) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(step["code"], names)
        output = "".join(f"{s.rstrip()}\n" for s in printed.getvalue().splitlines())
        if not output:
            return step["block"]
        return f"{step['block']}\n```text\n{output}```\n"

    with TemporaryDirectory() as folder, contextlib.chdir(folder):
        page.write_text(STEP.sub(run, page.read_text("utf-8")), "utf-8")
        for picture in Path().glob("*.png"):
            shutil.copy(picture, DOCS / "results")


if __name__ == "__main__":
    for name in sys.argv[1:] or TUTORIALS:
        refresh(TUTORIALS[name])
