"""Copy a finished run of the cpu preset into the docs and the tuned settings.

    python -m benchmarks.publish DIR

DIR is the output folder of ``skinv reproduce --preset cpu``. A method's tuned settings
are those that its first rule of selection picked.
"""

import shutil
import sys
from pathlib import Path

from skinv.experiments._presets import METHODS, UNTUNED
from skinv.experiments._store import read_records, write_json

ROOT = Path(__file__).parents[1]


def main(folder: Path) -> None:
    results = ROOT / "docs" / "results"
    shutil.copytree(folder / "records", results / "records", dirs_exist_ok=True)
    for name in ("tables.md", "figure1.png", "figure2.png"):
        shutil.copy(folder / name, results)
    records = read_records(results)
    tuned = {
        method: next(iter(records[method]["selected"].values()))
        for method in METHODS
        if method in records and method not in ("scratch", *UNTUNED)
    }
    write_json(ROOT / "skinv" / "experiments" / "tuned.json", tuned)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
