"""Where downloaded data sets are kept."""

import os
from pathlib import Path

TIMEOUT = 30  # seconds of silence before a download is given up


def get_data_home(data_home: str | os.PathLike[str] | None = None) -> Path:
    return Path(
        data_home or os.environ.get("SKINV_DATA") or "~/skinv_data"
    ).expanduser()
