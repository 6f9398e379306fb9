"""Train a small CNN with LEIR, and transfer it. Pass "mnist" for the real digits."""

import sys

from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import nn

from skinv import InvariantNetClassifier, freeze
from skinv.datasets import make_10cmnist, make_cmnist


class CNN(nn.Sequential):
    def __init__(self, image_shape, channels=8, width=32):
        super().__init__(
            nn.Unflatten(1, image_shape),
            nn.Conv2d(3, channels, kernel_size=4, stride=2, bias=False),
            nn.ReLU(),
            nn.Flatten(),
            nn.LazyLinear(width, bias=False),
            nn.ReLU(),
        )


source = sys.argv[1] if len(sys.argv) > 1 else "digits"
data, ten = make_cmnist(source, random_state=0), make_10cmnist(source, random_state=0)

model = InvariantNetClassifier(
    CNN,
    "leir",
    encoder_params={"image_shape": data.image_shape},
    max_epochs=60,
    verbose=True,
    random_state=0,
)
model.fit(data.train.X, data.train.y, groups=data.train.groups)
print(f"CMNIST test: {model.score(data.test.X, data.test.y):.0%}")

transfer = make_pipeline(freeze(model), LogisticRegression(C=0.03))
transfer.fit(ten.train.X, ten.train.y)
print(f"10CMNIST test: {transfer.score(ten.test.X, ten.test.y):.0%}")
