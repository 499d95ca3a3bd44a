import subprocess
import sys
from pathlib import Path

import huggingface_hub.constants
import keras
import numpy as np
import pytest

from keras_mutualnet import models

TIMM_NAMES = {
    "mobilenet_v2": "mobilenetv2_100.ra_in1k",
    "mobilenet_v3_small": "mobilenetv3_small_100.lamb_in1k",
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
}


def pictures(height, width):
    coarse = np.random.default_rng(0).uniform(0, 255, (2, 12, 12, 3)).astype("float32")
    return keras.ops.convert_to_numpy(keras.ops.image.resize(coarse, (height, width)))


@pytest.fixture(scope="module")
def timm_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("timm")
    np.savez(folder / "images.npz", native=pictures(224, 224), odd=pictures(75, 98))
    script = Path(__file__).with_name("timm_reference.py")
    subprocess.run([sys.executable, script, folder, *TIMM_NAMES.values()], check=True)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", models.PRETRAINED_NAMES)
def test_logits_are_timms(name, timm_folder):
    model = models.pretrained(name, input_shape=(None, None, 3), classifier_activation=None)
    expected = np.load(timm_folder / f"{TIMM_NAMES[name]}.npz")
    for size, pixels in np.load(timm_folder / "images.npz").items():
        difference = np.abs(model(pixels) - expected[size]).max()
        print(f"{name}, {size}: logits differ by at most {difference:.1e}")
        assert difference < 1e-3
    assert all(type(layer) is getattr(keras.layers, type(layer).__name__) for layer in model.operations)
    assert not any(isinstance(layer, keras.layers.Lambda) for layer in model.layers)


@pytest.mark.slow
def test_new_head_keeps_the_trunk_and_loads_without_this_package(tmp_path):
    original = models.pretrained("mobilenet_v3_small")
    model = models.pretrained("mobilenet_v3_small", classes=5, input_shape=(64, 48, 3))
    for kept, source in zip(model.get_weights()[:-2], original.get_weights()[:-2], strict=True):
        np.testing.assert_array_equal(kept, source)

    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "x.npy", pictures(64, 48))
    script = (
        "import sys; sys.modules['keras_mutualnet'] = None; import keras, numpy as np;"
        "np.save('y.npy', keras.saving.load_model('model.keras')(np.load('x.npy')))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    outputs = np.load(tmp_path / "y.npy")
    assert outputs.shape == (2, 5)
    np.testing.assert_allclose(outputs.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(outputs, model(pictures(64, 48)), atol=1e-5)


@pytest.fixture
def offline_with_empty_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))


def test_missing_weights_name_the_cure(offline_with_empty_cache):
    with pytest.raises(ConnectionError, match=r"not in the Hugging Face cache.*hf download timm/resnet18"):
        models.pretrained("resnet18")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "resnet19"}, "Choose from: mobilenet_v2, "),
        ({"name": "resnet18", "input_shape": (28, 28, 1)}, "RGB"),
        ({"name": "resnet18", "input_shape": 224}, "height, width, channels"),
        ({"name": "resnet18", "classes": 0}, "positive integer"),
        ({"name": "resnet18", "classes": 1}, "sigmoid"),
    ],
)
def test_bad_arguments_raise_before_any_download(arguments, message, offline_with_empty_cache):
    with pytest.raises(ValueError, match=message):
        models.pretrained(**arguments)
