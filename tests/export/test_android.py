import json
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers
from scipy import special

from tests.export import subjects
from tests.export.subjects import LABELS, TRAIN, VALIDATION, run, signed

X = VALIDATION[0]
MEAN, STD = np.array([120, 110, 100], np.float32), np.array([40, 60, 80], np.float32)


@pytest.fixture(params=["raw", "signed", "signed-float", "per-channel", "grey"])
def case(request, convert, pixel_model, signed_model):
    """An Android file, and the probabilities that Keras gives for the validation pictures."""
    model, options, prepare = pixel_model, {}, np.float32
    if request.param.startswith("signed"):
        model, options, prepare = signed_model, {"input_range": (-1, 1)}, signed
    elif request.param == "per-channel":
        options, prepare = {"mean": MEAN, "std": STD}, lambda x: (x - MEAN) / STD
        model = subjects.classifier(subjects.convolutions(), prepare(TRAIN[0]))
    elif request.param == "grey":
        options, prepare = (
            {"input_range": (0, 1)},
            lambda x: np.float32(x @ [[0.299], [0.587], [0.114]] / 255),
        )
        model = subjects.classifier([layers.Rescaling(2, -1), *subjects.convolutions()], prepare(TRAIN[0]))
    result = convert(
        model,
        target="android",
        quantization=None if request.param.endswith("float") else "int8",
        calibration_data=prepare(TRAIN[0]),
        labels=LABELS,
        **options,
    )
    scores = np.asarray(model(prepare(X)))
    return result, special.softmax(scores, -1) if model is signed_model else scores


def assert_alike(probabilities, expected):
    assert np.mean(probabilities.argmax(-1) == expected.argmax(-1)) >= 0.98
    assert np.abs(probabilities - expected).mean() < 0.01


def test_rgb_pixels_go_in_and_labelled_probabilities_come_out(case):
    result, expected = case
    assert result.inputs[0].shape == (1, 16, 16, 3)
    assert result.inputs[0].dtype == ("uint8" if result.quantization else "float32")
    assert_alike(run(result.path, X), expected)
    assert zipfile.ZipFile(result.path).read("labels.txt").decode().splitlines() == LABELS


@pytest.mark.parametrize("activation", [None, "sigmoid"])
def test_one_unit_with_two_labels_gives_two_probabilities(convert, activation):
    body = [layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(1, activation)]
    model = keras.Sequential([keras.Input((16, 16, 3)), *body])
    result = convert(model, target="android", labels=["no", "yes"])
    yes = np.asarray(model(X)) if activation else special.expit(model(X))
    np.testing.assert_allclose(run(result.path, X), np.hstack([1 - yes, yes]), atol=1e-5)


def test_other_models_are_sent_to_the_litert_target(convert):
    with pytest.raises(ValueError, match="target='litert'"):
        convert(keras.Sequential([keras.Input((16, 16, 3)), layers.Conv2D(2, 1)]), target="android")


@pytest.fixture(scope="module")
def mediapipe_python(tmp_path_factory):
    """MediaPipe needs absl-py 2, and tensorflow-model-optimization needs absl-py 1."""
    folder = tmp_path_factory.mktemp("mediapipe")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    python = folder / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", "mediapipe"], check=True)
    return python


@pytest.mark.slow
def test_mediapipe_answers_as_keras_does(case, mediapipe_python, tmp_path):
    result, expected = case
    np.save(tmp_path / "images.npy", X)
    script = Path(__file__).with_name("mediapipe_classify.py")
    printed = subprocess.check_output([mediapipe_python, "-I", script, tmp_path / "images.npy", result.path])
    assert_alike(np.array([[row[label] for label in LABELS] for row in json.loads(printed)]), expected)
