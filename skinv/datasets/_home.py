"""What the functions that download a data set share: its folder, and a timeout."""

import os
from pathlib import Path

# Seconds of silence before a download is given up: long enough for a slow server, and
# short enough to report a blocked network soon.
TIMEOUT = 30


def get_data_home(data_home: str | os.PathLike[str] | None = None) -> Path:
    """Return the given folder, or else ``$SKINV_DATA``, or else ``~/skinv_data``."""
    folder = data_home or os.environ.get("SKINV_DATA") or "~/skinv_data"
    return Path(folder).expanduser()
