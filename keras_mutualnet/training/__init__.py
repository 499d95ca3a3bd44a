"""The two Keras models: one set of weights for every budget, and peers that teach each other."""

from .mutual_learning import MutualLearning
from .mutualnet import MutualNet

__all__ = ["MutualLearning", "MutualNet"]
