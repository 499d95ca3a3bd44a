"""Runs exported files in LiteRT. Importing this package loads neither TensorFlow nor Keras."""

from .model import Latency, TensorSpec, TFLiteModel

__all__ = ["Latency", "TFLiteModel", "TensorSpec"]
