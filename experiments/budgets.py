"""A: a thin network, for a few epochs of all the images, with the paper's ablations."""

from .comparison import MUTUALNET, Comparison
from .networks import THIN

DATA = "cifar10"
_US_NET_WIDTH = 0.125

run = Comparison(
    THIN,
    images=47_500,
    epochs=5,
    us_net_width=_US_NET_WIDTH,
    variants={
        "summed": {**MUTUALNET, "narrow_weight": 1},
        "us_net_summed": {"width_range": (_US_NET_WIDTH, 1.0), "narrow_weight": 1},
        "s_net": {"widths": (0.25, 0.5, 0.75, 1.0)},
        "no_distillation": {**MUTUALNET, "distillation": "labels"},
        "shared_resolution": {**MUTUALNET, "shared_resolution": True},
    },
).run
