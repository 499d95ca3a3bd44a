"""Runs a TFLite file in LiteRT."""

import dataclasses
import importlib.metadata
import os
import platform
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter


@dataclasses.dataclass(frozen=True)
class TensorSpec:
    """An input or output of a file. An integer `q` in it stands for `scale * (q - zero_point)`.

    `scale` and `zero_point` are None unless the tensor is quantized.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float | None
    zero_point: int | None

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Turns real values into what the tensor holds."""
        if self.scale is not None and self.zero_point is not None:
            limits = np.iinfo(self.dtype)
            values = np.clip(np.rint(values / self.scale) + self.zero_point, limits.min, limits.max)
        return np.asarray(values, self.dtype)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """Turns what the tensor holds into real values."""
        if self.scale is None or self.zero_point is None:
            return stored
        return (stored.astype(np.float32) - self.zero_point) * self.scale


@dataclasses.dataclass(frozen=True)
class Latency:
    """The median time of one inference, with the conditions without which it means nothing."""

    milliseconds: float
    device: str
    runtime: str
    threads: int
    precision: str

    def __str__(self) -> str:
        conditions = f"{self.device}, {self.runtime}, threads: {self.threads}, {self.precision}"
        return f"{self.milliseconds:.3g} ms ({conditions})"


class TFLiteModel:
    """A TFLite file, loaded in LiteRT. An instance serves one thread at a time.

    Args:
        source: The file's path, or its content.
        threads: How many threads LiteRT may use.

    Attributes:
        inputs: A `TensorSpec` for each input, in the Keras model's order.
        outputs: The same for the outputs.

    Example:
        ```python
        probabilities = TFLiteModel("flowers.tflite").predict(pixels)
        ```
    """

    def __init__(self, source: str | os.PathLike[str] | bytes, *, threads: int = 1) -> None:
        content = source if isinstance(source, bytes) else Path(source).read_bytes()
        self._threads = threads
        self._interpreter = Interpreter(model_content=content, num_threads=threads)
        self._interpreter.allocate_tensors()
        inputs, outputs = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        self.inputs, self.outputs = tuple(map(_spec, inputs)), tuple(map(_spec, outputs))
        self._input_indices = [detail["index"] for detail in inputs]
        self._output_indices = [detail["index"] for detail in outputs]

    def predict(self, x: Any) -> Any:
        """Runs a batch, one example at a time, quantizing inputs and dequantizing outputs.

        Args:
            x: A batch in the file's units: pixels from 0 to 255 if it takes pixels, and the Keras
                model's units otherwise. For several inputs, a list of batches, or a dict by name.

        Returns:
            An array, or a list of arrays for a file with several outputs.
        """
        outputs = self.run(self.listed(x))
        return outputs[0] if len(outputs) == 1 else outputs

    def listed(self, x: Any) -> list[np.ndarray]:
        """What `predict` takes, as the list that `run` takes."""
        if isinstance(x, Mapping):
            return [np.asarray(x[spec.name]) for spec in self.inputs]
        return [np.asarray(batch) for batch in ([x] if len(self.inputs) == 1 else x)]

    def run(self, batches: Sequence[np.ndarray]) -> list[np.ndarray]:
        """`predict` with a list of batches in and a list out, however many there are."""
        self._check(batches)
        answers = [self.invoke([batch[i : i + 1] for batch in batches]) for i in range(len(batches[0]))]
        return [np.concatenate([np.atleast_1d(row) for row in rows]) for rows in zip(*answers, strict=True)]

    def invoke(self, example: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Runs one example, whose arrays have exactly the inputs' shapes."""
        for index, spec, values in zip(self._input_indices, self.inputs, example, strict=True):
            self._interpreter.set_tensor(index, spec.encode(values))
        self._interpreter.invoke()
        stored = map(self._interpreter.get_tensor, self._output_indices)
        return [spec.decode(values) for spec, values in zip(self.outputs, stored, strict=True)]

    def measure_latency(self, runs: int = 50) -> Latency:
        """Times the file on this computer, which says little about a phone or a board."""
        self.invoke([np.zeros(spec.shape) for spec in self.inputs])
        seconds = []
        for _ in range(runs):
            start = time.perf_counter()
            self._interpreter.invoke()
            seconds.append(time.perf_counter() - start)
        return Latency(
            milliseconds=1000 * statistics.median(seconds),
            device=f"host CPU ({platform.system()} {platform.machine()})",
            runtime=f"LiteRT {importlib.metadata.version('ai-edge-litert')}",
            threads=self._threads,
            precision=self._precision(),
        )

    def _precision(self) -> str:
        """Tells the four kinds of file apart by what is stored in them."""
        tensors = self._interpreter.get_tensor_details()
        # Weights are symmetric, so a zero point or an int32 bias shows integer arithmetic.
        if any(t["quantization"][1] or (t["dtype"] == np.int32 and _is_quantized(t)) for t in tensors):
            return "int8"
        if any(map(_is_quantized, tensors)):
            return "dynamic"
        return "float16" if any(t["dtype"] == np.float16 for t in tensors) else "float32"

    def _check(self, batches: Sequence[np.ndarray]) -> None:
        expected = [spec.shape[1:] for spec in self.inputs]
        counts = {batch.shape[:1] for batch in batches}
        if [batch.shape[1:] for batch in batches] != expected or len(counts) != 1 or not len(batches[0]):
            raise ValueError(
                f"This file takes non-empty batches of examples with the shapes {expected}. "
                f"Received batches with the shapes {[batch.shape for batch in batches]}."
            )


def _is_quantized(detail: dict[str, Any]) -> bool:
    return len(detail["quantization_parameters"]["scales"]) > 0


def _spec(detail: dict[str, Any]) -> TensorSpec:
    scale, zero_point = detail["quantization"] if _is_quantized(detail) else (None, None)
    shape = tuple(int(size) for size in detail["shape"])
    return TensorSpec(detail["name"], shape, np.dtype(detail["dtype"]).name, scale, zero_point)
