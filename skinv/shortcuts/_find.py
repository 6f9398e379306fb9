"""`find_shortcuts`, the public function that searches a user's data for shortcuts.

It only reads the arguments. The package ``shift`` tests the associations and the
confounding, and ``_report.py`` runs the search and writes the report.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from .._core._sklearn import take_rows
from .._core._subjects import MIN_CELL_SIZE
from .._core._types import MatrixLike
from .._inputs import Inputs
from .._reporting._noun import column_name
from .._reporting._small_cells import check_min_cell_size
from ..preprocessing import read_table
from ..shift._columns import warn_of_diagnostics
from ..shift._confounding import find_confounding
from ..shift._survey import Survey
from ._pictures import read_image_shape
from ._report import search_and_describe
from ._result import ShortcutReport


def find_shortcuts(
    X: MatrixLike,
    y: ArrayLike,
    groups: ArrayLike,
    *,
    subjects: ArrayLike | None = None,
    task: str = "auto",
    image_shape: tuple[int, ...] | None = None,
    min_cell_size: int = MIN_CELL_SIZE,
    random_state: int | np.random.RandomState | None = 0,
) -> ShortcutReport:
    """Find the features whose association with the target changes by environment.

    Such a shortcut helps in the known environments, and may mislead in the next. It can
    be one column, or a direction across many, such as an image's colour. Each column
    and each of the first 20 principal components is tested for such a change. Testing
    more components would make each test less sensitive. Where the environments don't
    differ, at most about 4 runs in 100 report a shortcut.

    The environment itself is a shortcut if the target differs between environments and
    the features reveal them. The report calls that confounding.

    Parameters
    ----------
    X : data frame, array-like or sparse matrix
        A raw table, pixels or embeddings. If it has over 60,000 rows, 40 million cells
        or 300 environments, a sample is searched, to limit the time and the memory.
    y : array-like of shape (n_samples,)
    groups : array-like of shape (n_samples,)
        Each row's environment.
    subjects : array-like of shape (n_samples,), default=None
        Who each row is about, as in `skinv.validate`.
    task : {"auto", "classification", "regression"}, default="auto"
    image_shape : tuple of int, default=None
        The shape in which to draw a row as an image: (height, width), with 1, 3 or 4
        channels before or after. It is not needed if X holds unflattened images.
    min_cell_size : int, default=5
        The page and the printed report withhold any figure that rests on fewer subjects
        than this, or from which such a figure could be worked out. ``to_frame`` keeps
        all figures. The page shows single rows' targets and images only if this is 1.
    random_state : int, RandomState or None, default=0
        Seeds the sample.

    Returns
    -------
    ShortcutReport

    See Also
    --------
    skinv.shortcuts.ShortcutBalancedClassifier : Trains a classifier that ignores them.
    skinv.inspection.describe_shift : The other ways in which environments differ.

    Examples
    --------
    >>> from skinv import find_shortcuts
    >>> from skinv.datasets import make_spurious_classification
    >>> report = find_shortcuts(*make_spurious_classification(random_state=0))
    >>> report.found, report.columns
    (True, ['x4'])
    """
    min_cell_size = check_min_cell_size(min_cell_size)
    # Several outputs are read only so that `check_single` can refuse them clearly.
    labels = Inputs(X, y, groups, subjects=subjects).read(
        "find_shortcuts", task, several_outputs=True
    )
    labels.check_single()
    # Exact copies of a row count as one subject, or they would pass for independent
    # evidence of a change.
    labels.sites = labels.sites.with_duplicates(X, labels.target)
    image_shape = read_image_shape(image_shape, X)

    # The survey encodes a sample of the rows, and tests each feature's association.
    survey = Survey.of(X, labels, check_random_state(random_state))
    if hasattr(X, "columns"):
        # The survey does not warn of cells that were hard to parse, so warn here.
        warn_of_diagnostics(read_table(take_rows(X, survey.rows)).diagnostics)
    confounding = find_confounding(X, labels, check_random_state(random_state))
    return search_and_describe(
        survey,
        confounding,
        image_shape,
        min_cell_size=min_cell_size,
        groups_name=column_name(groups),
    )
