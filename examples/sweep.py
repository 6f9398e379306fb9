"""Choose the penalty's weight without a test environment."""

from skinv import InvariantMLPClassifier
from skinv.datasets import make_spurious_classification
from skinv.metrics import extrapolation_scorer
from skinv.model_selection import EnvironmentSearchCV

X, y, site = make_spurious_classification(12_000, random_state=0)
seen = site < 2

search = EnvironmentSearchCV(
    InvariantMLPClassifier(
        "irm", hidden_layer_sizes=(16,), max_epochs=200, random_state=0
    ),
    {"penalty_weight": [0, 1, 1e4]},
    scoring={"accuracy": "accuracy", "extrapolation": extrapolation_scorer()},
    refit="extrapolation",
    n_iter=3,
    cv=2,
).fit(X[seen], y[seen], groups=site[seen])

results = search.cv_results_
print("Accuracy would pick", results["params"][results["rank_test_accuracy"].argmin()])
print("Extrapolation picks", search.best_params_)
print(f"At the new site: {search.best_estimator_.score(X[~seen], y[~seen]):.0%}")
