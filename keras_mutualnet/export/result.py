"""What `to_tflite` wrote, and what it measured."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_mutualnet_runtime import TensorSpec


@dataclasses.dataclass(frozen=True)
class TFLiteResult:
    """A written TFLite file. Every score comes from running that file in LiteRT.

    Attributes:
        path: The model file.
        files: Every file written: the model, then for a microcontroller its header and source.
        target: "litert", "android" or "micro".
        quantization: None, "float16", "dynamic" or "int8".
        size_bytes: The size of the model file.
        peak_ram_bytes: For "micro", the tensor arena. Otherwise the activations, without the
            weights and the runtime itself.
        ram_is_estimate: False only for an arena in which TFLite Micro has allocated the model.
        ops: The version that a runtime needs of each op, by name.
        inputs: The name, shape, type, scale and zero point of each input, in the model's order.
        outputs: The same for the outputs.
        takes_pixels: Whether images go in as pixels from 0 to 255, not in the model's units.
        labels: The class names.
        scored_on: "validation", "calibration", or "noise" if no data was given.
        sample_count: How many examples that was.
        agreement: The share of them for which the file names the Keras model's class.
        output_error: The root mean square of the outputs' error, over that of the outputs.
        accuracy: The file's accuracy on them. None without class labels.
        float_accuracy: The Keras model's accuracy on them.
        test_accuracy: The file's accuracy on `test_data`, which influences nothing.
        test_sample_count: How many test examples there were.
        repairs: What was done to an int8 file beyond plain calibration.
        float_layers: The layers of an int8 file that compute in float, wholly or in part.
    """

    path: Path
    files: tuple[Path, ...]
    target: str
    quantization: str | None
    size_bytes: int
    peak_ram_bytes: int
    ram_is_estimate: bool
    ops: Mapping[str, int]
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    takes_pixels: bool
    labels: tuple[str, ...] | None
    scored_on: str
    sample_count: int
    agreement: float
    output_error: float
    accuracy: float | None
    float_accuracy: float | None
    test_accuracy: float | None
    test_sample_count: int
    repairs: tuple[str, ...]
    float_layers: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """The result as JSON's types, with files by name only."""
        return _plain(dataclasses.asdict(self))

    def __str__(self) -> str:
        ram = f"{'about ' * self.ram_is_estimate}{self.peak_ram_bytes:,} bytes of RAM"
        kind = f"{self.quantization or 'float32'} for {self.target}"
        lines = [
            f"{self.path}: {kind}, {self.size_bytes:,} bytes, {ram}",
            f"Agrees with Keras on {self.agreement:.1%} of {self.sample_count:,} {self.scored_on} examples",
        ]
        if self.accuracy is not None:
            lines.append(f"Accuracy {self.accuracy:.1%}; the Keras model's is {self.float_accuracy:.1%}")
        if self.test_accuracy is not None:
            lines.append(f"Accuracy {self.test_accuracy:.1%} on {self.test_sample_count:,} test examples")
        if self.float_layers:
            lines.append(f"Left in float: {', '.join(self.float_layers)}")
        return "\n".join(lines)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value.name if isinstance(value, Path) else value
