"""Penalties make the output invariant; the eraser makes the features invariant too."""

from sklearn.pipeline import make_pipeline

from skinv import InvariantMLPClassifier
from skinv.datasets import make_cmnist
from skinv.inspection import RepresentationDisplay, environment_report
from skinv.shortcuts import ShortcutEraser

train = make_cmnist("digits", random_state=0).train
fresh = make_cmnist("digits", random_state=1).train
rows = fresh.X[:8000], fresh.y[:8000], fresh.groups[:8000]

for penalty in ("erm", "irm", "leir"):
    model = InvariantMLPClassifier(
        penalty, hidden_layer_sizes=(32,), max_epochs=50, random_state=0
    )
    model.fit(train.X, train.y, groups=train.groups)
    print(f"{penalty}: {environment_report(model, *rows).diagnosis}")

eraser = ShortcutEraser(random_state=0)
model.set_params(penalty=None)
erased = make_pipeline(eraser.fit(train.X, train.y, train.groups), model)
model.fit(eraser.transform(train.X), train.y)
print(f"eraser: {environment_report(erased, *rows).diagnosis}")

RepresentationDisplay.from_estimator(erased, *rows).figure_.savefig(
    "representation.png"
)
