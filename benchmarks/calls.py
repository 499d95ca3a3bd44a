"""Every other public call and command, on a small and a large network that nothing was tuned on."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tabulate import tabulate

_IMAGES = (128, 64, 64, 3)
_LOSS = "sparse_categorical_crossentropy"


def run() -> None:
    import keras_mutualnet as kmn

    # isort: split

    import keras

    options: dict[str, Any] = {"classes": 4, "input_shape": _IMAGES[1:]}
    small = _measure(kmn.models.wide_resnet(10, 1, **options))
    large = _measure(keras.applications.EfficientNetB0(weights=None, **options))
    print(f"\nSeconds, on {_IMAGES[0]} images of {_IMAGES[1]} px")
    lines = [(name, small[name], large[name]) for name in small]
    print(tabulate(lines, ("", "WRN-10-1", "EfficientNetB0"), floatfmt=".2f"), flush=True)


def _measure(model: Any) -> dict[str, float]:
    import keras

    import keras_mutualnet as kmn

    from .pruning_speed import with_matching_statistics

    x, y = np.random.default_rng(0).integers(256, size=_IMAGES, dtype=np.uint8), np.arange(_IMAGES[0]) % 4
    model, seconds = with_matching_statistics(model, x[:16].astype(np.float32)), {}

    def timed(name: str, call: Callable[[], Any]) -> Any:
        began = time.perf_counter()
        result = call()
        seconds[name] = time.perf_counter() - began
        return result

    def fit(trained: keras.Model) -> None:
        trained.compile("adam", _LOSS)
        trained.fit(x, y, verbose=0)

    def command(*words: Any) -> None:
        line = [sys.executable, "-m", "keras_mutualnet_cli", *map(str, words)]
        timed(f"keras-mutualnet {words[0]}", partial(subprocess.run, line, check=True, capture_output=True))

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model.save(folder / "plain.keras")
        timed("models.load", lambda: kmn.models.load(folder / "plain.keras"))
        timed("count_cost", lambda: kmn.count_cost(model))
        timed("plan", lambda: kmn.plan(model))
        timed("sort_channels", lambda: kmn.sort_channels(model, (x, y)))
        pruned = timed("prune", lambda: kmn.prune(model, x, ratio=0.5))
        timed("MutualLearning, 4 steps", lambda: fit(kmn.MutualLearning([model, pruned], frozen=[0])))
        net = timed("MutualNet", lambda: kmn.MutualNet(model, resolutions=(64, 48)))
        timed("MutualNet.fit, 4 steps", lambda: fit(net))
        timed("MutualNet.save", lambda: net.save(folder / "net.keras"))
        timed("load_model", lambda: keras.saving.load_model(folder / "net.keras"))
        table = timed("QueryTable.measure", lambda: kmn.QueryTable.measure(net, x, (x, y), progress=False))
        timed("QueryTable.search", lambda: table.search(max_macs=table[-1].macs / 4, progress=False))
        timed("QueryTable.save", lambda: table.save(folder / "table.npz"))
        timed("QueryTable.plot", lambda: table.plot().savefig(folder / "plot.png"))
        half = timed("QueryTable.extract", lambda: table.extract(table[len(table) // 2]))
        timed("to_tflite, float", lambda: kmn.export.to_tflite(half, folder / "half.tflite"))
        timed("to_onnx", lambda: kmn.export.to_onnx(half, folder / "half.onnx"))
        Image.fromarray(x[0]).save(folder / "image.png")
        command("inspect", "--model", folder / "plain.keras")
        command("predict", "--model", folder / "half.tflite", folder / "image.png")
    return seconds
