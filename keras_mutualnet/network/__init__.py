"""A model with its channel graph: analysis, narrow passes, cost, calibration, extraction and sorting."""

from .analysis import Network, Width, analyse, standardize
from .calibration import CALIBRATION_SIZE, Inference, SubNetwork
from .cost import Cost, cost_of, count_cost
from .extraction import extract, select_weights
from .forward import Statistics, full_pass, narrow_pass
from .resolution import Resolution, Size, Sizing
from .scoring import Scorer
from .sorting import sort_channels, taylor_importance
from .summary import Summary, summarize

__all__ = [
    "CALIBRATION_SIZE",
    "Cost",
    "Inference",
    "Network",
    "Resolution",
    "Scorer",
    "Size",
    "Sizing",
    "Statistics",
    "SubNetwork",
    "Summary",
    "Width",
    "analyse",
    "cost_of",
    "count_cost",
    "extract",
    "full_pass",
    "narrow_pass",
    "select_weights",
    "sort_channels",
    "standardize",
    "summarize",
    "taylor_importance",
]
