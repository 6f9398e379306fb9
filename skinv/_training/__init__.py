"""The one training loop. Nothing outside this package knows skorch."""

from ._callbacks import WatchEncoder
from ._data import TrainingData, resolve_device
from ._modules import Network, make_mlp_encoder
from ._net import TrainingPlan, train
from ._sampling import balanced_counts, rows_per_environment
from ._sparse import SparseRows, suits_sparse_products

__all__ = [
    "Network",
    "SparseRows",
    "TrainingData",
    "TrainingPlan",
    "WatchEncoder",
    "balanced_counts",
    "make_mlp_encoder",
    "resolve_device",
    "rows_per_environment",
    "suits_sparse_products",
    "train",
]
