"""Pruning's criteria, its kinds of fine-tuning, and Torch-Pruning, by accuracy.

    python -m benchmarks.pruning criteria --data cifar10/ --model resnet8.keras --results resnet8.jsonl
    python -m benchmarks.pruning tuning --data fashion_mnist --model separable.keras --results separable.jsonl
    python -m benchmarks.pruning rival --data cifar10/ --model resnet8.keras --results resnet8.jsonl

Each run adds a line to `--results`, and is not repeated if it is there already. A model takes raw pixels.
`separable` trains a small MobileNet-like model and writes it to `--model`. Times are CPU seconds on one
thread, so that they hold on a busy machine.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import keras
import pandas
import tensorflow as tf
from keras import layers

import keras_mutualnet as kmn
from keras_mutualnet.datasets import Split, Splits
from keras_mutualnet.pruning.criteria import CRITERIA
from keras_mutualnet.pruning.tuning import Tuner

SEEDS = range(3)
LOSS = "sparse_categorical_crossentropy"
SAMPLE: dict[str, Any] = {"sample_size": 2000, "divisor": 4}
TUNING_IMAGES, TUNING_EPOCHS = 6400, 2
RIVAL_MACS, RIVAL_EPOCHS = 3.24e6, 8

type Runs = Iterator[tuple[str, int, Callable[[], keras.Model]]]
"""For each run: its name, its seed, and what makes its model."""


def flipped(split: Split, seed: int, count: int | None = None) -> tf.data.Dataset:
    """Shuffled batches of 64, with each image mirrored at random."""

    def flip(x: Any, y: Any) -> tuple[Any, Any]:
        return tf.where(tf.random.uniform((tf.shape(x)[0], 1, 1, 1)) < 0.5, x, x[:, :, ::-1]), y

    rows = tf.random.experimental.stateless_shuffle(tf.range(len(split)), (seed, 0)).numpy()[:count]
    data = tf.data.Dataset.from_tensor_slices((split.x[rows], split.y[rows]))
    options = tf.data.Options()
    options.autotune.enabled = False  # Its thread can stall the end of an epoch for a minute.
    return data.shuffle(len(rows), seed).batch(64).map(flip).prefetch(4).with_options(options)


def train_separable(splits: Splits) -> keras.Model:
    def normed(layer: keras.Layer) -> list[keras.Layer]:
        return [layer, layers.BatchNormalization(momentum=0.9), layers.ReLU(6.0)]

    stack = [keras.Input(splits.image_shape), layers.Rescaling(1 / 255)]
    stack += normed(layers.Conv2D(16, 3, 2, "same", use_bias=False))
    for filters, stride in ((32, 1), (64, 2), (64, 1), (128, 2)):
        stack += normed(layers.DepthwiseConv2D(3, stride, "same", use_bias=False))
        stack += normed(layers.Conv2D(filters, 1, use_bias=False))
    model = keras.Sequential(
        [*stack, layers.GlobalAveragePooling2D(), layers.Dense(len(splits.labels), "softmax")]
    )
    return Tuner("tft", "adam", 3, 64, 0.01)([model], flipped(splits.train, 0), {"loss": LOSS}, 0)[0]


def criteria(model: keras.Model, splits: Splits) -> Runs:
    """One cut and no training."""
    data = (splits.train.x, splits.train.y)
    half = kmn.count_cost(kmn.prune(model, data, 0.5, criterion="random", refit=False, **SAMPLE)).macs
    settings: dict[str, dict[str, Any]] = {
        "25%, survivors, refit": {"ratio": 0.25},
        **{
            f"50%, {criterion}{', refit' * refit}": {"ratio": 0.5, "criterion": criterion, "refit": refit}
            for criterion in CRITERIA
            for refit in (False, True)
        },
        "the MACs of 50%, survivors, refit": {"max_macs": half},
    }
    for name, options in settings.items():
        for seed in SEEDS:
            yield name, seed, partial(kmn.prune, model, data, seed=seed, **options, **SAMPLE)


def tuning(model: keras.Model, splits: Splits) -> Runs:
    """A short fine-tuning after a cut of 50%. TFT then gets as many steps as fit in MLFT's time."""
    for seed in SEEDS:
        data = flipped(splits.train, seed, TUNING_IMAGES)
        cut = kmn.prune(model, splits.train.x, 0.5, seed=seed, **SAMPLE)

        def tuned(mode: str, epochs: int, cut: keras.Model = cut, data: Any = data) -> keras.Model:
            peers = [cut] if mode == "tft" else [model, cut]
            return Tuner(mode, "adam", epochs, 64)(peers, data, {"loss": LOSS}, 0)[-1]

        for mode in ("tft", "distill", "mlft"):
            yield f"{mode}, {TUNING_EPOCHS} epochs", seed, partial(tuned, mode, TUNING_EPOCHS)
        if seed == SEEDS[0]:
            ratio = step_seconds([model, cut], data) / step_seconds([cut], data)
        yield "tft, mlft's time", seed, partial(tuned, "tft", round(TUNING_EPOCHS * ratio))


