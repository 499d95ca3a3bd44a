"""A again: a network that can overfit, for many epochs, as in the paper. Two cores allow few images."""

from .comparison import Comparison
from .networks import WIDE

DATA = "cifar10"

run = Comparison(WIDE, images=2500, epochs=100, us_net_width=0.15, variants={}).run
