"""The training loop of the networks. Nothing outside this package knows skorch.

An estimator hands `train` a network (`EncoderWithHead`), a penalty, the rows
(`TrainingData`) and the settings (`TrainingPlan`).
"""

from ._callbacks import WatchEncoder
from ._data import TrainingData, resolve_device
from ._forward import forward_pass, predict_rows
from ._intercepts import EnvironmentIntercepts
from ._modules import (
    EncoderWithHead,
    cast_for_encoder,
    effective_weight,
    encode,
    encoder_dtype,
    make_mlp_encoder,
    plain_torch,
)
from ._plan import History, TrainingPlan
from ._sampling import BalancedSampler, rows_per_environment
from ._sparse import SparseRows, suits_sparse_products, to_sparse_rows
from ._train import train
from ._user_callbacks import UserCallback, check_warm_start_callbacks, has_unfreezer

__all__ = [
    "BalancedSampler",
    "EncoderWithHead",
    "EnvironmentIntercepts",
    "History",
    "SparseRows",
    "TrainingData",
    "TrainingPlan",
    "UserCallback",
    "WatchEncoder",
    "cast_for_encoder",
    "check_warm_start_callbacks",
    "effective_weight",
    "encode",
    "encoder_dtype",
    "forward_pass",
    "has_unfreezer",
    "make_mlp_encoder",
    "plain_torch",
    "predict_rows",
    "resolve_device",
    "rows_per_environment",
    "suits_sparse_products",
    "to_sparse_rows",
    "train",
]
