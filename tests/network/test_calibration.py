import numpy as np
import pytest
import tensorflow as tf

import keras_mutualnet as kmn
from tests.small import assert_close, cnn, colours, norms_of


def sorted_by_class(count=1200):
    x, y = colours(count)
    return x[np.argsort(y)] * (1 + np.sort(y))[:, None, None, None].astype("float32")


def inputs_of_norms(model, x):
    found = []
    for layer in model.layers[1:]:
        found += [np.asarray(x, "float64")] * (layer in norms_of(model))
        x = layer(x)
    return found


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("as_dataset", [False, True])
def test_statistics_equal_numpys_over_the_whole_set_even_if_it_is_sorted(frozen, as_dataset):
    model, x = cnn(dropout=0.5), sorted_by_class()
    model.trainable = not frozen
    net = kmn.MutualNet(model, resolutions=(12, 8), divisor=2)
    before = net.get_weights()
    small = net.extract(0.5, 8, tf.data.Dataset.from_tensor_slices(x).batch(32) if as_dataset else x)

    seen = inputs_of_norms(small, tf.image.resize(x, (8, 8), antialias=True))
    for norm, values, tolerance in zip(norms_of(small), seen, (1e-5, 0.02), strict=True):
        assert_close(norm.moving_mean, values.mean((0, 1, 2)), tolerance)
        assert_close(norm.moving_variance, values.var((0, 1, 2)), tolerance)
    assert all(map(np.array_equal, before, net.get_weights(), strict=True))
    np.testing.assert_array_equal(small.weights[0], before[0][..., :4])


def test_a_narrow_model_never_gets_borrowed_statistics():
    net, (x, y) = kmn.MutualNet(cnn(), resolutions=(12, 8), divisor=2), colours()
    for arguments in ((0.5, None), (1.0, 8)):
        with pytest.raises(ValueError, match="calibration_data"):
            net.extract(*arguments)
    with pytest.raises(ValueError, match="empty"):
        net.extract(0.5, 8, x[:0])
    with pytest.raises(FloatingPointError, match="not finite"):
        net.extract(0.5, 8, x * np.nan)

    table = kmn.QueryTable.measure(net, x, (x, y), widths=[0.5], progress=False)
    net.compile("adam", "sparse_categorical_crossentropy")
    net.train_on_batch(x, y)
    with pytest.raises(ValueError, match="other weights"):
        table.extract(table[0])
