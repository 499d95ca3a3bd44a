"""B: one network, trained plainly and with MutualNet, at equal epochs and at equal time."""

from functools import partial

import keras_mutualnet as kmn

from .lab import Lab, Record, subset
from .networks import RESOLUTIONS, five_layers
from .training import BATCH_SIZE, plain, scored, shifted, train

DATA = "cifar10"
SEEDS = (0,)
EPOCHS = 20
IMAGES = 5000
_RATE = 0.01


def run(lab: Lab) -> None:
    training, validation, test = lab.splits(RESOLUTIONS[0], validation_fraction=0.05)
    training = subset(training, IMAGES)
    steps = lab.scaled(EPOCHS * training.steps(BATCH_SIZE), 2)

    def side(is_boosted: bool, seed: int, **length: float) -> Record:
        model = five_layers()
        net = (
            kmn.MutualNet(model, (0.9, 1.0), RESOLUTIONS, divisor=2, seed=seed)
            if is_boosted
            else plain(model)
        )
        record = train(net, shifted(training, seed), training.x, _RATE, **length)
        return {**record, **scored(net.extract(), validation, test)}

    for seed in lab.scaled(SEEDS, SEEDS[:1]):
        boosted = lab.needed(f"mutualnet_seed{seed}", partial(side, True, seed, steps=steps), seed)
        lab.once(f"equal_epochs_seed{seed}", partial(side, False, seed, steps=steps), seed)
        lab.once(f"equal_time_seed{seed}", partial(side, False, seed, seconds=boosted["seconds"]), seed)
