"""Settings for quantization-aware fine-tuning."""

import dataclasses
import importlib.util

from ...data import Data


@dataclasses.dataclass(frozen=True)
class QuantizationAwareTraining:
    """Fine-tunes an int8 file's weights until it answers as the float model does.

    The float model is the teacher, so no labels and no loss are needed. Training happens in a
    child process, on a copy and on the CPU. Needs the `qat` extra.

    Attributes:
        data: Training inputs, as `fit` takes them. Up to 1 GiB of them are used.
        epochs: Passes over them.
        learning_rate: Adam's first step, as a share of each filter's median weight.
        batch_size: Examples in a step.

    Example:
        ```python
        training = QuantizationAwareTraining(x, epochs=2)
        to_tflite(model, "model.tflite", target="micro", calibration_data=x, training=training)
        ```
    """

    data: Data = dataclasses.field(repr=False)
    epochs: int = 2
    learning_rate: float = 1e-3
    batch_size: int = 32

    def check(self, quantization: str | None) -> None:
        """Raises if training could not run for such a file."""
        if quantization != "int8":
            raise ValueError(f"training= needs quantization='int8'. Received: {quantization!r}")
        if min(self.epochs, self.batch_size) < 1 or self.learning_rate <= 0:
            raise ValueError(f"epochs, batch_size and learning_rate must be positive. Received: {self}")
        if importlib.util.find_spec("tensorflow_model_optimization") is None:
            raise ImportError('Quantization-aware training needs its extra: in a clone, pip install ".[qat]"')
