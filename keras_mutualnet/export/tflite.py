"""`to_tflite`: checks its arguments, gathers the data, has a worker build the file, and writes it."""

from collections.abc import Sequence
from pathlib import Path

import keras

from .. import data, files
from ..graph import trace
from . import c_source, workers
from .building import build
from .int8.training import QuantizationAwareTraining
from .interface import Interface
from .pixels import PerChannel, PixelMap
from .preparing import prepare
from .request import Request, check_labels, choose_pixel_inputs, choose_quantization
from .result import TFLiteResult


def to_tflite(
    model: keras.Model,
    path: files.PathLike,
    *,
    target: str = "litert",
    quantization: str | None = None,
    calibration_data: data.Data = None,
    validation_data: data.Data = None,
    test_data: data.Data = None,
    labels: Sequence[str] | None = None,
    input_range: Sequence[float] | None = None,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    pixels: bool | None = None,
    calibration_size: int = 256,
    repair: bool = True,
    training: QuantizationAwareTraining | None = None,
    overwrite: bool = False,
) -> TFLiteResult:
    """Converts a model, runs and scores the file, and writes it if it holds up.

    Data is whatever `fit` takes, in the model's own units, and is resized to the model's input.
    The model is not changed. Several threads may export at once.

    Args:
        model: A Functional or Sequential model.
        path: Where to write. For "micro", a `.h` and a `.cc` file are written beside it.
        target: "litert" keeps the model's inputs and outputs. "android" takes RGB pixels, gives
            probabilities and embeds metadata for MediaPipe. "micro" is for TFLite Micro.
        quantization: None, "float16", "dynamic" or "int8". "micro" is always int8.
        calibration_data: Training examples, from which int8 ranges are found.
        validation_data: Examples to score the file on. Default: the calibration examples.
        test_data: Labelled examples on which the finished file is scored once more.
        labels: A name for each class of the first output.
        input_range: What the model expects for a black and for a white pixel, such as (-1, 1).
        mean: In place of `input_range`: the model expects `(pixel - mean) / std`, for pixels
            from 0 to 255. A number, or one for each channel.
        std: See `mean`.
        pixels: Whether the file takes images as pixels from 0 to 255. Default: for "android",
            and for "micro" if the input is shaped like an image.
        calibration_size: How many examples to draw from `calibration_data`.
        repair: False gives plain int8: the calibrated ranges and rounded weights, as they are.
        training: Quantization-aware fine-tuning to run on the int8 file.
        overwrite: Whether existing files may be replaced.

    Raises:
        ValueError: The arguments do not fit the model, or the data's units are not the stated ones.
        FileExistsError: A file exists and `overwrite` is False.
        QuantizationError: The quantized file loses too much, even after repair.
        ExportError: The model cannot be converted, or its file fails a check.

    Example:
        ```python
        result = to_tflite(
            model, "flowers.tflite", target="android", quantization="int8",
            calibration_data=x, validation_data=(xv, yv), labels=names, input_range=(-1, 1),
        )
        print(result)
        ```
    """
    quantization = choose_quantization(target, quantization, calibration_data is not None)
    if calibration_size < 1:
        raise ValueError(f"calibration_size must be at least 1. Received: {calibration_size}")
    if training is not None:
        training.check(quantization)
    path = Path(path)
    paths = (path, *c_source.paths_beside(path)) if target == "micro" else (path,)
    for file in paths:
        files.refuse_existing(file, overwrite)

    graph = trace(model)
    calibration = None if calibration_data is None else data.sample(calibration_data, calibration_size)
    interface = Interface.of(graph, None if calibration is None else calibration.x)
    pixel_map = PixelMap.from_arguments(input_range, mean, std)
    request = Request(
        name=model.name,
        interface=interface,
        target=target,
        quantization=quantization,
        labels=check_labels(labels, interface),
        pixel_map=pixel_map,
        takes_pixels=choose_pixel_inputs(interface, target, pixels, pixel_map),
        repair=repair,
    )

    # A new worker loads TensorFlow while this process prepares its job.
    with workers.borrow(for_training=training is not None) as worker:
        job = prepare(model, graph, request, calibration, validation_data, test_data, training)
        built = worker.run(build, job)

    result = built.result(paths)
    contents = [built.content, *(c_source.render(built.content, result) if target == "micro" else ())]
    for file, content in zip(paths, contents, strict=True):
        files.write_atomically(file, content, overwrite=overwrite)
    return result
