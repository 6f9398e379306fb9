"""Save and load the commands' model files.

A file that ends in .skops is in skinv's safe format, which runs no code when it is
loaded. Any other is a joblib pickle.
"""

from copy import deepcopy
from pathlib import Path

import joblib
from sklearn.base import BaseEstimator

from .._core._files import atomically
from .._outcomes import estimator_task
from .._saving import load_model, save_model
from .._withholding import withhold_old_levels

_PICKLE_START = b"\x80"


def save(model: BaseEstimator, path: Path) -> None:
    """Write the file whole or not at all."""
    if _is_skops(path):
        save_model(model, path)
        return
    # A model from an old release may hold people's names as levels. They are taken out
    # of a copy, whose parts are what deepcopy has memoised.
    parts: dict[int, object] = {}
    model = deepcopy(model, parts)
    withhold_old_levels(parts.values())
    with atomically(path) as scratch:
        joblib.dump(model, scratch)


def load(path: Path) -> BaseEstimator:
    """Return the file's model, which must be a predictor that knows its columns."""
    model = load_model(path) if _is_skops(path) else _unpickle(path)
    is_predictor = isinstance(model, BaseEstimator) and estimator_task(model) != "auto"
    if not (is_predictor and hasattr(model, "feature_names_in_")):
        raise ValueError(
            f"{path} holds no model that was fitted on named columns. Make one with "
            "skinv fit, or fit it on a data frame."
        )
    return model


def _is_skops(path: Path) -> bool:
    """Go by the ending alone, so that no such file is ever unpickled."""
    return path.suffix.lower() == ".skops"


def _unpickle(path: Path) -> object:
    with path.open("rb") as file:
        try:
            return joblib.load(file)
        except Exception as error:  # a damaged pickle can raise anything
            file.seek(0)
            advice = "It may be cut off or damaged, so copy it again."
            if file.read(1) not in (_PICKLE_START, b""):  # perhaps it is the table
                advice = "Name the file that skinv fit saved first, and then the table."
            raise ValueError(
                f"{path} can't be loaded as a model ({error!r:.200}). {advice}"
            ) from error
