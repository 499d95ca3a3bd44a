"""Similarity to all survivors: the channel goes whose part that the others cannot imitate matters least."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from .covariance import Covariance

_BLOCK = 160
"""Removals between updates of the whole matrices. In between, only the needed rows are brought up to date."""

_MOST_WORK = 2e9
"""Readings times channels cubed. Above it, a group's readings are pooled into one."""

_FLOOR = 1e-9
"""Every channel gets this share of the mean sensitivity, so that unread ones still have an order."""


def exact_copies(covariances: Sequence[Covariance]) -> np.ndarray:
    """The channels that, at every reading, are flat or a multiple of one same, stronger channel."""
    follows = np.all([each.copies() | (each.variance == 0) for each in covariances], axis=0)
    variance = np.sum([each.variance / (each.variance.mean() or 1) for each in covariances], axis=0)
    strength = np.argsort(np.lexsort((-np.arange(len(follows)), variance)))
    return np.flatnonzero((follows & (strength[:, None] > strength)).any(axis=0))


def eliminate(
    covariances: Sequence[Covariance],
    sensitivities: Sequence[np.ndarray],
    ranks: np.ndarray,
    steps: int,
    threshold: float | None = None,
) -> tuple[np.ndarray, int]:
    """Orders channels by backward elimination.

    With `P` the inverse covariance of the survivors, the part of channel `j` that the others leave
    unexplained has variance `1 / P[j, j]`, and costs `S[j, j] / P[j, j]`. Once `j` is gone, its
    stand-ins do its work, which changes both `P` and `S`. Costs add over a group's readings.

    Args:
        covariances: One for each reading.
        sensitivities: Likewise, `S`.
        ranks: The channels to order.
        steps: How many to remove one by one. The rest follow in the order of their cost by then.
        threshold: If given, only channels go whose cosine with their stand-in reaches it at every reading.

    Returns:
        `ranks` from the first to go to the last, and how many went one by one.
    """
    if len(covariances) > 1 and len(covariances) * len(ranks) ** 3 > _MOST_WORK:
        covariances, sensitivities = _pooled(covariances, sensitivities)
    precision = np.stack([linalg.inv(each.regularized(ranks), assume_a="pos") for each in covariances])
    sensitivity = np.stack([each[np.ix_(ranks, ranks)] for each in sensitivities]).astype(np.float64)
    _diagonal(sensitivity)[:] += _FLOOR * _diagonal(sensitivity).mean() or 1.0
    # The most that may be left unexplained. A channel that is flat at a reading is no obstacle there.
    variance = np.stack([each.variance[ranks] for each in covariances])
    allowed = (
        np.where(variance > 0, variance * (1 - threshold**2), np.inf) if threshold else variance + np.inf
    )

    order: list[int] = []
    steps = min(steps, len(ranks) - 1)
    while len(order) < steps:
        gone, precision, sensitivity = _block(
            precision, sensitivity, allowed, min(_BLOCK, steps - len(order))
        )
        if not gone:
            break
        order += ranks[gone].tolist()
        ranks, allowed = np.delete(ranks, gone), np.delete(allowed, gone, axis=1)
    cost = (_diagonal(sensitivity) / _diagonal(precision)).sum(axis=0)
    return np.array([*order, *ranks[np.argsort(cost, kind="stable")]], int), len(order)


def _pooled(
    covariances: Sequence[Covariance], sensitivities: Sequence[np.ndarray]
) -> tuple[list[Covariance], list[np.ndarray]]:
    """The readings as one, each scaled to a mean variance of 1."""
    scales = [np.float32(each.variance.mean() or 1) for each in covariances]
    matrix, sensitivity = np.zeros_like(sensitivities[0]), np.zeros_like(sensitivities[0])
    for covariance, each, scale in zip(covariances, sensitivities, scales, strict=True):
        matrix += covariance.matrix / scale
        sensitivity += each * scale
    rows = sum(each.rows for each in covariances)
    return [Covariance(np.zeros((1, len(matrix))), matrix, rows)], [sensitivity]


def _block(
    precision: np.ndarray, sensitivity: np.ndarray, allowed: np.ndarray, steps: int
) -> tuple[list[int], np.ndarray, np.ndarray]:
    """Removes up to `steps` channels. Returns them, and the matrices of the rest."""
    # Each step subtracts outer(u, p) from P, and outer(u, s) and its transpose from S.
    u, p, s = (np.zeros((len(precision), steps, precision.shape[1])) for _ in range(3))
    p_diagonal, s_diagonal = _diagonal(precision).copy(), _diagonal(sensitivity).copy()
    gone: list[int] = []
    for step in range(steps):
        cost = np.where(
            (1 / p_diagonal <= allowed).all(axis=0), (s_diagonal / p_diagonal).sum(axis=0), np.inf
        )
        cost[gone] = np.inf
        if cost[j := int(cost.argmin())] == np.inf:
            break
        gone.append(j)
        u_j, s_j = u[:, None, :step, j], s[:, None, :step, j]
        p[:, step] = precision[:, j] - (u_j @ p[:, :step])[:, 0]
        u[:, step] = p[:, step] / p_diagonal[:, j, None]
        s[:, step] = sensitivity[:, j] - (u_j @ s[:, :step] + s_j @ u[:, :step])[:, 0]
        s[:, step] -= s_diagonal[:, j, None] / 2 * u[:, step]
        p_diagonal -= u[:, step] * p[:, step]
        s_diagonal -= 2 * u[:, step] * s[:, step]
        p_diagonal[:, gone] = 1
    rest = np.delete(np.arange(precision.shape[1]), gone)
    u, p, s = (each.take(rest, 2) for each in (u, p, s))
    precision, sensitivity = (each.take(rest, 1).take(rest, 2) for each in (precision, sensitivity))
    precision -= u.swapaxes(1, 2) @ p
    sensitivity -= np.hstack([u, s]).swapaxes(1, 2) @ np.hstack([s, u])
    return gone, precision, sensitivity


def _diagonal(matrices: np.ndarray) -> np.ndarray:
    return np.einsum("rii->ri", matrices)
