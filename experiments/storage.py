"""D: the storage that FCS-MLFT saves on the paper's three shapes."""

from functools import partial

import keras

import keras_mutualnet as kmn

from .lab import Lab, Record, subset
from .training import BATCH_SIZE, accuracy, plain, shifted, train

DATA = "cifar10"
IMAGES = 5000
EPOCHS = 15
EPOCHS_PER_ROUND = 3
"""A fifth of the first training, as in the paper."""
ROUNDS = 4
SHAPES = {
    "vgg16": partial(kmn.models.vgg16, width=0.125),
    "resnet50": partial(kmn.models.resnet50, width=0.125, cifar_form=False),
    "mobilenet_v2": partial(kmn.models.mobilenet_v2, width=0.35, cifar_form=False),
}
_RATE = 0.005


def run(lab: Lab) -> None:
    training, validation, test = lab.splits(32, validation_fraction=0.05)
    training = subset(training, IMAGES)
    steps, rounds = lab.scaled(training.steps(BATCH_SIZE), 1), lab.scaled(ROUNDS, 1)

    def pruned(name: str) -> Record:
        backbone = SHAPES[name](classes=10, input_shape=training.x.shape[1:])
        pixels = keras.Input(training.x.shape[1:])
        net = plain(keras.Model(pixels, backbone(keras.layers.Rescaling(1 / 127.5, -1)(pixels))))
        train(net, shifted(training), training.x, _RATE, steps=lab.scaled(EPOCHS, 1) * steps)
        original = net.extract()
        params = kmn.count_cost(original).params
        result = kmn.pruning.prune_in_rounds(
            original,
            shifted(training, seed=1),
            (validation.x, validation.y),
            method="paper",
            max_params=params / 2**rounds,
            max_rounds=rounds,
            epochs_per_round=lab.scaled(EPOCHS_PER_ROUND, 1),
            steps_per_epoch=steps,
            sample_size=512,
            verbose=0,
        )
        stages = [
            (original, result.original_accuracy),
            *((each.model, each.accuracy) for each in result.rounds),
        ]
        return {
            "rounds": [
                {**vars(kmn.count_cost(model)), "validation": round(score, 4), "test": accuracy(model, test)}
                for model, score in stages
            ]
        }

    for name in lab.scaled(list(SHAPES), ["vgg16"]):
        lab.once(name, partial(pruned, name))
