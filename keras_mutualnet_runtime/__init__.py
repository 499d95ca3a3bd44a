"""Runs, times and chooses among exported files. Importing this loads neither TensorFlow nor Keras."""

from .adb import benchmark_on_android
from .boards import BOARDS, board
from .budgets import Budget
from .model import Latency, TensorSpec, TFLiteModel
from .rows import Row
from .switcher import Switcher

__all__ = [
    "BOARDS",
    "Budget",
    "Latency",
    "Row",
    "Switcher",
    "TFLiteModel",
    "TensorSpec",
    "benchmark_on_android",
    "board",
]
