"""The time and memory of one cut of a deep network, beside a forward pass over the same images.

    python -m benchmarks.pruning_speed --model ResNet50

The weights are random, with batch-norm statistics that match them; neither figure depends on their values.
"""

import argparse
import resource
import time

import keras
import numpy as np

import keras_mutualnet as kmn


def with_matching_statistics(model: keras.Model, x: np.ndarray) -> keras.Model:
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(x, training=True)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ResNet50", help="A name in keras.applications.")
    parser.add_argument("--images", type=int, default=512)
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument(
        "--budget", action="store_true", help="Cut to a quarter of the MACs, not by ratio=0.5."
    )
    parser.add_argument("--method", default="default")
    options = parser.parse_args()

    keras.utils.set_random_seed(0)
    shape = (options.size, options.size, 3)
    model = getattr(keras.applications, options.model)(weights=None, input_shape=shape)
    x = np.random.default_rng(0).standard_normal((options.images, *shape), np.float32)
    before = kmn.count_cost(with_matching_statistics(model, x[:16])).macs

    model.predict(x[:64], verbose=0)  # Traces it, which the forward pass is not charged for.
    start = time.perf_counter()
    model.predict(x, verbose=0)
    forward = time.perf_counter() - start

    start = time.perf_counter()
    if options.budget:
        pruned = kmn.prune(model, x, max_macs=before / 4, method=options.method)
    else:
        pruned = kmn.prune(model, x, ratio=0.5, method=options.method)
    cut = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(
        f"{options.model}: {before:,} to {kmn.count_cost(pruned).macs:,} MACs in {cut:.1f} s, "
        f"{cut / forward:.1f}x a forward pass of {forward:.1f} s; the process peaked at {peak / 1e9:.2f} GB"
    )


if __name__ == "__main__":
    main()
