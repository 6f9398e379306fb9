"""Define a penalty outside the package, and sweep its parameter."""

from skinv import InvariantMLPClassifier
from skinv.datasets import make_spurious_classification
from skinv.metrics import extrapolation_scorer
from skinv.model_selection import EnvironmentSearchCV
from skinv.penalties import Penalty


class RiskSpread(Penalty):
    """The mean distance of the environments' risks from their mean, to a power."""

    default_weight = 1000.0

    def __init__(self, power=2.0):
        self.power = power

    def forward(self, batch):
        return (batch.risks - batch.risks.mean()).abs().pow(self.power).mean()


X, y, site = make_spurious_classification(9000, random_state=0)
seen = site < 2
search = EnvironmentSearchCV(
    InvariantMLPClassifier(
        RiskSpread(), hidden_layer_sizes=(16,), max_epochs=200, random_state=0
    ),
    {"penalty__power": [2.0, 6.0]},
    scoring=extrapolation_scorer(),
    n_iter=2,
    cv=2,
).fit(X[seen], y[seen], groups=site[seen])
print(search.best_params_)
print(f"At the new site: {search.best_estimator_.score(X[~seen], y[~seen]):.0%}")
