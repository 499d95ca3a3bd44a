"""What each kind of layer does to channels. Register a rule to make your own layer slimmable."""

from .base import Rule, Wiring
from .elementwise import Channelwise, PerChannel
from .linear import Linear
from .normalization import BatchNorm
from .registry import register, rule_for

__all__ = ["BatchNorm", "Channelwise", "Linear", "PerChannel", "Rule", "Wiring", "register", "rule_for"]
