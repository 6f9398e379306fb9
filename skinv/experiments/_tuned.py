"""Estimators from settings that are plain JSON."""

import json
from importlib.resources import files
from typing import Any

from .._neural import InvariantMLPClassifier

Settings = dict[str, Any]


def paper_network(**params: Any) -> InvariantMLPClassifier:
    """Return a network that trains as the paper's does, without skinv's additions."""
    return InvariantMLPClassifier(label_shift=None, **params)


def make_estimator(settings: Settings) -> InvariantMLPClassifier:
    params = {k: tuple(v) if isinstance(v, list) else v for k, v in settings.items()}
    return paper_network().set_params(**params)


def tuned_estimator(name: str) -> InvariantMLPClassifier:
    """Return an unfitted estimator with the settings selected on Colored MNIST.

    They are those of ``skinv reproduce --preset cpu``, and may improve between
    releases. Each penalty's were selected by the paper's rule, which sees the test
    environment; those of "leir-transfer" on 10CMNIST's validation colours. They count
    epochs for 50,000 rows, so on other data start from the estimators' defaults.

    Parameters
    ----------
    name : str
        The name of a penalty, or "leir-transfer" for the encoder that transfers best
        through ``make_transfer_pipeline(..., normalize=True)``.

    Returns
    -------
    InvariantMLPClassifier

    See Also
    --------
    reproduce : Runs the selection.
    skinv.InvariantMLPClassifier : The estimator, whose defaults suit other data.

    References
    ----------
    Eyre, Zemel and Creager, "Towards environment-invariant representation learning for
    robust task transfer", ICML Workshop on Spurious Correlations, Invariance, and
    Stability, 2022.

    Examples
    --------
    >>> from skinv.experiments import tuned_estimator
    >>> tuned_estimator("irm").penalty
    'irm'
    """
    tuned = json.loads(files(__package__).joinpath("tuned.json").read_text("utf-8"))
    if not isinstance(name, str) or name not in tuned:
        raise ValueError(
            f"There are no tuned settings for {name!r}. Choose one of "
            f"{', '.join(map(repr, tuned))}."
        )
    return make_estimator(tuned[name])
