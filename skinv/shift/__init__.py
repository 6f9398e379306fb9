"""How environments differ, and the search for shortcuts among those differences.

- `_describe` is the report. It draws on `_label_shift` for the target's distribution,
  on `_columns` and `_overlap` for the features', and on `_confounding` and `_leakage`.
- `_association` and `_curves` test whether a feature's association with the target
  changes, and `_survey` runs that test on a sample of a table.
- `_search` turns the result into shortcuts (`_shortcut`), with the help of Gaussian
  mixtures (`_sharpening` and `_mixture`).
- `_removable` decides whether the shortcuts may be removed. `_price` and `_probes`
  measure how much predictive power their removal costs.
- `_profile` sums up the training rows, to check new batches against.
"""

from . import _migrations, _shortcut  # noqa: F401 (saved files need their definitions)
from ._describe import ShiftDescription, describe_shift
from ._profile import _ReferenceProfile  # noqa: F401 (the automatic estimators use it)

__all__ = ["ShiftDescription", "describe_shift"]
