import json

import numpy as np
import pytest
import tensorflow as tf

import keras_mutualnet as kmn
from tests.processes import ROOT


@pytest.mark.parametrize("target", ["android", "micro"])
def test_every_shipped_file_gives_the_accuracy_in_its_manifest(target):
    folder, data = ROOT / "tflite_models" / target, kmn.datasets.load("demo").validation
    rows = {
        file["row"]["file"]: file["row"]
        for file in json.loads((folder / "manifest.json").read_text())["files"]
    }
    assert rows and set(rows) == {path.name for path in folder.glob("*.tflite")}
    for name, row in rows.items():
        model = kmn.export.TFLiteModel(folder / name)
        *size, channels = model.inputs[0].shape[1:]
        x = np.repeat(tf.image.resize(data.x, size, antialias=True), channels, -1)
        assert np.mean(model.predict(x).argmax(1) == data.y) == pytest.approx(row["file_accuracy"], abs=0.004)
        assert (folder / name).stat().st_size == row["flash_bytes"]
