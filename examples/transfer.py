"""Freeze an invariant encoder, and reuse it on a task without environment labels."""

from sklearn.linear_model import LogisticRegression

from skinv import InvariantMLPClassifier, make_transfer_pipeline
from skinv.datasets import make_10cmnist, make_cmnist

train = make_cmnist("digits", random_state=0).train
model = InvariantMLPClassifier(
    "leir",
    erasing=True,
    hidden_layer_sizes=(64,),
    encoder_bias=False,
    max_epochs=40,
    random_state=0,
)
model.fit(train.X, train.y, groups=train.groups)

# Here colour gives the class away in training, and misleads in the test.
ten = make_10cmnist("digits", random_state=0)
X, y = ten.train.X[:5000], ten.train.y[:5000]
for name, learner in [
    ("on pixels", LogisticRegression()),
    ("on invariant features", make_transfer_pipeline(model, normalize=True)),
]:
    print(f"A probe {name}: {learner.fit(X, y).score(ten.test.X, ten.test.y):.0%}")
