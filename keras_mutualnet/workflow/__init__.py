"""From labelled images to a folder of deployable files, in steps that survive interruption.

The `keras-mutualnet` commands are thin calls of what is here.
"""

from .augmentation import augmented
from .demo import DEMO_SETTINGS
from .plain import export_model, inspect_model, prune_model
from .prediction import Prediction, predict
from .run import Run
from .settings import RunSettings

__all__ = [
    "DEMO_SETTINGS",
    "Prediction",
    "Run",
    "RunSettings",
    "augmented",
    "export_model",
    "inspect_model",
    "predict",
    "prune_model",
]
