"""The steps that bring this package's saved objects up to today's format."""

from .._core._migration import added_attributes
from ._irm import IRM
from ._moments import Fishr
from ._risks import EQRM

added_attributes(IRM, to=3, normalize="auto")
added_attributes(EQRM, to=3, log_tail=None)
added_attributes(Fishr, to=3, ema=0.0)
