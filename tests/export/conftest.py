import itertools

import pytest

from keras_mutualnet import export
from tests.export import subjects


@pytest.fixture
def convert(tmp_path):
    """`to_tflite` into a new file."""
    paths = (tmp_path / f"model{number}.tflite" for number in itertools.count())
    return lambda model, **options: export.to_tflite(model, next(paths), **options)


@pytest.fixture
def quantize(convert):
    """`convert` to int8, calibrated and scored on the stripes."""
    data = {"calibration_data": subjects.TRAIN[0], "validation_data": subjects.VALIDATION}
    return lambda model, **options: convert(model, quantization="int8", **data | options)


@pytest.fixture(scope="session")
def pixel_model():
    return subjects.pixel_classifier()


@pytest.fixture(scope="session")
def signed_model():
    """Expects inputs from -1 to 1, and gives logits."""
    return subjects.classifier(subjects.convolutions(), subjects.signed(subjects.TRAIN[0]), activation=None)
