"""Model files that run no code when they are opened, in the format of skops."""

from __future__ import annotations

import os
import sys
from copy import deepcopy
from functools import cache
from pathlib import Path
from pickle import PicklingError
from typing import Any
from zipfile import ZIP_DEFLATED

from sklearn.base import BaseEstimator

from ._core._files import atomically
from ._core._stand_ins import with_stand_ins
from ._core._text import format_names
from ._withholding import withhold_old_levels
from .shortcuts import ShortcutReport

# Beside scikit-learn's and NumPy's own, a file may name just these. They hold numbers
# and text, and call nothing that a file chooses. A class that moves keeps its line.
_TRUSTED_BY_MODULE = {
    "numpy": "dtype",
    "skinv._auto._check": "_HeldOutScores",
    "skinv._auto._estimators": "AutoClassifier AutoRegressor",
    "skinv._auto._known": "_KnownSites _SiteCodes",
    "skinv._auto._survival": "AutoSurvival",
    "skinv._auto._unknown": "_Filler _Line",
    "skinv._core._stand_ins": "_StandIn",
    "skinv._erasure._maps": "_Alignment _Erasure _Projection",
    "skinv._neural._mlp": "InvariantMLPClassifier InvariantMLPRegressor",
    "skinv._outcomes._binary": "Binary",
    "skinv._outcomes._classes": "Multiclass",
    "skinv._outcomes._continuous": "Continuous HeavyTailed Median Transformed",
    "skinv._outcomes._counts": "Counts",
    "skinv._outcomes._course": "Course",
    "skinv._outcomes._estimates": "_Estimates",
    "skinv._outcomes._positive": "Positive",
    "skinv._outcomes._survival": "Survival",
    "skinv.adaptation._correction": "_Correction",
    "skinv.adaptation._estimators": "AdaptedClassifier AdaptedRegressor",
    "skinv.adaptation._factor": "AdaptedRate AdaptedSurvival",
    "skinv.adaptation._shift": "_Shift",
    "skinv.adaptation._steps": "Adaptation",
    "skinv.ensemble._anchor_boosting": (
        "AnchorBoostingClassifier AnchorBoostingRegressor"
    ),
    "skinv.ensemble._fold_mean": "_FoldMean",
    "skinv.ensemble._forest": "_ForestClassifier _ForestRegressor",
    "skinv.ensemble._hazards": "_Hazards",
    "skinv.ensemble._log_target": "_LogTarget",
    "skinv.ensemble._network": "_NetworkClassifier _NetworkRegressor",
    "skinv.ensemble._rates": "_BoostingRate _ForestRate _LinearRate",
    "skinv.ensemble._shifted": "_Shifted",
    "skinv.ensemble._tamed_target": "_TamedTarget",
    "skinv.inspection._simplified": (
        "SimplifiedClassifier SimplifiedRate SimplifiedRegressor SimplifiedSurvival"
    ),
    "skinv.inspection._terms": "_Terms",
    "skinv.linear_model._anchor": "AnchorClassifier AnchorRegressor",
    "skinv.linear_model._tempered": "_TemperedClassifier",
    "skinv.metrics._conformal": "_Conformal",
    "skinv.metrics._difficulty": "_Difficulty",
    "skinv.metrics._summary": "_ErrorSummary",
    "skinv.model_selection._split": (
        "ForwardEnvironmentSplit HoldOutEnvironment WithinEnvironmentKFold"
    ),
    "skinv.penalties._adversarial": "DANN",
    "skinv.penalties._base": "ERM",
    "skinv.penalties._irm": "IBIRM IRM",
    "skinv.penalties._kernel": "CLOvE LEIR MMD",
    "skinv.penalties._moments": "CORAL Fishr",
    "skinv.penalties._risks": "EQRM GroupDRO VREx",
    "skinv.preprocessing._cells": "Column",
    "skinv.preprocessing._columns": "_Categories _Dates _Numbers _Text",
    "skinv.preprocessing._encoder": "_TableEncoder",
    "skinv.preprocessing._features": "_Features",
    "skinv.preprocessing._views": "_Ramps _Straighten",
    "skinv.shift._shortcut": "_Shortcut",
    "skinv.shift._usual": "_Usual",
    "skinv.shortcuts._balanced": "ShortcutBalancedClassifier",
    "skinv.shortcuts._eraser": "ShortcutEraser",
    "skinv.shortcuts._report": "ShortcutReport",
    "skinv.shortcuts._site": "_Calibration _Retrained _SiteLink",
    "sklearn.model_selection._split": (
        "GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut "
        "LeavePGroupsOut LeavePOut PredefinedSplit RepeatedKFold "
        "RepeatedStratifiedKFold ShuffleSplit StratifiedGroupKFold StratifiedKFold "
        "StratifiedShuffleSplit TimeSeriesSplit"
    ),
    "skrub._string_encoder": "StringEncoder",
    "skrub._to_str": "ToStr",
}
TRUSTED = [
    f"{module}.{name}"
    for module, names in _TRUSTED_BY_MODULE.items()
    for name in names.split()
]
# scikit-learn's adapters to other array libraries, each of which imports its library.
_ADAPTERS = [
    f"sklearn.externals.array_api_compat.{name}" for name in ("cupy", "dask", "torch")
]


