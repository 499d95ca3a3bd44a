"""Train one Keras CNN once, and export a checked TFLite file for every budget."""

from keras_mutualnet_runtime import BOARDS, Budget, Row, Switcher, board

from . import callbacks, datasets, export, layers, losses, models, rules
from .network import Cost, count_cost, sort_channels
from .search import Plan, QueryTable, plan
from .training import MutualNet

__all__ = [
    "BOARDS",
    "Budget",
    "Cost",
    "MutualNet",
    "Plan",
    "QueryTable",
    "Row",
    "Switcher",
    "board",
    "callbacks",
    "count_cost",
    "datasets",
    "export",
    "layers",
    "losses",
    "models",
    "plan",
    "rules",
    "sort_channels",
]
