"""How far the outputs move as each group loses its channels."""

from collections import defaultdict
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import linalg

from ..data import Examples
from .covariance import Covariance
from .criteria import Rankings
from .readings import gradients
from .survey import Survey


def output_errors(survey: Survey, rankings: Rankings, probe: Examples, refit: bool) -> dict[int, np.ndarray]:
    """For each group, the squared change of the outputs if it alone keeps 0, 1, ... or all of its channels.

    It is a first-order estimate, and one backward pass gives it for every group and count. With the
    channels ordered from the last to go, and `L` the Cholesky factor of their covariance, the maps are
    `L z`; a refit on the first `k` channels restores all but the terms of `z[k:]`.

    Args:
        survey: The network and its covariances.
        rankings: The order in which channels go.
        probe: Examples that `survey` has not seen: on its own, scarce data would make cuts look free.
        refit: Whether the consumers will be refitted.
    """
    orders = {group: ranking.order[::-1] for group, ranking in rankings.items()}
    bases = {
        (group, reading): _basis(covariance, orders[group])
        for group, by_reading in (survey.covariances.items() if refit else ())
        for reading, covariance in by_reading.items()
    }
    errors = {group: np.zeros(len(order) + 1) for group, order in orders.items()}
    for batch in gradients(survey.sizing, probe, survey.readings):
        changes: dict[int, Any] = defaultdict(float)
        for reading, pair in batch.items():
            for group in reading.groups:
                values, slopes = (reading.of_group(each, group) for each in pair)
                shape = (len(values), -1, values.shape[-1])
                if refit:
                    mean, to_terms, from_terms = bases[group, reading]
                    values, slopes = (
                        tf.tensordot(values - mean, to_terms, 1),
                        tf.tensordot(slopes, from_terms, 1),
                    )
                change = tf.reduce_sum(tf.reshape(values * slopes, shape), axis=1).numpy().astype(np.float64)
                changes[group] += change if refit else change[:, orders[group]]
        for group, change in changes.items():
            errors[group][:-1] += np.square(change[:, ::-1].cumsum(axis=1)[:, ::-1]).sum(axis=0) / probe.size
    return {group: _as_lost_information(error) for group, error in errors.items()}


def _as_lost_information(error: np.ndarray) -> np.ndarray:
    """Leaves small errors as they are, and makes the last channels of a group dear.

    First-order error levels off as a group empties, which would buy bottlenecks that no training repairs.
    """
    error = np.maximum.accumulate(error[::-1])[::-1]  # Noise must not make a deeper cut look better.
    whole = 1.02 * error[0] or 1.0
    return -whole * np.log1p(-error / whole)


def _basis(covariance: Covariance, order: np.ndarray) -> tuple[Any, ...]:
    """The mean, and the matrices that take values and gradients from ranks to the terms `z`."""
    factor = linalg.cholesky(covariance.regularized(order), lower=True)
    inverse, back = linalg.lapack.dtrtri(factor, lower=True)[0], np.argsort(order)
    return tuple(tf.constant(each, tf.float32) for each in (covariance.mean, inverse.T[back], factor[back]))
