"""A penalty makes the output invariant. LEIR with erasing makes the features so too."""

from skinv import InvariantMLPClassifier
from skinv.datasets import make_cmnist
from skinv.inspection import RepresentationDisplay, environment_report

train = make_cmnist("digits", random_state=0).train
fresh = make_cmnist("digits", random_state=1).train
rows = fresh.X[:8000], fresh.y[:8000], fresh.groups[:8000]

for penalty, erasing in ("erm", False), ("irm", False), ("leir", True):
    model = InvariantMLPClassifier(
        penalty,
        erasing=erasing,
        hidden_layer_sizes=(32,),
        max_epochs=50,
        random_state=0,
    )
    model.fit(train.X, train.y, groups=train.groups)
    print(f"{penalty}: {environment_report(model, *rows).diagnosis}")

RepresentationDisplay.from_estimator(model, *rows).figure_.savefig("representation.png")
