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
STEP = re.compile(r"(```python\n(.*?)```\n)(\n```text\n.*?```\n)?", re.DOTALL)


def refresh(page: Path) -> None:
    names: dict[str, Any] = {}

    def run(step: re.Match[str]) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(step[2], names)
        output = "".join(f"{s.rstrip()}\n" for s in printed.getvalue().splitlines())
        return step[1] + (output and f"\n```text\n{output}```\n")

    with TemporaryDirectory() as folder, contextlib.chdir(folder):
        page.write_text(STEP.sub(run, page.read_text("utf-8")), "utf-8")
        for picture in Path().glob("*.png"):
            shutil.copy(picture, DOCS / "results")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["hospitals", "survival", "sites", "paper", "text"]:
        refresh(DOCS / ("pretrained.md" if name == "text" else f"tutorial_{name}.md"))
