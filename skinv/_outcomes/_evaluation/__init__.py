"""The standard metrics of each outcome, in every environment and with their errors."""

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
    """Return what measures predictions of that outcome."""
    raise NotImplementedError(type(outcome))


evaluator_of.register(Classes, ClassesEvaluator)
evaluator_of.register(Binary, BinaryEvaluator)
evaluator_of.register(Continuous, RegressionEvaluator)
evaluator_of.register(MultiOutput, MultiOutputEvaluator)
evaluator_of.register(Counts, CountsEvaluator)
evaluator_of.register(Survival, SurvivalEvaluator)
evaluator_of.register(DiscreteTimeSurvival, CurvesEvaluator)
