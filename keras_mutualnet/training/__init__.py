"""The two Keras models: one set of weights for every budget, and peers that teach each other."""

from .mutualnet import MutualNet

__all__ = ["MutualNet"]
