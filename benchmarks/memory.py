"""Whether memory stays flat over a long `fit` of MobileNetV2, with its many shapes. It needs Linux."""

import resource
from typing import Any

import numpy as np

_STEPS = 1000
_IMAGES = (4, 64, 64, 3)


def run() -> None:
    import keras_mutualnet as kmn

    net = kmn.MutualNet(
        kmn.models.mobilenet_v2(classes=4, input_shape=_IMAGES[1:]), resolutions=(64, 56, 48, 32)
    )
    net.compile("adam", "sparse_categorical_crossentropy")
    x, y = np.random.default_rng(0).standard_normal(_IMAGES, np.float32), np.arange(_IMAGES[0])
    peaks: dict[int, Any] = {}
    for step in range(1, _STEPS + 1):
        net.train_on_batch(x, y)
        if step == 1 or step % 200 == 0:
            peaks[step] = round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
    print(f"\nPeak MB after each number of steps, in batches of {_IMAGES[0]} at {_IMAGES[1]} px: {peaks}")
