"""The training loop of the networks. It is the only code that imports skorch.

skorch is a library that wraps torch in scikit-learn's interface. An estimator calls
`train` with a network (`EncoderWithHead`), a penalty, the rows (`TrainingData`) and the
settings (`TrainingPlan`), and gets back a record of each epoch (`History`).

- `_train` sets up a fit, `_loop` runs it, and `_plan` defines its settings.
- `_data` turns rows into batches of tensors, and `_sampling` chooses each batch's rows.
- `_modules` defines the network, and `_sparse` a fast first layer for sparse inputs.
- `_forward` runs a batch through the network. `_intercepts` adds an offset for each
  environment to the output, which adjusts for label shift.
- `_callbacks` has skinv's skorch callbacks, and `_user_callbacks` checks the user's.
- `_history` averages each epoch's risks and penalties.

This file only gathers the names that the rest of skinv imports.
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
