"""A 64-row table of a trained MobileNetV2, beside calibrating and scoring each row in tuned PyTorch."""

from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from .turns import TUNED_ALLOCATOR, Side, answer, compare

_WIDTHS = 16
_BUDGETS = 50
_TORCH_BATCH = 32


def serve_ours(folder: str, images: int, best_for: str | None, pipe: Connection) -> None:
    import keras_mutualnet as kmn

    run = kmn.workflow.Run(folder, progress=False)
    net, validation = run.net, (run.splits.validation.x, run.splits.validation.y)
    x, widths = kmn.data.sample(run.splits.train.x, images).x, np.linspace(*net.width_range, _WIDTHS).tolist()

    def measure(turn: int) -> list[kmn.Row]:
        return kmn.QueryTable.measure(
            net, x, validation, widths=widths, best_for=best_for, progress=False
        ).rows

    answer(pipe, measure, (widths, net.resolutions, x, *map(np.array, validation)))


def serve_torch(task: Any, pipe: Connection) -> None:
    """The weights are random, which changes no timing."""
    import torch

    from . import torch_sandwich

    widths, resolutions, *arrays = task
    calibration, validation, labels = map(torch.from_numpy, arrays)
    net = torch_sandwich.mobilenet_v2().to(memory_format=torch.channels_last)

    def resized(images: Any, side: int) -> list[Any]:
        batches = (images.permute(0, 3, 1, 2) / 127.5 - 1).split(_TORCH_BATCH)
        return [
            torch.nn.functional.interpolate(batch, side, mode="bilinear").contiguous(
                memory_format=torch.channels_last
            )
            for batch in batches
        ]

    def measure(turn: int) -> None:
        for side in resolutions:
            data = resized(calibration, side), resized(validation, side), labels
            for width in widths:
                torch_sandwich.calibrate_and_score(net, width, *data)

    answer(pipe, measure)


def run(folder: str, images: int, turns: int) -> None:
    from keras_mutualnet_runtime import Budget

    full, short = Side(serve_ours, folder, images, None), Side(serve_ours, folder, images, "macs")
    peer = Side(serve_torch, full.greeting, environment=TUNED_ALLOCATOR)
    sides = {"PyTorch, tuned": peer, "QueryTable.measure": full, 'With best_for="macs"': short}
    compare(f"A table, from {images} and {len(full.greeting[-1])} images", sides, range(turns))
    every, kept = full.answers[0], short.answers[0]
    budgets = [Budget(max_macs=macs) for macs in np.geomspace(every[0].macs, every[-1].macs, _BUDGETS)]
    gaps = [100 * (budget.choose(every).accuracy - budget.choose(kept).accuracy) for budget in budgets]
    print(
        f"{len(kept)} of {len(every)} rows are kept. Over {_BUDGETS} budgets, their answers score "
        f"{np.mean(gaps):.2f} points less on average, and {max(gaps):.2f} at most."
    )
