import json
import subprocess
import sys
import zipfile

import h5py
import keras
import numpy as np
import pytest
from keras import layers

from keras_mutualnet import models

X = np.random.default_rng(0).normal(size=(2, 8, 8, 3)).astype("float32")


def sequential(*steps):
    return keras.Sequential([keras.Input(X.shape[1:]), *steps])


@pytest.fixture(scope="module")
def model():
    return sequential(layers.DepthwiseConv2D(3), layers.SeparableConv2D(4, 3), layers.Conv2DTranspose(2, 3))


def save_as_keras2(model, path, **extra_arguments):
    model.save(path)
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        for layer in config["config"]["layers"][1:]:
            layer["config"].update(extra_arguments)
        file.attrs["model_config"] = json.dumps(config)
        file.attrs["keras_version"] = np.bytes_("2.4.0")


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_keras3_files_load_under_any_name(model, suffix, tmp_path):
    path = tmp_path / f"model{suffix}"
    model.save(path)
    np.testing.assert_array_equal(models.load(str(path))(X), model(X))
    np.testing.assert_array_equal(models.load(path.rename(tmp_path / "download"))(X), model(X))


def test_keras2_convolutions_load_and_the_file_is_unchanged(model, tmp_path):
    path = tmp_path / "model.h5"
    save_as_keras2(model, path, groups=1)
    content = path.read_bytes()
    np.testing.assert_array_equal(models.load(path)(X), model(X))
    assert path.read_bytes() == content
    assert list(tmp_path.iterdir()) == [path]


def test_keras2_hard_sigmoid_keeps_its_slope(tmp_path):
    save_as_keras2(sequential(layers.Activation("hard_sigmoid")), tmp_path / "model.h5")
    expected = np.clip(0.2 * X + 0.5, 0, 1)
    np.testing.assert_allclose(models.load(tmp_path / "model.h5")(X), expected, atol=1e-6)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_lambda_is_refused_by_name(suffix, tmp_path):
    sequential(sequential(layers.Lambda(lambda x: x * 2, name="double"))).save(tmp_path / f"model{suffix}")
    with pytest.raises(ValueError, match="'double' holds code"):
        models.load(tmp_path / f"model{suffix}")


@pytest.mark.slow
def test_a_lambda_is_refused_even_with_safe_mode_switched_off(tmp_path):
    sequential(layers.Lambda(lambda x: x * 2, name="double")).save(tmp_path / "model.keras")
    # The switch can't be turned back, so it gets a process of its own.
    script = (
        "import sys, keras; from keras_mutualnet import models;"
        "keras.config.enable_unsafe_deserialization(); models.load(sys.argv[1])"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "model.keras"], capture_output=True, text=True
    )
    assert "'double' holds code" in result.stderr


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_custom_layer_is_named_and_loads_in_a_scope(suffix, tmp_path):
    class Negate(layers.Layer):
        def call(self, x):
            return -x

    path = tmp_path / f"model{suffix}"
    sequential(Negate()).save(path)
    with pytest.raises(ValueError, match="Negate"):
        models.load(path)
    with keras.saving.custom_object_scope({"Negate": Negate}):
        np.testing.assert_array_equal(models.load(path)(X), -X)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_file_is_called_damaged(model, suffix, kept, tmp_path):
    path = tmp_path / f"model{suffix}"
    model.save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=rf"model\{suffix}.*damaged"):
        models.load(path)


def test_what_is_no_model_file_is_told_apart(model, tmp_path):
    model.save_weights(tmp_path / "model.weights.h5")
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("notes.txt", "")
    with pytest.raises(FileNotFoundError, match=r"absent\.keras"):
        models.load(tmp_path / "absent.keras")
    with pytest.raises(ValueError, match=r"no architecture.*load_weights"):
        models.load(tmp_path / "model.weights.h5")
    with pytest.raises(ValueError, match=r"zip archive but not a \.keras file"):
        models.load(tmp_path / "photos.zip")
    with pytest.raises(ValueError, match="folder"):
        models.load(tmp_path)
