"""The names that stand for penalties."""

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
    """Tell whether this is a penalty object or the name of one."""
    return isinstance(penalty, Penalty) or (
        isinstance(penalty, str) and penalty in PENALTIES
    )


def resolve_penalty(penalty: object) -> Penalty:
    """Return the object that a name stands for, or the object itself."""
    if not is_penalty(penalty):
        raise ValueError(
            f"Unknown penalty {penalty!r}. The 'penalty' parameter must be None, one "
            f"of {', '.join(map(repr, PENALTIES))}, or an instance of "
            "skinv.penalties.Penalty such as LEIR()."
        )
    return penalty if isinstance(penalty, Penalty) else PENALTIES[str(penalty)]()
