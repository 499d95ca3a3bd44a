"""Thin Keras adapters: work that follows a `fit`."""

from .fcs_pruning import FCSPruning

__all__ = ["FCSPruning"]
