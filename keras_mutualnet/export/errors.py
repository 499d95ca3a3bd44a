"""What an export raises when it writes nothing."""

from collections.abc import Sequence


class ExportError(RuntimeError):
    """The model could not be converted, or its file failed a check. Nothing was written.

    Attributes:
        layers: Names of the layers at fault, worst first, where they are known.
    """

    def __init__(self, message: str, layers: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.layers = tuple(layers)


class QuantizationError(ExportError):
    """The quantized file answers too differently from the float model, even after repair."""
