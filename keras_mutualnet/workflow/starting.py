"""The model that a command starts from: found by name or file, and made to take raw pixels."""

import dataclasses
import hashlib
from pathlib import Path

import keras
from keras import layers

from .. import models
from ..export.pixels import PixelMap
from ..graph import rebuild, trace
from ..training import MutualNet
from .demo import small_cnn
from .folder import RECORD

_BACKBONES = {
    "mobilenet_v1": models.mobilenet_v1,
    "mobilenet_v2": models.mobilenet_v2,
    "resnet50": models.resnet50,
    "vgg16": models.vgg16,
    "wide_resnet": models.wide_resnet,
    "small_cnn": small_cnn,
}
NAMES = tuple(dict.fromkeys((*models.PRETRAINED_NAMES, *_BACKBONES)))
_PRETRAINED_SIDE = 128
_RESCALERS = {"Rescaling", "Normalization", "Multiply", "Divide", "TrueDivide"}


@dataclasses.dataclass(frozen=True)
class Start:
    """A named model, or one from a file.

    Attributes:
        name: As the user gave it.
        is_trained: False for a backbone with random weights.
        loaded: The file's model, with any rescaling that it needs in front.
        digest: Changes when the file does.
    """

    name: str
    is_trained: bool
    loaded: keras.Model | None = None
    digest: str = ""

    @classmethod
    def find(cls, name: str, pretrained: bool | None, input_range: tuple[float, float] | None) -> Start:
        if name in NAMES:
            pretrained = name in models.PRETRAINED_NAMES if pretrained is None else pretrained
            if name not in (choices := models.PRETRAINED_NAMES if pretrained else _BACKBONES):
                kind = "ImageNet weights" if pretrained else "an untrained form"
                raise ValueError(f"Only these models have {kind}: {', '.join(choices)}. Received: {name}")
            if input_range is not None:
                raise ValueError(
                    f"--input_range describes a model file, and {name} needs none. Leave it out."
                )
            return cls(name, pretrained)
        if not Path(name).expanduser().exists():
            raise FileNotFoundError(f"'{name}' is neither a model file nor one of: {', '.join(NAMES)}.")
        return cls.from_file(name, input_range)

    @classmethod
    def from_file(cls, name: str, input_range: tuple[float, float] | None) -> Start:
        model, folder = load_plain(name), Path(name).expanduser().parent
        is_from_a_run = Path(name).name == "model.keras" and (folder / RECORD).exists()
        if input_range is None and not (is_from_a_run or _starts_by_rescaling(model)):
            raise ValueError(
                f"{name} does not start by rescaling, so say what it expects for a black and a white "
                "pixel: --input_range 0,255 or --input_range 0,1 or --input_range=-1,1."
            )
        digest = hashlib.sha256(Path(name).expanduser().read_bytes()).hexdigest()
        return cls(name, True, _taking_pixels(model, input_range), digest)

    @property
    def size(self) -> tuple[int, int] | None:
        """The size to read images at, if the model has a wish."""
        if self.loaded is None:
            return (_PRETRAINED_SIDE,) * 2 if self.is_trained else None
        sides = tuple(self.loaded.inputs[0].shape[1:3])
        return None if None in sides else sides

    @property
    def channels(self) -> int | None:
        return self.loaded.inputs[0].shape[-1] if self.loaded else 3 if self.is_trained else None

    def build(self, classes: int, shape: tuple[int, int, int], keep_head: bool = True) -> keras.Model:
        """The model. A file's keeps its own last layer, and with `keep_head` an ImageNet model does too."""
        if self.loaded is not None:
            return self.loaded
        if self.is_trained:
            return models.pretrained(self.name, None if keep_head else classes, shape)
        return _taking_pixels(_BACKBONES[self.name](classes=classes, input_shape=shape), (-1, 1))  # type: ignore[operator]


def load_plain(path: str) -> keras.Model:
    """An image classifier from a file; of a saved `MutualNet`, the full network."""
    model = models.load(path)
    model = model.extract() if isinstance(model, MutualNet) else model
    graph = trace(model)
    shapes = [tensor.shape for tensor in graph.inputs]
    if len(shapes) != 1 or len(graph.outputs) != 1 or len(shapes[0]) != 4 or shapes[0][-1] not in (1, 3):
        raise ValueError(
            f"The commands take classifiers of one grey or RGB image, but {path} has the inputs {shapes} "
            f"and {len(graph.outputs)} output(s). Use the Python API for other models."
        )
    return model


def _starts_by_rescaling(model: keras.Model) -> bool:
    for call in trace(model).calls:
        if type(call.operation).__name__ in _RESCALERS:
            return True
        if call.weights:
            break
    return False


def _taking_pixels(model: keras.Model, input_range: tuple[float, float] | None) -> keras.Model:
    pixel_map = PixelMap.from_arguments(input_range, None, None)
    scale, offset = float(1 / pixel_map.std[0]), float(pixel_map.to_model(0)[0])
    if (scale, offset) == (1, 0):
        return model
    pixels = keras.Input(model.inputs[0].shape[1:], name="pixels")
    outputs = model(layers.Rescaling(scale, offset, name="from_pixels")(pixels))
    return rebuild(trace(keras.Model(pixels, outputs, name=model.name)))
