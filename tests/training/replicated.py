"""Trains under a strategy and saves every local replica's weights. The distribution tests run it."""

import sys

import numpy as np
import tensorflow as tf


def train(strategy):
    import keras

    import keras_mutualnet as kmn
    from tests.small import cnn, colours

    x, y = colours(36)
    batches = tf.data.Dataset.from_tensor_slices((x, y)).batch(12)
    found = {}
    with strategy.scope():
        models = {
            "plain": kmn.MutualNet(cnn(norm=False), resolutions=(12, 8), divisor=2),
            "norm": kmn.MutualNet(cnn(), resolutions=(12, 8), divisor=2),
            "peers": kmn.MutualLearning([cnn(norm=False), cnn(widths=(6,), norm=False)]),
        }
        for model in models.values():
            model.compile(
                keras.optimizers.SGD(0.1, momentum=0.9),
                "sparse_categorical_crossentropy",
                metrics=["accuracy"],
            )
    for name, model in models.items():
        logs = model.fit(batches, validation_data=batches, epochs=2, shuffle=False, verbose=0).history
        found[f"{name}_logs"] = np.array([logs[key] for key in sorted(logs)])
        replicas = zip(
            *(strategy.experimental_local_results(each.value) for each in model.weights), strict=True
        )
        found[name] = np.array([np.concatenate([np.ravel(each) for each in replica]) for replica in replicas])
    found["calibrated"] = np.asarray(models["norm"].extract(0.5, 12, x)(x))
    return found


if __name__ == "__main__":
    if sys.argv[1] == "devices":
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
        )
        chosen, index = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), 0
    else:
        chosen = tf.distribute.MultiWorkerMirroredStrategy()
        index = chosen.cluster_resolver.task_id
    np.savez(f"{sys.argv[2]}/{index}.npz", **train(chosen))
