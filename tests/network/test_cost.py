import keras
import pytest
from keras import layers

import keras_mutualnet as kmn

PAPER = {
    (1.0, 224): 569,
    (1.0, 192): 418,
    (0.95, 192): 380,
    (0.85, 192): 309,
    (0.75, 192): 239,
    (0.8, 160): 187,
    (0.7, 160): 146,
    (0.5, 160): 76,
    (0.35, 160): 41,
    (0.25, 192): 30,
}


def test_mobilenet_v1_costs_what_the_authors_report():
    net = kmn.MutualNet(keras.applications.MobileNet(weights=None), resolutions=(224, 192, 160))
    for (width, resolution), millions in PAPER.items():
        assert net.family.cost(net.family.member(width, resolution)).macs == pytest.approx(
            millions * 1e6, rel=0.025
        )
    small = net.extract(0.35, 160, keras.random.normal((2, 160, 160, 3)))
    assert kmn.count_cost(small).macs == pytest.approx(41e6, rel=0.025)


class Block(layers.Layer):
    def __init__(self):
        super().__init__()
        self.conv = layers.Conv2D(4, 3)

    def call(self, x):
        return self.conv(x)


@pytest.mark.parametrize(
    ("layer", "macs"),
    [
        (lambda: layers.Conv2D(4, 3, strides=2, groups=2), 3 * 3 * 9 * 3 * 4),
        (lambda: layers.DepthwiseConv2D(3, depth_multiplier=2), 6 * 6 * 9 * 12),
        (lambda: layers.SeparableConv2D(5, 3), 6 * 6 * (9 * 6 + 6 * 5)),
        (lambda: layers.Conv2DTranspose(4, 2, strides=2), 8 * 8 * 4 * 6 * 4),
        (lambda: layers.Dense(5), 8 * 8 * 6 * 5),
        (Block, 6 * 6 * 9 * 6 * 4),
    ],
)
def test_each_layer_by_hand(layer, macs):
    model = keras.Sequential([keras.Input((8, 8, 6)), layer()])
    assert kmn.count_cost(model) == kmn.Cost(macs, model.count_params())
