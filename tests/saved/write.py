"""Save one model of each estimator in the current format, with its outputs.

Run it once after raising FORMAT_VERSION. Files of earlier formats never change.
"""

from pathlib import Path

import joblib
from torch import nn

import skinv
from skinv._persistence import FORMAT_VERSION
from skinv.datasets import make_spurious_classification
from skinv.penalties import LEIR

if __name__ == "__main__":
    folder = Path(__file__).parent / f"format-{FORMAT_VERSION}"
    folder.mkdir()
    X, y, groups = make_spurious_classification(24, random_state=0)
    encoder = nn.Sequential(nn.Linear(5, 3), nn.BatchNorm1d(3), nn.Tanh())
    for model in (
        skinv.InvariantMLPClassifier(LEIR(gamma=0.5), hidden_layer_sizes=(4,)),
        skinv.InvariantMLPRegressor("irm", hidden_layer_sizes=(4,)),
        skinv.InvariantNetClassifier(encoder, "vrex"),
        skinv.InvariantNetRegressor(encoder, "leir"),
    ):
        model.set_params(max_epochs=4, random_state=0).fit(X, y, groups)
        methods = [
            m for m in ("predict", "predict_proba", "transform") if hasattr(model, m)
        ]
        outputs = {method: getattr(model, method)(X) for method in methods}
        saved = {"model": model, "X": X, "y": y, "groups": groups, "outputs": outputs}
        joblib.dump(saved, folder / f"{type(model).__name__}.joblib")
