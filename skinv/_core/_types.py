"""The type aliases that several packages share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
# The user's y once an outcome has encoded it: class numbers, values, or named fields.
Target = NDArray[Any]
# The training rows and the test rows of one fold.
Split = tuple[Indices, Indices]
# An array, a sparse matrix, a data frame or a list of rows. They share no base class.
MatrixLike = Any