def save_model(model: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Save a fitted model in a file that runs no code when it is opened.

    It takes the automatic, adapted, simplified and MLP estimators, the eraser and the
    balanced classifier, alone or with scikit-learn's. A model that holds a class or a
    function of your own is refused, and needs ``joblib.dump``. Requests for metadata go
    back to their defaults.

    Parameters
    ----------
    model : estimator
    path : str or path
        By custom it ends in ``.skops``. It is written whole or not at all.

    See Also
    --------
    load_model : Opens it.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import mkdtemp
    >>> from skinv import load_model, save_model
    >>> from skinv.linear_model import AnchorRegressor
    >>> path = Path(mkdtemp(), "model.skops")
    >>> save_model(AnchorRegressor(1, alpha=0).fit([[0], [1]], [1, 3]), path)
    >>> load_model(path).predict([[2]]).round()
    array([5.])
    """
    model = deepcopy(model, parts := dict[int, Any]())
    withhold_old_levels(parts.values())
    for part in parts.values():  # a request points back at its owner, which skops can't
        if isinstance(part, BaseEstimator):
            vars(part).pop("_metadata_request", None)
        if isinstance(
            part, ShortcutReport
        ):  # these are single rows, with their targets
            part.tables["ends"] = []
    try:
        data = _skops().dumps(with_stand_ins(model), compression=ZIP_DEFLATED)
        reason = _foreign(data)
    except (AttributeError, PicklingError, RecursionError, TypeError) as error:
        reason = f"what skops can't store ({error})"
    if reason:
        raise ValueError(f"The model holds {reason}. Save it with joblib instead.")
    with atomically(Path(path)) as scratch:
        scratch.write_bytes(data)


def load_model(path: str | os.PathLike[str]) -> Any:
    """Open a file of `save_model`, unless it names a type that is not known to be safe.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    estimator

    See Also
    --------
    save_model : Writes it.

    Examples
    --------
    >>> from skinv import load_model
    >>> load_model("absent.skops")
    Traceback (most recent call last):
    FileNotFoundError: ...
    """
    data = Path(path).read_bytes()
    try:
        foreign = _foreign(data)
    except Exception as error:  # zipfile, zlib, json and skops each have their own
        raise ValueError(
            f"{path} is cut short or damaged, or is no .skops file ({error}). Copy it "
            "again."
        ) from error
    if foreign:
        raise ValueError(f"{path} is not opened, as it holds {foreign}.")
    try:
        return _skops().loads(data, trusted=TRUSTED)
    except ValueError as error:
        raise ValueError(f"{path} is not opened. {error}") from error
    except (ArithmeticError, AttributeError, EOFError, LookupError, TypeError) as error:
        raise ValueError(f"{path} is damaged ({error!r}). Copy it again.") from error


def _foreign(data: bytes) -> str:
    names = sorted(set(_skops().get_untrusted_types(data=data)).difference(TRUSTED))
    return f"types that skinv doesn't trust: {format_names(names)}" if names else ""


@cache
def _skops() -> Any:
    """Import skops, but not torch, which takes seconds and much memory.

    skops walks through all of scikit-learn's packages to list its estimators, and
    passes over any that can't be imported.
    """
    modules: dict[str, Any] = sys.modules
    hidden = [name for name in _ADAPTERS if name not in modules]
    modules.update(dict.fromkeys(hidden))
    try:
        import skops.io
    finally:
        for name in hidden:
            modules.pop(name, None)
    return skops.io
