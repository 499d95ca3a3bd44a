"""A new last layer for a trained network, fitted before any fine-tuning."""

import dataclasses

import keras
import numpy as np
from keras import layers
from scipy import optimize, special

from ..data import Examples
from ..graph import Call, rebuild, trace
from ..network import Inference, Sizing, SubNetwork, analyse

SAMPLE_SIZE = 2048
_PENALTY = 0.01


def class_count(model: keras.Model) -> int:
    """One unit stands for two classes."""
    return max(model.outputs[0].shape[-1], 2)


def with_new_head(model: keras.Model, classes: int, examples: Examples) -> keras.Model:
    """A copy whose class layer is replaced by a logistic regression on the features of `examples`.

    With a random head, sorting would rank channels by noise, and the first steps would distil it.
    """
    graph = trace(model)
    head = _class_layer(graph.calls, model.name)
    kept = graph.calls[: graph.calls.index(head)]
    trunk = rebuild(dataclasses.replace(graph, calls=kept, output_structure=head.inputs[0]))
    features = trunk.outputs[0]
    if len(features.shape) > 2:
        features = layers.GlobalAveragePooling2D(name="new_pooling")(features)
    dense = layers.Dense(classes, activation="softmax", name="classes", dtype="float32")
    dense.build(features.shape)
    dense.set_weights(
        _regress(_outputs(keras.Model(trunk.inputs[0], features), examples), examples.y, classes)
    )
    return keras.Model(trunk.inputs[0], dense(features), name=model.name)


def _class_layer(calls: tuple[Call, ...], name: str) -> Call:
    for call in reversed(calls):
        if isinstance(call.operation, layers.Dense | layers.Conv2D):
            return call
    raise ValueError(f"Model '{name}' ends in no Dense or Conv2D layer that a new head could replace.")


def _outputs(model: keras.Model, examples: Examples) -> np.ndarray:
    sizing = Sizing.for_data(analyse(model), examples.x)
    inference, norms = Inference(sizing), sizing.network.norms
    statistics = [(norm.moving_mean.numpy(), norm.moving_variance.numpy()) for norm in norms]
    run = inference.predictor(SubNetwork(sizing.network.full_counts, sizing.top, statistics=statistics))
    return np.concatenate([run(inputs) for inputs in inference.prepare(examples, sizing.top)]).astype(
        np.float64
    )


def _regress(features: np.ndarray, labels: np.ndarray, classes: int) -> list[np.ndarray]:
    mean, spread = features.mean(axis=0), features.std(axis=0).mean() + 1e-12
    design, truth = np.c_[(features - mean) / spread, np.ones(len(features))], np.eye(classes)[labels]

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(-1, classes)
        log_p = special.log_softmax(design @ weights, axis=1)
        value = -(truth * log_p).sum() / len(design) + _PENALTY * (flat @ flat)
        return value, (design.T @ (np.exp(log_p) - truth) / len(design) + 2 * _PENALTY * weights).ravel()

    start = np.zeros(design.shape[1] * classes)
    weights = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": 60}).x
    kernel, bias = weights.reshape(-1, classes)[:-1] / spread, weights[-classes:]
    return [kernel, bias - mean @ kernel]
