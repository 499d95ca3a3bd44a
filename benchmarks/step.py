"""A sandwich step through `MutualNet.fit`, and in PyTorch with the same widths and resolutions."""

import dataclasses
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from .turns import TUNED_ALLOCATOR, Side, answer, compare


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
_WARM_UP = 1


def serve_ours(name: str, steps: int, pipe: Connection) -> None:
    """Tells what each step will draw, then runs one `fit` that waits for its turn before each step."""
    import keras_mutualnet as kmn
    from keras_mutualnet.training.sandwich import WIDTH_STEP, draw

    # isort: split

    import keras
    import tensorflow as tf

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
    data = tf.data.Dataset.from_tensors(job.batch()).repeat(steps)
    pipe.send(
        [
            [
                (widths[int(each.widths[0])], job.resolutions[int(each.resolution)])
                for each in draw(net.family, step)
            ]
            for step in range(steps)
        ]
    )

    def wait(step: int, logs: Any) -> None:
        pipe.send(None)
        if pipe.recv() is None:
            raise SystemExit

    turns = keras.callbacks.LambdaCallback(on_train_batch_end=wait)
    turns.async_safe = False
    pipe.recv()  # So the first turn is the time from calling `fit` to the end of its first step.
    net.fit(data, callbacks=[turns], shuffle=False, verbose=0)


def serve_torch(name: str, is_tuned: bool, pipe: Connection) -> None:
    import torch

    from . import torch_sandwich

    layout = torch.channels_last if is_tuned else torch.contiguous_format
    net = getattr(torch_sandwich, name)().to(memory_format=layout)
    optimizer = torch.optim.SGD(net.parameters(), 0.01, momentum=0.9, nesterov=True)
    x, y = map(torch.from_numpy, JOBS[name].batch())
    x = x.permute(0, 3, 1, 2).contiguous(memory_format=layout)
    answer(pipe, lambda draws: torch_sandwich.step(net, optimizer, x, y, draws))


def run(name: str, turns: int) -> None:
    ours = Side(serve_ours, name, _WARM_UP + turns)
    sides = {
        "MutualNet.fit": ours,
        "PyTorch, tuned": Side(serve_torch, name, True, environment=TUNED_ALLOCATOR),
    }
    if name == "mobilenet_v1":
        sides["PyTorch, plain"] = Side(serve_torch, name, False)
    compare(f"A step of {name}, batch {JOBS[name].batch_size}", sides, ours.greeting, _WARM_UP)
    speeds = (
        f"{side} {JOBS[name].batch_size / np.mean(each.seconds[_WARM_UP:]):.1f}"
        for side, each in sides.items()
    )
    print("Images a second:", "; ".join(speeds))
