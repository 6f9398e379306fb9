"""Tell a cause of the target from an effect of it, with a linear IRM regressor."""

from skinv import InvariantMLPRegressor
from skinv.datasets import make_spurious_regression

X, y, groups = make_spurious_regression(random_state=0)

for penalty in ("erm", "irm"):
    model = InvariantMLPRegressor(penalty, hidden_layer_sizes=(), random_state=0)
    cause, effect = model.fit(X, y, groups=groups).coefs_[0].ravel()
    print(f"{penalty}: {cause:.2f} on the cause, {effect:.2f} on the effect")
