"""Images a second of a sandwich step, through `MutualNet.fit` and in PyTorch, taking turns.

    python -m benchmarks.step --network mobilenet_v1

Each side has a process of its own, and they all run the same widths and resolutions.
"""

import dataclasses
import multiprocessing
import os
import platform
import resource
import statistics
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from absl import app, flags
from tabulate import tabulate


@dataclasses.dataclass(frozen=True)
class Job:
    resolutions: tuple[int, ...]
    batch_size: int
    classes: int

    def batch(self) -> tuple[np.ndarray, np.ndarray]:
        random, side = np.random.default_rng(0), self.resolutions[0]
        x = random.normal(size=(self.batch_size, side, side, 3)).astype(np.float32)
        return x, random.integers(self.classes, size=self.batch_size)


JOBS = {
    "mobilenet_v1": Job((224, 192, 160, 128), 32, 1000),
    "mobilenet_v2": Job((224, 192, 160, 128), 32, 1000),
    "resnet50": Job((224, 192, 160, 128), 16, 1000),
    "wide_resnet": Job((32, 28, 24, 20), 64, 10),
}
OURS, PLAIN, TUNED = "MutualNet.fit", "PyTorch, plain", "PyTorch, tuned"
TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}

NETWORK = flags.DEFINE_enum("network", "mobilenet_v1", list(JOBS), "The network to train.")
ROUNDS = flags.DEFINE_integer("rounds", 8, "Timed steps for each side.", lower_bound=2)
WARM_UP = flags.DEFINE_integer("warm_up", 2, "Untimed steps before those.", lower_bound=1)


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def serve_ours(name: str, steps: int, pipe: Connection) -> None:
    """Runs one `fit` that waits before each step, and tells what the step drew."""
    import keras
    import tensorflow as tf

    import keras_mutualnet as kmn
    from keras_mutualnet.training.sandwich import WIDTH_STEP, draw

    job = JOBS[name]
    model = {
        "mobilenet_v1": lambda: keras.applications.MobileNet(weights=None),
        "mobilenet_v2": lambda: keras.applications.MobileNetV2(weights=None),
        "resnet50": kmn.models.resnet50,
        "wide_resnet": lambda: kmn.models.wide_resnet(16, 4, classes=10),
    }[name]()
    net = kmn.MutualNet(model, (0.25, 1.0), job.resolutions)
    net.compile(keras.optimizers.SGD(0.01, momentum=0.9, nesterov=True), "sparse_categorical_crossentropy")
    widths = net.family.settings.grid(WIDTH_STEP)

    def wait(step: int, logs: Any) -> None:
        drawn = draw(net.family, step)
        pipe.send([(widths[int(each.widths[0])], job.resolutions[int(each.resolution)]) for each in drawn])
        pipe.recv()

    turns = keras.callbacks.LambdaCallback(
        on_train_batch_begin=wait, on_train_batch_end=lambda step, logs: pipe.send(peak_bytes())
    )
    turns.async_safe = False
    net.fit(
        tf.data.Dataset.from_tensors(job.batch()).repeat(steps), callbacks=[turns], shuffle=False, verbose=0
    )


def serve_torch(name: str, is_tuned: bool, pipe: Connection) -> None:
    import torch

    from benchmarks import torch_sandwich

    layout = torch.channels_last if is_tuned else torch.contiguous_format
    net = getattr(torch_sandwich, name)().to(memory_format=layout)
    optimizer = torch.optim.SGD(net.parameters(), 0.01, momentum=0.9, nesterov=True)
    x, y = map(torch.from_numpy, JOBS[name].batch())
    x = x.permute(0, 3, 1, 2).contiguous(memory_format=layout)
    while draws := pipe.recv():
        torch_sandwich.step(net, optimizer, x, y, draws)
        pipe.send(peak_bytes())


def start(target: Any, *args: Any) -> Connection:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=target, args=(*args, theirs), daemon=True).start()
    return ours


def main(argv: list[str]) -> None:
    name, steps = NETWORK.value, WARM_UP.value + ROUNDS.value
    pipes = {OURS: start(serve_ours, name, steps), PLAIN: start(serve_torch, name, False)}
    os.environ.update(TUNED_ALLOCATOR)
    pipes[TUNED] = start(serve_torch, name, True)

    seconds: dict[str, list[float]] = {side: [] for side in pipes}
    peaks = {}
    for _ in range(steps):
        draws = pipes[OURS].recv()
        for side in reversed(pipes):
            began = time.perf_counter()
            pipes[side].send(draws)
            peaks[side] = pipes[side].recv()
            seconds[side].append(time.perf_counter() - began)

    ours, rows = seconds[OURS][WARM_UP.value :], []
    for side, times in seconds.items():
        timed = times[WARM_UP.value :]
        ratios = np.divide(timed, ours)
        speed = JOBS[name].batch_size / statistics.mean(timed)
        spread = f"{ratios.min():.2f} to {ratios.max():.2f}"
        rows.append((side, speed, sum(timed) / sum(ours), spread, times[0], peaks[side] / 1e9))
    print(f"{name}, {ROUNDS.value} steps, {os.cpu_count()} cores ({platform.machine()})")
    print(
        tabulate(
            rows, ("", "Images/s", "Ours over it", "Per step", "First step, s", "Peak GB"), floatfmt=".2f"
        )
    )


if __name__ == "__main__":
    app.run(main)
