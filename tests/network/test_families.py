import keras
import numpy as np
import pytest

import keras_mutualnet as kmn
from tests.families import FAMILIES, member
from tests.small import assert_close

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:.*no rule covers")]


def logits(model, x):
    """Random networks saturate or flatten a softmax, which would hide errors."""
    return model(x, training=False)._keras_logits.numpy()


@pytest.mark.parametrize("nested", [False, True], ids=["alone", "nested"])
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_sorts_trains_extracts_and_converts(name, nested, tmp_path):
    keras.backend.clear_session()
    model, sides = member(name, nested), FAMILIES[name]
    # Blotches, since plain noise looks alike in deep layers, and tiny variances amplify rounding.
    x = kmn.data.resize(np.random.default_rng(0).uniform(0, 4, (14, 3, 3, 3)), (sides[0],) * 2).numpy()
    y, expected = np.arange(14) % 7, logits(model, x)

    net = kmn.MutualNet(kmn.sort_channels(model, (x, y)), resolutions=sides)
    assert_close(logits(net.extract(), x), expected, 1e-3)

    half = net.extract(0.5, sides[-1], x)
    assert half.count_params() <= 0.45 * model.count_params()
    family = net.family
    sub = family.member(0.5, sides[-1])
    sub = family.calibrate(sub, family.inference.prepare(kmn.data.Examples(x), sub.size))
    resized = kmn.data.resize(x, sub.size).numpy()
    assert_close(logits(half, resized), net(x, sub=sub)._keras_logits, 2e-3)
    if not nested:
        return

    kmn.export.to_tflite(half, tmp_path / "half.tflite", validation_data=resized)
    assert_close(
        kmn.export.TFLiteModel(tmp_path / "half.tflite").predict(resized), half(resized, training=False), 2e-3
    )

    net.compile(keras.optimizers.SGD(1e-3), "sparse_categorical_crossentropy")
    before = net.get_weights()
    assert np.isfinite(net.train_on_batch(x[:4], y[:4]))
    kernels = [at for at, weight in enumerate(net.weights) if "kernel" in weight.name]
    after = net.get_weights()
    assert all(np.isfinite(weight).all() for weight in after)
    assert np.mean([not np.array_equal(before[at], after[at]) for at in kernels]) > 0.95
