"""Save a model with joblib, load it, and train it further."""

import joblib

from skinv import InvariantMLPClassifier
from skinv.datasets import make_spurious_classification

X, y, groups = make_spurious_classification(900, random_state=0)
model = InvariantMLPClassifier("vrex", max_epochs=50).fit(X, y, groups=groups)
joblib.dump(model, "model.joblib")

# Loading a pickle runs code: only load files that you trust.
loaded = joblib.load("model.joblib")
print("Same predictions:", (loaded.predict(X) == model.predict(X)).all())

loaded.set_params(warm_start=True).fit(X, y, groups=groups)
print("Epochs in all:", len(loaded.history_))
