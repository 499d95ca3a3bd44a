"""Run in a process of its own: logical devices must be set before TensorFlow starts."""

import keras
import numpy as np
import tensorflow as tf


def main():
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    import keras_mutualnet as kmn
    from tests.pruning.small import classifier, images, labelled
    from tests.pruning.test_mutual_learning import LOSS, linear

    x, y = images(16, (5,)), np.arange(16) % 4
    mirrored = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

    def compiled(strategy):
        with strategy.scope():
            peers = kmn.MutualLearning(
                [linear(seed, kernel_regularizer="l2") for seed in range(3)], frozen=[0]
            )
            peers.compile(keras.optimizers.SGD(0.5), LOSS, metrics=["accuracy"])
        return peers

    one, two, driven = compiled(tf.distribute.get_strategy()), compiled(mirrored), compiled(mirrored)
    logs = [
        each.fit(x, y, 8, shuffle=False, validation_data=(x, y), verbose=0).history for each in (one, two)
    ]
    assert logs[0].keys() == logs[1].keys()
    for name in logs[0]:
        np.testing.assert_allclose(logs[1][name], logs[0][name], rtol=1e-5, err_msg=name)
    driven.evaluate(x, y, verbose=0)  # As in stock Keras, compiled metrics cannot be built in `strategy.run`.
    step = tf.function(lambda batch: mirrored.run(driven.train_step, (batch,)))
    for batch in mirrored.experimental_distribute_dataset(
        tf.data.Dataset.from_tensor_slices((x, y)).batch(8)
    ):
        step(batch)
    for other in (two, driven):
        for expected, found in zip(one.get_weights(), other.get_weights(), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-6)

    with mirrored.scope():
        model = classifier()
        model.compile("adam", LOSS)
    fcs = kmn.callbacks.FCSPruning(
        labelled(), labelled(), ratio=0.5, max_rounds=1, epochs_per_round=1, verbose=0
    )
    model.fit(*labelled(), callbacks=[fcs], verbose=0)
    assert fcs.pruned_model.get_layer("conv0").filters == 8


if __name__ == "__main__":
    main()
