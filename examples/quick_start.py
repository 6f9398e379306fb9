"""Train on two sites, and predict at a third where a shortcut is reversed."""

from skinv import InvariantMLPClassifier
from skinv.datasets import make_spurious_classification

X, y, site = make_spurious_classification(random_state=0)
seen = site < 2

for penalty in ("erm", "irm"):
    model = InvariantMLPClassifier(penalty, hidden_layer_sizes=(32,), random_state=0)
    model.fit(X[seen], y[seen], groups=site[seen])
    print(f"{penalty}: {model.score(X[~seen], y[~seen]):.0%} at the new site")
