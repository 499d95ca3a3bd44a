import platform

import numpy as np
import pytest
import tensorflow as tf

from keras_mutualnet.data import resize_on_device
from tests.processes import run_python
from tests.small import assert_close


@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is chosen on x86 only")
@pytest.mark.parametrize(("setting", "expected"), [("pop(name, None)", True), ("update({name: '0'})", False)])
def test_onednn_is_on_unless_the_user_says_otherwise(setting, expected):
    code = f"""
import os
name = "TF_ENABLE_ONEDNN_OPTS"
os.environ.{setting}
import keras_mutualnet
from tensorflow.python.util import _pywrap_util_port
print(_pywrap_util_port.IsMklEnabled())
"""
    assert run_python(code).split() == [str(expected)]


@pytest.mark.parametrize("size", [(5, 7), (12, 9), (20, 4)])
def test_resizing_by_matrices_equals_tensorflows(size):
    images = np.random.default_rng(0).normal(size=(2, 12, 9, 3)).astype("float32")
    expected = tf.image.resize(images, size, antialias=True)
    assert_close(resize_on_device(tf.constant(images), tf.constant(size)), expected)
