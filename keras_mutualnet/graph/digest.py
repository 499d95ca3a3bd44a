"""Telling one set of weights from another."""

import hashlib
from collections.abc import Iterable


def unordered_digest(parts: Iterable[bytes]) -> str:
    """The same in any order: a copy of a graph, or a loaded one, may list parallel branches in another."""
    return hashlib.sha256(b"".join(sorted(hashlib.sha256(part).digest() for part in parts))).hexdigest()
