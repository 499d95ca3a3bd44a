"""The part of a TFLite export that needs the Keras model, and so runs in the caller's process."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .. import data
from ..graph import Graph
from . import examples
from .building import Job
from .freezing import freeze, is_low_precision
from .int8.training import QuantizationAwareTraining
from .request import Request
from .scoring import PROBE_COUNT, Sample, in_unit_range

_SHAPE_ONLY = (keras.layers.Flatten, keras.layers.Reshape, keras.layers.Identity, keras.layers.Dropout)


def prepare(
    model: keras.Model,
    graph: Graph,
    request: Request,
    calibration_data: data.Data,
    validation_data: data.Data,
    test_data: data.Data,
    training: QuantizationAwareTraining | None,
) -> Job:
    """Loads the data, asks Keras for its answers, and freezes the model."""
    given = {"calibration": calibration_data, "validation": validation_data, "test": test_data}
    loaded = {
        name: _load(source, request, f"{name}_data") for name, source in given.items() if source is not None
    }
    loaded["noise"] = _noise(request)
    scored_on = next(name for name in ("validation", "calibration", "noise") if name in loaded)
    if training is not None:
        inputs, _ = _load(training.data, request, "The training data")
        training = dataclasses.replace(training, data=request.to_file_units(inputs))

    inputs, labels = loaded[scored_on]
    # LiteRT is several times faster than Keras, so for int8 the float program answers the rest.
    asked = [batch[:PROBE_COUNT] for batch in inputs] if request.quantization == "int8" else inputs
    answers = examples.keras_answers(model, graph, asked)
    gives_logits = not _gives_probabilities(graph, answers[0])
    finish = functools.partial(_file_outputs, request=request, gives_logits=gives_logits)
    sample = Sample(scored_on, request.to_file_units(inputs), [*map(np.asarray, finish(answers))], labels)
    test_sample = None
    if test_data is not None:
        inputs, labels = loaded["test"]
        if all(each is None for each in labels):
            raise ValueError("test_data needs labels. Pass (x, y), or a dataset of such pairs.")
        test_sample = Sample("test", request.to_file_units(inputs), (), labels)

    interface = request.interface
    if request.makes_grey:
        interface = dataclasses.replace(interface, input_shapes=((*interface.input_shapes[0][:-1], 3),))
    begin = functools.partial(_model_inputs, request=request)
    return Job(
        frozen=freeze(graph, interface, batch_size=1, before=begin, after=finish),
        request=request,
        is_low_precision=any(map(is_low_precision, graph.calls)),
        sample=sample,
        test_sample=test_sample,
        calibration=request.to_file_units(loaded["calibration"][0]) if request.quantization == "int8" else (),
        training=training,
    )


def _load(source: data.Data, request: Request, argument: str) -> examples.Loaded:
    inputs, labels = examples.load(source, request.interface, argument)
    for batch, is_pixels in zip(inputs, request.takes_pixels, strict=True):
        if is_pixels:
            request.pixel_map.check_units(batch, argument)
    return inputs, labels


def _noise(request: Request) -> examples.Loaded:
    inputs, labels = examples.noise(request.interface)
    pairs = zip(inputs, request.takes_pixels, strict=True)
    return [request.pixel_map.to_model(255 * x) if is_pixels else x for x, is_pixels in pairs], labels


def _model_inputs(inputs: Sequence[tf.Tensor], request: Request) -> list[tf.Tensor]:
    if request.makes_grey:
        inputs = [tf.nn.conv2d(inputs[0], data.LUMA[None, None], 1, "VALID")]
    pairs = zip(inputs, request.takes_pixels, strict=True)
    return [request.pixel_map.to_model(x) if is_pixels else x for x, is_pixels in pairs]


def _file_outputs(outputs: Sequence[Any], request: Request, gives_logits: bool) -> list[Any]:
    """For Android, a row with a probability for each label. Otherwise the model's own outputs."""
    if request.target != "android":
        return list(outputs)
    scores = tf.reshape(outputs[0], (-1, outputs[0].shape[-1]))
    if gives_logits:
        scores = tf.sigmoid(scores) if scores.shape[-1] == 1 else tf.nn.softmax(scores)
    return [tf.concat([1 - scores, scores], axis=-1) if request.splits_binary_score else scores]


def _gives_probabilities(graph: Graph, scores: np.ndarray) -> bool:
    """Whether the first output is a softmax or a sigmoid, however the model spells it."""
    if not in_unit_range(scores):
        return False
    if scores.shape[-1] > 1 and np.allclose(scores.sum(-1), 1, atol=0.02):
        return True
    # Small logits can lie between 0 and 1 by chance, so a sigmoid must be seen in the model.
    tensor = graph.outputs[0]
    while (call := graph.producer.get(tensor)) and isinstance(call.operation, _SHAPE_ONLY):
        tensor = call.inputs[0]
    last = call.operation if call else None
    function = getattr(last, "activation", None) or getattr(last, "function", None) or type(last)
    return "sigmoid" in getattr(function, "__name__", "").lower()
