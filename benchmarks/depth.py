"""How the time of sorting, pruning and extraction grows from ResNet-50 to ResNet-152."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from tabulate import tabulate

_IMAGES = (64, 64, 64, 3)


def run() -> None:
    import keras

    shallow, deep = _measure(keras.applications.ResNet50), _measure(keras.applications.ResNet152)
    lines = [(name, shallow[name], deep[name], deep[name] / shallow[name]) for name in shallow]
    print(f"\nSeconds, on {_IMAGES[0]} images of {_IMAGES[1]} px")
    print(tabulate(lines, ("", "ResNet-50", "ResNet-152", "Ratio"), floatfmt=".1f"), flush=True)


def _measure(build: Callable[..., Any]) -> dict[str, float]:
    import keras_mutualnet as kmn

    from .pruning_speed import with_matching_statistics

    x = np.random.default_rng(0).standard_normal(_IMAGES, np.float32)
    model = with_matching_statistics(build(weights=None, input_shape=_IMAGES[1:]), x[:16])
    calls: dict[str, Callable[[], Any]] = {
        "sort_channels": lambda: kmn.sort_channels(model, (x, np.arange(len(x)))),
        "prune": lambda: kmn.prune(model, x, ratio=0.5),
        "MutualNet and extract": lambda: kmn.MutualNet(model).extract(0.5, calibration_data=x),
    }
    seconds = {"(layers)": float(len(model.layers))}
    for name, call in calls.items():
        began = time.perf_counter()
        call()
        seconds[name] = time.perf_counter() - began
    return seconds
