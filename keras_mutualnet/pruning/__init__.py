"""From one trained model to one smaller one: criteria, the refit, budgets, and rounds of fine-tuning."""

from .once import prune
from .picture import plot_similarity
from .records import PeerScore, Round
from .rounds import PruningResult, Rounds, prune_in_rounds

__all__ = ["PeerScore", "PruningResult", "Round", "Rounds", "plot_similarity", "prune", "prune_in_rounds"]
