"""From a plain Keras model to a file that has been run, scored and checked for its target."""

from keras_mutualnet_runtime import Latency, TensorSpec, TFLiteModel

from .errors import ExportError, QuantizationError
from .int8.training import QuantizationAwareTraining
from .onnx import ONNXResult, to_onnx
from .request import QUANTIZATIONS, TARGETS
from .result import TFLiteResult
from .tflite import to_tflite
from .workers import start_workers, stop_workers

__all__ = [
    "QUANTIZATIONS",
    "TARGETS",
    "ExportError",
    "Latency",
    "ONNXResult",
    "QuantizationAwareTraining",
    "QuantizationError",
    "TFLiteModel",
    "TFLiteResult",
    "TensorSpec",
    "start_workers",
    "stop_workers",
    "to_onnx",
    "to_tflite",
]
