"""The one training loop. Nothing outside this package knows skorch."""

from ._callbacks import WatchEncoder
from ._compatibility import refuse_loading, thaws
from ._data import TrainingData, resolve_device
from ._forward import predict_rows
from ._intercepts import EnvironmentIntercepts
from ._modules import EncoderWithHead, effective_weight, make_mlp_encoder, plain_torch
from ._plan import TrainingPlan
from ._sampling import rows_per_environment
from ._sparse import SparseRows, suits_sparse_products
from ._train import train

__all__ = [
    "EncoderWithHead",
    "EnvironmentIntercepts",
    "SparseRows",
    "TrainingData",
    "TrainingPlan",
    "WatchEncoder",
    "effective_weight",
    "make_mlp_encoder",
    "plain_torch",
    "predict_rows",
    "refuse_loading",
    "resolve_device",
    "rows_per_environment",
    "suits_sparse_products",
    "thaws",
    "train",
]