def step_seconds(models: list[keras.Model], data: tf.data.Dataset) -> float:
    peers, batch = kmn.MutualLearning(models), next(iter(data))
    peers.compile("adam", LOSS)
    step = tf.function(peers.train_step, autograph=False)
    step(batch)
    start = time.process_time()
    for _ in range(20):
        step(batch)
    return (time.process_time() - start) / 20


def rival(model: keras.Model, splits: Splits) -> Runs:
    """The same MACs, epochs, data and schedule on both sides."""
    validation = (splits.validation.x, splits.validation.y)

    def ours(rounds: int, **options: Any) -> keras.Model:
        options |= {"max_rounds": rounds, "epochs_per_round": RIVAL_EPOCHS // rounds, "verbose": 0, **SAMPLE}
        data = flipped(splits.train, 0)
        return kmn.pruning.prune_in_rounds(model, data, validation, max_macs=RIVAL_MACS, **options).model

    def theirs(ranking: str, optimizer: str, rate: float) -> keras.Model:
        from .pruning_torch import cut_to_budget  # Only this part needs PyTorch.

        cut = cut_to_budget(model, ranking, RIVAL_MACS, SAMPLE["divisor"])
        return Tuner("tft", optimizer, RIVAL_EPOCHS, 64, rate)(
            [cut], flipped(splits.train, 0), {"loss": LOSS}, 0
        )[0]

    yield "ours, 1 round", 0, partial(ours, 1)
    yield "ours, 1 round, adam 0.01", 0, partial(ours, 1, learning_rate=0.01)
    yield "ours, 2 rounds, adam 0.01", 0, partial(ours, 2, learning_rate=0.01)
    for ranking in ("even", "global"):
        yield f"torch-pruning, {ranking}, adam 0.01", 0, partial(theirs, ranking, "adam", 0.01)


def accuracy(model: keras.Model, split: Split) -> float:
    return round(100 * float((model.predict(split.x, 100, verbose=0).argmax(-1) == split.y).mean()), 2)


def read(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def main() -> None:
    parts = {part.__name__: part for part in (criteria, tuning, rival)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=[*parts, "separable"])
    parser.add_argument("--data", required=True, help="What `kmn.datasets.load` takes.")
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--results", type=Path, default=Path("pruning.jsonl"))
    parser.add_argument("--only", default="", help="Run only those whose name holds this text.")
    parser.add_argument("--threads", type=int, default=1, help="With more, CPU seconds count waiting too.")
    options = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(options.threads)
    tf.config.threading.set_inter_op_parallelism_threads(options.threads)

    splits = kmn.datasets.load(options.data, progress=False)
    if splits.test is None:
        parser.error("The data needs a test split.")
    if options.part == "separable":
        kmn.files.refuse_existing(options.model, overwrite=False)
        keras.utils.set_random_seed(0)
        train_separable(splits).save(options.model)
        return
    model = kmn.models.load(options.model)
    for name, seed, make in [("unpruned", 0, lambda: model), *parts[options.part](model, splits)]:
        key = {"part": options.part, "name": name, "seed": seed}
        if options.only not in name or any(key.items() <= row.items() for row in read(options.results)):
            continue
        keras.utils.set_random_seed(seed)
        start = time.process_time()
        result = make()
        seconds, cost = round(time.process_time() - start, 1), kmn.count_cost(result)
        scores = {"validation": accuracy(result, splits.validation), "test": accuracy(result, splits.test)}
        with options.results.open("a") as file:
            print(
                json.dumps(key | scores | {"macs": cost.macs, "params": cost.params, "seconds": seconds}),
                file=file,
            )

    table = pandas.DataFrame(read(options.results)).query("part == @options.part").groupby("name", sort=False)
    summary = table[["macs", "params", "seconds", "validation", "test"]].mean().assign(sd=table["test"].std())
    print(summary.to_markdown(floatfmt=("", ".0f", ".0f", ".1f", ".1f", ".1f", ".1f")))


if __name__ == "__main__":
    main()
