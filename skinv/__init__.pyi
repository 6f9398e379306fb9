from . import adaptation as adaptation
from . import datasets as datasets
from . import ensemble as ensemble
from . import exceptions as exceptions
from . import experiments as experiments
from . import inspection as inspection
from . import linear_model as linear_model
from . import metrics as metrics
from . import model_selection as model_selection
from . import penalties as penalties
from . import preprocessing as preprocessing
from . import pretrained as pretrained
from . import shortcuts as shortcuts
from ._auto import AutoClassifier as AutoClassifier
from ._auto import AutoRegressor as AutoRegressor
from ._core._transfer import freeze as freeze
from ._core._transfer import make_transfer_pipeline as make_transfer_pipeline
from ._neural import InvariantMLPClassifier as InvariantMLPClassifier
from ._neural import InvariantMLPRegressor as InvariantMLPRegressor
from ._neural import InvariantNetClassifier as InvariantNetClassifier
from ._neural import InvariantNetRegressor as InvariantNetRegressor
from .adaptation import adapt as adapt
from .shortcuts import find_shortcuts as find_shortcuts
from .validation import validate as validate
from .validation import validate_predictions as validate_predictions

__version__: str
