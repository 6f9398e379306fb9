"""The estimators around a user's own torch encoder."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from torch import nn

from skinv import InvariantNetClassifier, InvariantNetRegressor, make_transfer_pipeline
from skinv.metrics import environment_scorer
from skinv.model_selection import EnvironmentSearchCV


class CNN(nn.Sequential):
    def __init__(self, channels=2):
        super().__init__(
            nn.Conv2d(1, channels, 3),
            nn.BatchNorm2d(channels),
            nn.ReLU(),
            nn.Dropout(0.5),
        )


@pytest.fixture
def images():
    X = np.random.default_rng(0).normal(size=(120, 1, 4, 4))
    return X, X[:, 0, 0, 0] > 0, np.arange(120) % 2


def net(encoder=CNN, model=InvariantNetClassifier, **params):
    return model(encoder, **{"max_epochs": 4, "random_state": 0, **params})


@pytest.mark.parametrize("model", [InvariantNetClassifier, InvariantNetRegressor])
def test_an_instance_is_never_changed(images, model):
    encoder = CNN()
    encoder[0].bias.requires_grad_(False)
    before = deepcopy(encoder.state_dict())
    fitted = net(encoder, model).fit(*images)
    torch.testing.assert_close(encoder.state_dict(), before, rtol=0, atol=0)
    assert encoder.training
    assert not torch.equal(fitted.encoder_[0].weight, encoder[0].weight)
    assert torch.equal(fitted.encoder_[0].bias, encoder[0].bias)


def test_dropout_and_batch_norm_train_but_do_not_predict(images):
    X = images[0]
    model = net(early_stopping=True, warmup_epochs=3).fit(*images)
    assert model.encoder_[1].num_batches_tracked == 4
    assert model.transform(X).shape == (120, 8)
    assert_allclose(model.transform(X[:1]), model.transform(X)[:1], atol=1e-6)
    assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X)
    )


def test_a_seed_reproduces_in_threads_and_spares_global_state(images):
    def fit(seed):
        return net(random_state=seed).fit(*images).predict_proba(images[0])

    before = torch.get_rng_state()
    with ThreadPoolExecutor(3) as pool:
        first, second, other = pool.map(fit, [0, 0, 1])
    assert torch.equal(torch.get_rng_state(), before)
    assert_array_equal(first, second)
    assert not np.allclose(first, other)


@pytest.mark.slow
def test_a_class_has_searchable_parameters(images):
    model = net()
    assert model.get_params()["encoder__channels"] == 2
    assert clone(model.set_params(encoder__channels=3)).encoder_params == {
        "channels": 3
    }
    search = EnvironmentSearchCV(
        model,
        {"encoder__channels": [1, 4]},
        scoring=environment_scorer(),
        n_iter=2,
        cv=2,
    ).fit(*images)
    width = 4 * search.best_params_["encoder__channels"]
    assert make_transfer_pipeline(search).fit(*images[:2])[-1].n_features_in_ == width


def test_integers_are_token_ids_only_for_embeddings(images):
    X, y, groups = images
    pixels = (X > 0).astype(np.uint8)
    assert_array_equal(
        net().fit(pixels, y, groups).coefs_[0],
        net().fit(pixels.astype(float), y, groups).coefs_[0],
    )
    tokens = pixels.reshape(120, 16)
    model = net(
        nn.Embedding(2, 3), penalty="erm", max_epochs=50, learning_rate=0.1
    ).fit(tokens, y, groups)
    assert model.score(tokens, y) == 1


def test_warm_start_continues_from_the_trained_encoder(images):
    model = net(warm_start=True).fit(*images)
    first = model.encoder_
    assert model.fit(*images).encoder_[1].num_batches_tracked == 8
    assert first[1].num_batches_tracked == 4


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (net(nn.Linear(7, 2)), r"failed on rows of shape \(1, 4, 4\)"),
        (net(nn.Sequential(nn.Flatten(1, 2), nn.GRU(4, 2))), "one tensor"),
        (net(nn.Flatten()), "never act"),
        (net(CNN(), encoder_params={"channels": 3}), "already built"),
    ],
)
def test_unsuitable_encoders(images, model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*images)
