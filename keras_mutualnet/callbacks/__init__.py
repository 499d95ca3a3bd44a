"""Thin Keras adapters: work that follows a `fit`."""

from .fcs_pruning import FCSPruning
from .query_table import QueryTableCallback

__all__ = ["FCSPruning", "QueryTableCallback"]
