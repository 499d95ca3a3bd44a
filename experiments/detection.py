"""F: boxes and instance masks, with MutualNet and with US-Net."""

from functools import partial
from typing import Any

import tensorflow as tf

import keras_mutualnet as kmn

from .coco import mean_average_precision
from .detector import DISTILLATION, LOSSES, detect, pyramid_detector
from .lab import Lab, Record
from .scenes import compose
from .training import train

DATA = "fashion_mnist"
SCENES = (10_000, 500, 1000)
EPOCHS = 4
SHARES = (1, 0.5, 0.25, 0.12, 0.06)
"""Of the full network's MACs."""
_BATCH_SIZE = 32
_RATE = 0.01
_FAMILIES: dict[str, dict[str, Any]] = {
    "mutualnet": {"width_range": (0.3, 1.0), "resolutions": (64, 56, 48, 40)},
    "us_net": {"width_range": (0.175, 1.0)},
}


def run(lab: Lab) -> None:
    counts = lab.scaled(SCENES, (32, 8, 8))
    training, validation, test = map(compose, lab.splits(28, channels=1), counts, strict=True)
    steps = lab.scaled(EPOCHS * len(training.x) // _BATCH_SIZE, 2)

    def family(name: str) -> Record:
        model = pyramid_detector()
        net = kmn.MutualNet(model, divisor=2, distillation=DISTILLATION, **_FAMILIES[name])
        examples = tf.data.Dataset.from_tensor_slices((training.x, training.y))
        batches = examples.shuffle(len(training.x), seed=0).repeat().batch(_BATCH_SIZE)
        record = train(net, batches, training.x, _RATE, steps=steps, loss=LOSSES)
        table = kmn.QueryTable.measure(
            net, training.x, (validation.x, validation.y), calibration_size=256, progress=False
        )
        answers = []
        for share in lab.scaled(SHARES, SHARES[-1:]):
            row = table.best(max_macs=share * kmn.count_cost(model).macs)
            scores = mean_average_precision(test.items, detect(table.extract(row), test.x))
            costs = {"width": row.width, "resolution": row.resolution, "macs": row.macs}
            answers.append({"share": share, **costs, "pixel_accuracy": round(row.accuracy, 4), **scores})
        return {**record, "answers": answers}

    for name in lab.scaled(list(_FAMILIES), ["mutualnet"]):
        lab.once(name, partial(family, name))
