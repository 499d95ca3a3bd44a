"""ImageNet classifiers by name, with timm's weights from the Hugging Face Hub."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import safetensors.numpy

from keras_mutualnet.models import timm_networks
from keras_mutualnet.models.classifier import ImageShape, class_layer, image_input


class _Source(NamedTuple):
    repository: str
    features: Callable[[timm_networks.Checkpoint, keras.KerasTensor], keras.KerasTensor]
    class_module: str


_SOURCES = {
    "mobilenet_v2": _Source(
        "timm/mobilenetv2_100.ra_in1k", timm_networks.mobilenet_v2_features, "classifier"
    ),
    "mobilenet_v3_small": _Source(
        "timm/mobilenetv3_small_100.lamb_in1k", timm_networks.mobilenet_v3_small_features, "classifier"
    ),
    "resnet18": _Source("timm/resnet18.a1_in1k", timm_networks.resnet_features, "fc"),
    "resnet50": _Source("timm/resnet50.a1_in1k", timm_networks.resnet_features, "fc"),
}
PRETRAINED_NAMES = tuple(_SOURCES)

_IMAGENET_CLASSES = 1000
# Of RGB in 0-1. Each repository's config.json gives these same values.
_MEAN = np.array([0.485, 0.456, 0.406])
_STD = np.array([0.229, 0.224, 0.225])


def pretrained(
    name: str,
    classes: int | None = None,
    input_shape: ImageShape = (224, 224, 3),
    *,
    classifier_activation: str | None = "softmax",
) -> keras.Model:
    """Returns an ImageNet classifier of stock layers that takes raw RGB pixels, 0 to 255.

    The weights are downloaded on first use and kept in the Hugging Face cache.

    Args:
        name: One of `PRETRAINED_NAMES`.
        classes: The size of a new, untrained last layer. `None` keeps ImageNet's 1,000 classes.
        input_shape: `(height, width, 3)`. The weights were trained at 224 px and run at any size.
        classifier_activation: The last layer's activation, or `None` for logits.

    Raises:
        ConnectionError: If the weights are not in the cache and can't be downloaded.

    Example:
        ```python
        model = kmn.models.pretrained("mobilenet_v2", classes=5, input_shape=(128, 128, 3))
        ```
    """
    if name not in _SOURCES:
        raise ValueError(f"No pretrained model is named {name!r}. Choose from: {', '.join(_SOURCES)}.")
    source = _SOURCES[name]
    image = image_input(input_shape)
    if image.shape[-1] != 3:
        raise ValueError(
            "ImageNet weights take RGB images, channels last. Pass input_shape=(height, width, 3) and "
            f"convert the images to RGB. Received: input_shape={input_shape!r}"
        )
    head = class_layer(_IMAGENET_CLASSES if classes is None else classes, classifier_activation)

    checkpoint = timm_networks.Checkpoint(safetensors.numpy.load_file(_download(source.repository)))
    normalize = keras.layers.Rescaling(
        (1 / (255 * _STD)).tolist(), (-_MEAN / _STD).tolist(), name="normalize"
    )
    model = keras.Model(image, head(source.features(checkpoint, normalize(image))), name=name)
    if classes is None:
        head.set_weights(checkpoint.dense_weights(source.class_module))
    return model


def _download(repository: str) -> str:
    # Imported here because its HTTP stack would slow down every import of the package.
    from huggingface_hub import errors, hf_hub_download

    try:
        return hf_hub_download(repository, "model.safetensors")
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError) as error:
        raise ConnectionError(
            f"The weights of {repository} are not in the Hugging Face cache and could not be downloaded "
            "from huggingface.co. Connect to the network and unset HF_HUB_OFFLINE, or run "
            f"`hf download {repository} model.safetensors` on another machine and copy its cache "
            "(~/.cache/huggingface, or HF_HOME) to this one."
        ) from error
