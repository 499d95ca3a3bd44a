"""What kind of TFLite file is wanted, checked against the model before any work is done."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from .interface import Interface
from .pixels import PixelMap, is_image

TARGETS = ("litert", "android", "micro")
QUANTIZATIONS = (None, "float16", "dynamic", "int8")


@dataclasses.dataclass(frozen=True)
class Request:
    """The checked arguments of `to_tflite`.

    Attributes:
        name: The model's name, for the file's metadata.
        interface: The Keras model's inputs and outputs.
        takes_pixels: For each input, whether the file takes it as pixels from 0 to 255.
    """

    name: str
    interface: Interface
    target: str
    quantization: str | None
    labels: tuple[str, ...] | None
    pixel_map: PixelMap
    takes_pixels: tuple[bool, ...]
    repair: bool

    @property
    def makes_grey(self) -> bool:
        """MediaPipe feeds RGB only, so the file of a grey model converts it."""
        return self.target == "android" and self.interface.input_shapes[0][-1] == 1

    @property
    def splits_binary_score(self) -> bool:
        """ImageClassifier names each score, so one unit with two labels becomes two scores."""
        units = self.interface.output_shapes[0][-1:]
        return self.target == "android" and units == (1,) and len(self.labels or ()) == 2

    def input_ranges(self) -> list[tuple[float, float] | None]:
        """The range of each of the file's inputs, where it is known without calibration."""
        stated = (float(self.pixel_map.to_model(0).min()), float(self.pixel_map.to_model(255).max()))
        describes_input = self.pixel_map.is_stated and len(self.takes_pixels) == 1
        return [(0, 255) if pixels else stated if describes_input else None for pixels in self.takes_pixels]

    def to_file_units(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        pairs = zip(inputs, self.takes_pixels, strict=True)
        batches = [self.pixel_map.to_pixels(batch) if pixels else batch for batch, pixels in pairs]
        return [np.repeat(batches[0], 3, axis=-1)] if self.makes_grey else batches


def choose_quantization(target: str, quantization: str | None, has_calibration_data: bool) -> str | None:
    if target not in TARGETS:
        raise ValueError(f"target must be one of {TARGETS}. Received: {target!r}")
    if quantization not in QUANTIZATIONS:
        raise ValueError(f"quantization must be one of {QUANTIZATIONS}. Received: {quantization!r}")
    if target == "micro" and quantization not in (None, "int8"):
        raise ValueError(
            f"TFLite Micro has no kernels for quantization={quantization!r}. Use quantization='int8'."
        )
    chosen = "int8" if target == "micro" else quantization
    if chosen == "int8" and not has_calibration_data:
        raise ValueError("An int8 file needs calibration_data: a few hundred of the model's training inputs.")
    return chosen


def choose_pixel_inputs(
    interface: Interface, target: str, pixels: bool | None, pixel_map: PixelMap
) -> tuple[bool, ...]:
    images = tuple(map(is_image, interface.input_shapes))
    if target == "android":
        scores = interface.output_shapes
        if images != (True,) or pixels is False or len(scores) != 1 or set(scores[0][:-1]) - {1}:
            raise ValueError(
                "target='android' is for a classifier that takes one image, as pixels, and gives one "
                "score a class. For other models use target='litert', whose files run on Android too. "
                f"Received: inputs {interface.input_shapes}, outputs {scores}, pixels={pixels}"
            )
    if pixels and not any(images):
        raise ValueError(
            f"pixels=True needs an input shaped (height, width, 1 or 3). Received: {interface.input_shapes}"
        )
    for shape, image in zip(interface.input_shapes, images, strict=True):
        if image:
            pixel_map.check_channels(shape[-1])
    wanted = target != "litert" if pixels is None else pixels
    return tuple(image and wanted for image in images)


def check_labels(labels: Sequence[str] | None, interface: Interface) -> tuple[str, ...] | None:
    if labels is None:
        return None
    if isinstance(labels, str):
        raise ValueError(f"labels must be a list with one name a class. Received the string {labels!r}")
    names = tuple(map(str, labels))
    (units,) = interface.output_shapes[0][-1:] or (1,)
    if len(names) != units and (units, len(names)) != (1, 2):
        raise ValueError(
            f"Output '{interface.output_names[0]}' has {units} classes, but there are {len(names)} labels."
        )
    for name in names:
        if not name.strip() or set(name) & set("\n\r\0"):
            raise ValueError(f"A label must be one line of text, and not blank. Received: {name!r}")
    return names
