"""What every report shares: its text, its page and its plots."""

from . import _migrations  # noqa: F401 (it registers its steps)
