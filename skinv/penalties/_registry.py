"""The names that stand for penalties, as in ``InvariantMLPClassifier("irm")``.

The networks, the search spaces and ``skinv reproduce`` look the names up here.
"""

from collections.abc import Callable
from functools import partial

from ._adversarial import DANN
from ._base import ERM, Penalty
from ._irm import IBIRM, IRM
from ._kernel import LEIR, MMD, CLOvE
from ._moments import CORAL, Fishr
from ._risks import EQRM, GroupDRO, VREx

PENALTIES: dict[str, Callable[[], Penalty]] = {
    "erm": ERM,
    "leir": LEIR,
    "irm": IRM,
    "mmd-rep": partial(MMD, layer="representation"),
    "mmd-logit": partial(MMD, layer="output"),
    "clove": CLOvE,
    "vrex": VREx,
    "groupdro": GroupDRO,
    "eqrm": EQRM,
    "coral": CORAL,
    "fishr": Fishr,
    "ib-irm": IBIRM,
    "dann": DANN,
}


def is_penalty(penalty: object) -> bool:
    """Return whether the argument is a `Penalty`, or the name of a penalty."""
    if isinstance(penalty, str):
        return penalty in PENALTIES
    return isinstance(penalty, Penalty)


def resolve_penalty(penalty: object) -> Penalty:
    """Return a new penalty for a name, or the penalty object itself."""
    if isinstance(penalty, Penalty):
        return penalty
    if isinstance(penalty, str) and penalty in PENALTIES:
        return PENALTIES[penalty]()
    raise ValueError(
        f"Unknown penalty {penalty!r}. The 'penalty' parameter must be None, one "
        f"of {', '.join(map(repr, PENALTIES))}, or an instance of "
        "skinv.penalties.Penalty such as LEIR()."
    )
