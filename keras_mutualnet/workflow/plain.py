"""The commands that work on one plain model, and not on a run's family."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from keras_mutualnet_runtime import Budget

from .. import datasets, export
from ..files import PathLike, replacing, write_atomically
from ..network import Summary
from ..pruning import PruningResult, prune_in_rounds
from ..search import Plan, plan
from ..training import MutualNet
from . import heads
from .augmentation import augmented
from .folder import RunFolder
from .preparing import classifier, default_crop, default_flip
from .starting import NAMES, Start, load_plain

_BATCH_SIZE = 64


def inspect_model(
    model: str,
    budgets: Sequence[Budget] = (),
    *,
    resolutions: Sequence[int] | None = None,
    min_width: float | None = None,
    divisor: int = 8,
    keep: Sequence[str] = (),
    classes: int = 10,
) -> tuple[Summary, Plan]:
    """The channel groups of a named model or a file, and the plan for budgets. It needs no data."""
    if model in NAMES:
        start = Start.find(model, None, None)
        side = max(resolutions) if resolutions else start.size[0] if start.size else 32
        built = start.build(classes, (side, side, 3), keep_head=False)
    else:
        built = load_plain(model)
    width_range = None if min_width is None else (min_width, 1.0)
    planned = plan(
        built, budgets, width_range=width_range, resolutions=resolutions, divisor=divisor, keep=keep
    )
    net = MutualNet(built, planned.width_range, planned.resolutions, divisor=divisor, keep=keep)
    return net.channel_summary(), planned


def prune_model(
    model: str,
    data: str,
    out: PathLike,
    *,
    input_range: tuple[float, float] | None = None,
    seed: int = 0,
    progress: bool = True,
    **options: Any,
) -> PruningResult:
    """Prunes a model file in rounds, and leaves `model.keras`, which takes raw pixels, and `labels.txt`.

    Args:
        model: A `.keras` or `.h5` file, or the name of a pretrained model.
        data: For `datasets.load`.
        out: The folder. The same call goes on after the rounds that it holds.
        input_range: For a model that does not start by rescaling.
        seed: Fixes the splits and every random choice.
        progress: Whether to show bars.
        **options: For `pruning.Rounds`.
    """
    folder = RunFolder(out)
    folder.check_usable()
    start = Start.find(model, True, input_range)
    splits = datasets.load(data, start.size, channels=start.channels, seed=seed, progress=progress)
    identity = {
        **options,
        "pruning": True,
        "data_digest": splits.digest,
        "model_digest": start.digest or model,
    }
    folder.check_same({**dict.fromkeys(folder.record.get("identity", ())), **identity})
    keras.utils.set_random_seed(seed)
    original = classifier(start, splits, seed)
    epochs, steps = 10_000, splits.train.steps(_BATCH_SIZE)  # Every epoch of a round gets a new order.
    batches = splits.train.batches(_BATCH_SIZE, True, seed, epochs=epochs)
    folder.update(identity=identity)
    result = prune_in_rounds(
        original,
        augmented(batches, 0, seed, default_flip(data), default_crop(splits)).repeat(),
        (splits.validation.x, splits.validation.y),
        steps_per_epoch=steps,
        checkpoint_dir=folder.path / "checkpoints",
        seed=seed,
        verbose="auto" if progress else 0,
        **options,
    )
    write_atomically(
        folder.path / "labels.txt", "".join(f"{name}\n" for name in splits.labels), overwrite=True
    )
    with replacing(folder.path / "model.keras") as scratch:
        result.model.save(scratch)
    return result


def export_model(
    model: str,
    data: str,
    out: PathLike,
    *,
    input_range: tuple[float, float] | None = None,
    target: str | None = None,
    quantization: str | None = "int8",
    seed: int = 0,
    progress: bool = True,
) -> export.TFLiteResult:
    """Writes a trained model file as the checked TFLite file `out`, which takes raw pixels."""
    if Path(out).suffix != ".tflite":
        raise ValueError(
            f"With --model, --out names the file to write, such as model.tflite. Received: {out}"
        )
    start = Start.from_file(model, input_range)
    splits = datasets.load(data, start.size, channels=start.channels, seed=seed, progress=progress)
    assert start.loaded is not None
    if (classes := heads.class_count(start.loaded)) != len(splits.labels):
        raise ValueError(
            f"{model} has {classes} classes and {data} has {len(splits.labels)}. Train it first."
        )
    return export.to_tflite(start.loaded, out, quantization=quantization, **file_options(splits, target))


def file_options(splits: datasets.Splits, target: str | None) -> dict[str, Any]:
    """The arguments of `to_tflite` for a model that takes raw pixels. MediaPipe has no grey input."""
    return {
        "target": target or ("android" if splits.image_shape[-1] == 3 else "litert"),
        "labels": splits.labels,
        "input_range": (0, 255),
        "pixels": True,
        "calibration_data": splits.train.x,
        "validation_data": (splits.validation.x, splits.validation.y),
        "test_data": splits.test and (splits.test.x, splits.test.y),
    }
