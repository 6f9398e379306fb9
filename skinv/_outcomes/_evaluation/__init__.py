"""The standard metrics of each kind of target, by environment, with standard errors.

`evaluator_of(outcome)` returns the `Evaluator` for an outcome, or kind of target.
Validations and the checks of new batches get their metrics from it.
"""

from functools import singledispatch

from .._base import Outcome
from .._classes import Binary, Classes
from .._continuous import Continuous, MultiOutput
from .._counts import Counts
from .._survival import DiscreteTimeSurvival, Survival
from ._base import Evaluator
from ._classes import BinaryEvaluator, ClassesEvaluator
from ._continuous import MultiOutputEvaluator, RegressionEvaluator
from ._counts import CountsEvaluator
from ._survival import CurvesEvaluator, SurvivalEvaluator


@singledispatch
def evaluator_of(outcome: Outcome) -> Evaluator:
    """Return the evaluator that measures predictions of that outcome."""
    raise NotImplementedError(type(outcome))


evaluator_of.register(Classes, ClassesEvaluator)
evaluator_of.register(Binary, BinaryEvaluator)
evaluator_of.register(Continuous, RegressionEvaluator)
evaluator_of.register(MultiOutput, MultiOutputEvaluator)
evaluator_of.register(Counts, CountsEvaluator)
evaluator_of.register(Survival, SurvivalEvaluator)
evaluator_of.register(DiscreteTimeSurvival, CurvesEvaluator)
