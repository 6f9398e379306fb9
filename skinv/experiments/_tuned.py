"""Make the experiments' networks from settings that are plain JSON.

`reproduce` stores settings in this form in its records. The settings that it selected
on Colored MNIST ship in ``tuned.json``, from which `tuned_estimator` reads them.
"""

import json
from importlib.resources import files
from typing import Any

from .._neural import InvariantMLPClassifier

# Arguments for a network's set_params, such as {"penalty": "irm", "l2_weight": 0.001}.
Settings = dict[str, Any]


def paper_network(**params: Any) -> InvariantMLPClassifier:
    """Return a network that trains as the paper's does, without skinv's additions."""
    # By default skinv adjusts for label shift, which the paper doesn't do.
    return InvariantMLPClassifier(label_shift=None, **params)


def make_estimator(settings: Settings) -> InvariantMLPClassifier:
    """Return an unfitted `paper_network` with these settings."""
    params = dict(settings)
    for name, value in settings.items():
        if isinstance(value, list):  # JSON has turned a tuple into a list
            params[name] = tuple(value)
    return paper_network().set_params(**params)


def tuned_estimator(name: str) -> InvariantMLPClassifier:
    """Return an unfitted estimator with the settings selected on Colored MNIST.

    The settings are those that ``skinv reproduce --preset cpu`` selected, and may
    improve between releases. A penalty's settings were selected by the paper's rule,
    which takes the lower of the training and test accuracies, and so sees the test
    environment. The settings of "leir-transfer" were selected on 10CMNIST's validation
    rows. The numbers of epochs suit 50,000 rows, so on other data start from the
    estimators' defaults.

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
