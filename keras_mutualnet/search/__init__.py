"""What each sub-network costs and scores, and the file that answers a budget."""

from .planning import Plan, plan
from .table import QueryTable

__all__ = ["Plan", "QueryTable", "plan"]
