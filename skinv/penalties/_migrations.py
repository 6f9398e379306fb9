"""Update penalties as they are loaded from a file of an older release.

Saved files have a format number. Each call below gives a new parameter its default
value, in a penalty that was saved before format 3 introduced that parameter.
"""

from .._core._migration import added_attributes
from ._irm import IRM
from ._moments import Fishr
from ._risks import EQRM

# `normalize` says whether IRM divides its penalty by the risk and the output's size.
added_attributes(IRM, to=3, normalize="auto")
# `log_tail` is another way to give EQRM's quantile. With None, `quantile` is used.
added_attributes(EQRM, to=3, log_tail=None)
# `ema` is the decay of Fishr's moving average over steps. With 0, there is no average.
added_attributes(Fishr, to=3, ema=0.0)
