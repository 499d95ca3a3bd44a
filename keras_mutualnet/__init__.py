"""Train one Keras CNN once, and export a checked TFLite file for every budget."""

from . import backend  # noqa: F401 (it must run before TensorFlow loads)

# isort: split

from keras_mutualnet_runtime import BOARDS, Budget, Row, Switcher, board

from . import callbacks, datasets, export, layers, losses, models, pruning, rules, workflow
from .network import Cost, count_cost, sort_channels
from .pruning import prune
from .search import Plan, QueryTable, plan
from .training import MutualLearning, MutualNet

__all__ = [
    "BOARDS",
    "Budget",
    "Cost",
    "MutualLearning",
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
    "prune",
    "pruning",
    "rules",
    "sort_channels",
    "workflow",
]
