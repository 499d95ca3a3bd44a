"""What slimming can do to a network, as a table for people."""

from dataclasses import dataclass

from tabulate import tabulate

from ..channels import Counts, Group
from .cost import Cost, cost_of
from .resolution import Sizing


@dataclass(frozen=True, repr=False)
class Summary:
    """A network's channel groups, and the range of cost that slimming reaches. Print it.

    Attributes:
        groups: Each group that a convolution or Dense makes, with its size at the smallest width.
        unknown: The layers that keep channels whole for lack of a rule.
        largest: The cost at full width and top resolution.
        smallest: The cost at the smallest width and resolution.
    """

    groups: tuple[tuple[Group, int], ...]
    unknown: tuple[str, ...]
    largest: Cost
    smallest: Cost

    def __repr__(self) -> str:
        rows = [(group.name, group.size, count, "; ".join(group.pinned_by)) for group, count in self.groups]
        lines = [
            tabulate(rows, ("Group", "Channels", "Narrowest", "Kept whole by"), disable_numparse=[0, 3]),
            "",
        ]
        for label, low, high in (
            ("MACs", self.smallest.macs, self.largest.macs),
            ("Parameters", self.smallest.params, self.largest.params),
        ):
            lines.append(f"{label}: {low:,} to {high:,} ({high / max(low, 1):.1f}x)")
        if self.unknown:
            lines.append(f"Layers without a rule: {', '.join(self.unknown)}")
        return "\n".join(lines)


def summarize(sizing: Sizing, narrowest: Counts) -> Summary:
    network = sizing.network
    return Summary(
        groups=tuple(
            (group, int(count))
            for group, count in zip(network.groups, narrowest, strict=True)
            if group.learned
        ),
        unknown=network.blockers,
        largest=cost_of(network, sizing.shapes(sizing.top), network.full_counts),
        smallest=cost_of(network, sizing.shapes(sizing.sizes[-1]), narrowest),
    )
