import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_mutualnet import models

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras2")
    subprocess.run([sys.executable, Path(__file__).with_name("keras2_reference.py"), folder], check=True)
    return folder


@pytest.mark.parametrize(
    "name",
    [
        "convolutions",
        "preprocessing",
        "transfer_learning",
        "frozen_in_sequential",
        "nested_outputs",
        "operations",
        "hard_sigmoid",
        "mixed_precision",
        "mobilenet_v3",
    ],
)
def test_outputs_are_keras2s_and_survive_saving(name, folder, tmp_path):
    x, *expected = np.load(folder / f"{name}.npz").values()
    model = models.load(folder / f"{name}.h5")
    model.save(tmp_path / "model.keras")
    tolerance = 1e-2 if name == "mixed_precision" else 1e-4
    for candidate in (model, keras.saving.load_model(tmp_path / "model.keras")):
        for output, reference in zip(keras.tree.flatten(candidate(x, training=False)), expected, strict=True):
            np.testing.assert_allclose(output, reference, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("lambda.h5", "'double' holds code"),
        ("cumsum.h5", r"tf\.math\.cumsum.*load_weights"),
        ("weights.h5", "no architecture"),
        ("archive.keras", r"Keras 2 wrote it.*model\.h5"),
    ],
)
def test_refusals_name_the_cause(file, message, folder):
    with pytest.raises(ValueError, match=message):
        models.load(folder / file)
