"""Channel ids, the groups that they fall into, and selections of them. NumPy only."""

from .groups import Counts, Group, Layout, Selection, leading
from .ids import Ids, IdSpace
from .rounding import round_count

__all__ = ["Counts", "Group", "IdSpace", "Ids", "Layout", "Selection", "leading", "round_count"]
