"""A: MutualNet, its relatives and separately trained networks, at equal epochs."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

import keras_mutualnet as kmn

from .lab import Lab, Record
from .networks import RESOLUTIONS, five_layers
from .training import BATCH_SIZE, answers, plain, scored, shifted, train

DATA = "cifar10"
SEEDS = (0, 1)
EPOCHS = 5
SEPARATE = ((1.0, 32), (0.75, 32), (0.5, 32), (0.5, 24), (0.25, 32), (0.25, 24))
_RATE = 0.01
_DIVISOR = 2
_US_NET_WIDTH = 0.125
"""At 32 px it costs about what width 0.25 does at 20 px."""

_MUTUALNET = {"width_range": (0.25, 1.0), "resolutions": RESOLUTIONS}
_FAMILIES: dict[str, dict[str, Any]] = {
    "mutualnet": _MUTUALNET,
    "us_net": {"width_range": (_US_NET_WIDTH, 1.0)},
    "summed": {**_MUTUALNET, "narrow_weight": 1},
    "us_net_summed": {"width_range": (_US_NET_WIDTH, 1.0), "narrow_weight": 1},
    "s_net": {"widths": (0.25, 0.5, 0.75, 1.0)},
    "no_distillation": {**_MUTUALNET, "distillation": "labels"},
    "shared_resolution": {**_MUTUALNET, "shared_resolution": True},
}


def run(lab: Lab) -> None:
    training, validation, test = lab.splits(RESOLUTIONS[0], validation_fraction=0.05)
    steps = lab.scaled(EPOCHS * training.steps(BATCH_SIZE), 2)
    budgets = _budgets()[lab.scaled(0, -1) :]

    def family(name: str, seed: int) -> Record:
        net = kmn.MutualNet(five_layers(), divisor=_DIVISOR, seed=seed, **_FAMILIES[name])
        record = train(net, shifted(training, seed), training.x, _RATE, steps=steps)

        def answered(resolutions: Sequence[int] | None) -> list[Record]:
            table = kmn.QueryTable.measure(
                net,
                training.x,
                (validation.x, validation.y),
                widths=_FAMILIES[name].get("widths", _widths(net.width_range[0])),
                resolutions=resolutions,
                calibration_size=1024,
                progress=False,
            )
            return answers(table, budgets, test)

        began = time.process_time()
        record |= {"answers": answered(None), "table_seconds": round(time.process_time() - began, 1)}
        return record | ({"answers_plus": answered(RESOLUTIONS)} if name.startswith("us_net") else {})

    def separate(width: float, resolution: int, seed: int) -> Record:
        net = plain(five_layers(width, resolution))
        record = train(net, shifted(training, seed), training.x, _RATE, steps=steps)
        return {"width": width, "resolution": resolution, **record, **scored(net.extract(), validation, test)}

    for seed in lab.scaled(SEEDS, SEEDS[:1]):
        for name in ("mutualnet", "us_net"):
            lab.once(f"{name}_seed{seed}", partial(family, name, seed), seed)
        for width, side in lab.scaled(SEPARATE, SEPARATE[:1]):
            lab.once(f"separate_{width:g}_{side}_seed{seed}", partial(separate, width, side, seed), seed)
    for name in lab.scaled(("summed", "us_net_summed", "s_net", "no_distillation", "shared_resolution"), ()):
        lab.once(f"{name}_seed0", partial(family, name, 0))


def _widths(smallest: float) -> list[float]:
    """Sixteenths, which include the separate networks' widths."""
    return np.arange(smallest, 1.01, 1 / 16).tolist()


def _budgets() -> list[int]:
    """The cost of each of US-Net's rows, so that it uses each budget up, and of each separate network."""
    us_net = kmn.MutualNet(five_layers(), (_US_NET_WIDTH, 1.0), divisor=_DIVISOR)
    black = np.zeros((2, RESOLUTIONS[0], RESOLUTIONS[0], 3))
    models = [us_net.extract(width, calibration_data=black) for width in _widths(_US_NET_WIDTH)]
    return sorted({kmn.count_cost(model).macs for model in (*models, *(five_layers(*at) for at in SEPARATE))})
