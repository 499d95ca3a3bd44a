"""One member of every family in `keras.applications`, with the smallest sizes that suit it."""

import keras
from keras import layers

from tests.topologies import randomize

FAMILIES = {
    "MobileNet": (64, 48),
    "MobileNetV2": (64, 47),
    "MobileNetV3Small": (64, 48),
    "EfficientNetB0": (64, 48),
    "EfficientNetV2B0": (64, 48),
    "ResNet50": (64, 48),
    "ResNet50V2": (64, 48),
    "VGG16": (32,),
    "DenseNet121": (64, 48),
    "InceptionV3": (96, 80),
    "InceptionResNetV2": (96, 80),
    "Xception": (80, 72),
    "NASNetMobile": (64, 48),
    "ConvNeXtTiny": (64, 32),
}
"""Each name with its resolutions. VGG flattens its last map, which ties it to one."""


def member(name, nested=False, classes=7):
    """The network with random weights and statistics: as it comes, or as a backbone under a new head."""
    side = FAMILIES[name][0]
    build = getattr(keras.applications, name)
    if not nested:
        return randomize(build(weights=None, input_shape=(side, side, 3), classes=classes))
    backbone = build(weights=None, input_shape=(side, side, 3), include_top=False)
    front = [layers.RandomFlip("horizontal"), layers.RandomRotation(0.05), layers.Rescaling(0.5, -1)]
    head = [layers.GlobalAveragePooling2D(), layers.Dropout(0.2), layers.Dense(classes, activation="softmax")]
    return randomize(keras.Sequential([keras.Input((side, side, 3)), *front, backbone, *head]))
