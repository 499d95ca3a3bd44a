"""MutualNet, its relatives and separately trained networks, at equal epochs."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import keras_mutualnet as kmn

from .lab import Lab, Record, subset
from .networks import RESOLUTIONS, Stages, five_layers
from .training import BATCH_SIZE, answers, plain, scored, shifted, train

SEEDS = (0, 1)
SEPARATE = ((1.0, 32), (0.75, 32), (0.5, 32), (0.5, 24), (0.25, 32), (0.25, 24))
MUTUALNET = {"width_range": (0.25, 1.0), "resolutions": RESOLUTIONS}
_RATE = 0.01
_DIVISOR = 2


@dataclass(frozen=True)
class Comparison:
    """One network and amount of training.

    Attributes:
        stages: For `five_layers`.
        images: How many of the training images are used.
        epochs: For every side.
        us_net_width: US-Net's smallest, which costs about what MutualNet's smallest row does.
        variants: By name, the arguments of further networks. Each has one seed.
    """

    stages: Stages
    images: int
    epochs: int
    us_net_width: float
    variants: Mapping[str, Mapping[str, Any]]

    def run(self, lab: Lab) -> None:
        training, validation, test = lab.splits(RESOLUTIONS[0], validation_fraction=0.05)
        training = subset(training, self.images)
        steps = lab.scaled(self.epochs * training.steps(BATCH_SIZE), 2)
        budgets = self._budgets()[lab.scaled(0, -1) :]

        def family(options: Mapping[str, Any], seed: int) -> Record:
            net = kmn.MutualNet(five_layers(stages=self.stages), divisor=_DIVISOR, seed=seed, **options)
            record = train(net, shifted(training, seed), training.x, _RATE, steps=steps)

            def answered(resolutions: Sequence[int] | None) -> list[Record]:
                table = kmn.QueryTable.measure(
                    net,
                    training.x,
                    (validation.x, validation.y),
                    widths=options.get("widths", _widths(net.width_range[0])),
                    resolutions=resolutions,
                    calibration_size=1024,
                    progress=False,
                )
                return answers(table, budgets, test)

            began = time.process_time()
            record |= {"answers": answered(None), "table_seconds": round(time.process_time() - began, 1)}
            is_us_net = net.width_range[0] == self.us_net_width
            return record | ({"answers_plus": answered(RESOLUTIONS)} if is_us_net else {})

        def separate(width: float, resolution: int, seed: int) -> Record:
            net = plain(five_layers(width, resolution, self.stages))
            record = train(net, shifted(training, seed), training.x, _RATE, steps=steps)
            scores = scored(net.extract(), validation, test)
            return {"width": width, "resolution": resolution, **record, **scores}

        for seed in lab.scaled(SEEDS, SEEDS[:1]):
            lab.once(f"mutualnet_seed{seed}", partial(family, MUTUALNET, seed), seed)
            for width, side in lab.scaled(SEPARATE, SEPARATE[:1]):
                lab.once(f"separate_{width:g}_{side}_seed{seed}", partial(separate, width, side, seed), seed)
            us_net = {"width_range": (self.us_net_width, 1.0)}
            lab.once(f"us_net_seed{seed}", partial(family, us_net, seed), seed)
        for name in lab.scaled(list(self.variants), []):
            lab.once(f"{name}_seed0", partial(family, self.variants[name], 0))

    def _budgets(self) -> list[int]:
        """The cost of each of US-Net's rows, so that it uses each budget up, and of each separate network."""
        us_net = kmn.MutualNet(five_layers(stages=self.stages), (self.us_net_width, 1.0), divisor=_DIVISOR)
        black = np.zeros((2, RESOLUTIONS[0], RESOLUTIONS[0], 3))
        models = [us_net.extract(width, calibration_data=black) for width in _widths(self.us_net_width)]
        models += [five_layers(*shape, self.stages) for shape in SEPARATE]
        return sorted({kmn.count_cost(model).macs for model in models})


def _widths(smallest: float) -> list[float]:
    """The smallest, and the sixteenths above it, which include the separate networks' widths."""
    return [smallest, *(each / 16 for each in range(1, 17) if each / 16 > smallest)]
