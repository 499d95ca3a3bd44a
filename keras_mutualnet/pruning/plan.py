"""How much each round removes, and when the rounds end."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from ..network import Sizing, cost_of
from .budget import Limits, fits
from .cut import Amount, is_number, require_count
from .records import Round

_CUT_PER_ROUND, _CAREFUL_CUT_PER_ROUND = 0.5, 0.2


@dataclass(frozen=True)
class Plan:
    """See `Rounds`."""

    max_macs: float | None
    max_params: float | None
    max_accuracy_drop: float | None
    max_rounds: int | None
    cut_per_round: float | None
    ratio: float | None
    threshold: float | None

    def __post_init__(self) -> None:
        drop, cut = self.max_accuracy_drop, self.cut_per_round
        if not self.limits and drop is None and self.max_rounds is None:
            raise ValueError(
                "Say when to stop: give `max_macs`, `max_params`, `max_accuracy_drop` or `max_rounds`."
            )
        if drop is not None and not (is_number(drop) and drop >= 0):
            raise ValueError(f"`max_accuracy_drop` must be at least 0; 0.01 is one point. Received: {drop!r}")
        if cut is not None and not (is_number(cut) and 0 < cut < 1):
            raise ValueError(f"`cut_per_round` must lie between 0 and 1. Received: {cut!r}")
        if sum(each is not None for each in (cut, self.ratio, self.threshold)) > 1:
            raise ValueError("Give at most one of `cut_per_round`, `ratio` and `threshold`.")
        if self.max_rounds is not None:
            require_count("max_rounds", self.max_rounds, 1)

    @property
    def limits(self) -> Limits:
        if self.max_macs is None and self.max_params is None:
            return {}
        return Amount(max_macs=self.max_macs, max_params=self.max_params).limits

    def fixed_amount(self) -> Amount | None:
        return None if self.ratio is None and self.threshold is None else Amount(self.ratio, self.threshold)

    def stop(self, sizing: Sizing, rounds: Sequence[Round]) -> str:
        """Why no round follows, or nothing if one does."""
        if rounds and not rounds[-1].accepted:
            return "accuracy"
        if self.limits and fits(sizing, sizing.network.full_counts, self.limits):
            return "budget"
        return "max_rounds" if len(rounds) == self.max_rounds else ""

    def amount(self, sizing: Sizing, divisor: int, finished: int) -> Amount:
        """The next cut. Those towards a budget each remove the same share."""
        if fixed := self.fixed_amount():
            return fixed
        network, shapes = sizing.network, sizing.shapes(sizing.top)
        now, least = (asdict(cost_of(network, shapes, network.counts(width, divisor))) for width in (1, 0))
        stays = 1 - (
            self.cut_per_round
            or (_CUT_PER_ROUND if self.max_accuracy_drop is None else _CAREFUL_CUT_PER_ROUND)
        )
        if not self.limits:
            return Amount(max_macs=max(now["macs"] * stays, least["macs"]))
        shares = {name: limit / now[name] for name, limit in self.limits.items()}
        left = math.ceil(math.log(min(shares.values()), stays) - 1e-9)
        left = min(left, self.max_rounds - finished) if self.max_rounds else left
        steps = (
            {name: now[name] * share ** (1 / left) for name, share in shares.items()}
            if left > 1
            else self.limits
        )
        return Amount(**{f"max_{name}": limit for name, limit in steps.items()})
