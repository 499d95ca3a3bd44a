"""C: ImageNet MobileNetV2 on photos, once with MutualNet and separately for each of four budgets."""

import time
from functools import cache, partial

import keras
import tensorflow as tf

import keras_mutualnet as kmn
from keras_mutualnet.datasets import Split

from .lab import FLOWERS, Lab, Record
from .training import CROSS_ENTROPY, endless, plain, scored, train

DATA = FLOWERS
SEEDS = (0,)
EPOCHS = 12
SEPARATE = ((1.0, 128), (0.7, 112), (0.5, 96), (0.35, 64))
_RESOLUTIONS = (128, 112, 96, 64)
_BATCH_SIZE = 32
_RATE = 0.002
_TRAINING_SHARE = 0.975
"""Of MutualNet's time. Extracting the four models must fit in the rest."""


def run(lab: Lab) -> None:
    training, validation, test = lab.splits(lab.scaled(_RESOLUTIONS[0], 32))
    steps = lab.scaled(EPOCHS * training.steps(_BATCH_SIZE), 1)
    resolutions = lab.scaled(_RESOLUTIONS, (32, 24))
    start = cache(partial(_sorted_with_fitted_head, training))

    def batches(seed: int) -> tf.data.Dataset:
        return kmn.workflow.augmented(endless(training, seed, _BATCH_SIZE), seed=seed)

    def whole(seed: int) -> kmn.MutualNet:
        return kmn.MutualNet(start(), (SEPARATE[-1][0], 1.0), resolutions, seed=seed)

    def separate(width: float, resolution: int, seed: int) -> Record:
        net = plain(whole(seed).extract(width, resolution, calibration_data=training.x[::8]))
        record = train(net, batches(seed), training.x, _RATE, steps=steps)
        return {"width": width, "resolution": resolution, **record, **scored(net.extract(), validation, test)}

    def together(others: list[Record], seed: int) -> Record:
        net, seconds = whole(seed), _TRAINING_SHARE * sum(other["seconds"] for other in others)
        record = train(net, batches(seed), training.x, _RATE, seconds=seconds)
        began = time.process_time()
        models = [net.extract(other["width"], other["resolution"], training.x[::4]) for other in others]
        record["seconds"] = round(record["seconds"] + time.process_time() - began, 1)
        return {**record, "models": [scored(model, validation, test) for model in models]}

    for seed in lab.scaled(SEEDS, SEEDS[:1]):
        others = [
            lab.needed(f"separate_{width:g}_{side}_seed{seed}", partial(separate, width, side, seed), seed)
            for width, side in lab.scaled(SEPARATE, ((0.5, 32),))
        ]
        lab.once(f"mutualnet_seed{seed}", partial(together, others, seed), seed)


def _sorted_with_fitted_head(training: Split) -> keras.Model:
    """What both sides start from."""
    keras.utils.set_random_seed(0)
    model = kmn.models.pretrained("mobilenet_v2", int(training.y.max()) + 1, training.x.shape[1:])
    layer = model.layers[-1]
    features = keras.Model(model.inputs[0], layer.input).predict(training.x, verbose=0)
    head = keras.Sequential([layer])
    head.compile("adam", CROSS_ENTROPY)
    head.fit(features, training.y, epochs=10, verbose=0)
    return kmn.sort_channels(model, (training.x, training.y), sample_size=512)
