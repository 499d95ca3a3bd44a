"""`compile`, `fit`, `evaluate`, `predict` and the stock callbacks behave as in Keras."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_mutualnet as kmn
from tests.small import assert_close, cnn, colours, norms_of
from tests.topologies import randomize

LOSS = "sparse_categorical_crossentropy"


def compiled(model=None, optimizer="adam", loss=LOSS, **options):
    net = kmn.MutualNet(model or cnn(), resolutions=(12, 8), divisor=2)
    net.compile(optimizer, loss, metrics=["accuracy"], **options)
    return net


@pytest.mark.parametrize(
    "weighting", [{"class_weight": {0: 1.0, 1: 3.0, 2: 0.5}}, {"sample_weight": np.arange(20.0)}]
)
def test_with_only_the_full_width_it_trains_as_the_stock_model_does(weighting):
    regularized = layers.Conv2D(
        4, 1, kernel_regularizer="l2", activity_regularizer="l1", kernel_constraint="non_neg"
    )
    model, (x, y) = cnn(front=[regularized]), colours(20)
    net = kmn.MutualNet(model, width_range=(1.0, 1.0))
    logs = []
    for each in (net, model):
        each.compile(
            keras.optimizers.SGD(1e-3, momentum=0.9),
            LOSS,
            metrics=["accuracy"],
            weighted_metrics=["accuracy"],
        )
        logs.append(each.fit(x, y, batch_size=8, epochs=2, shuffle=False, verbose=0, **weighting).history)
    assert logs[0].keys() == logs[1].keys()
    for name in logs[0]:
        assert logs[0][name] == pytest.approx(logs[1][name], rel=1e-4)
    for got, expected in zip(net.model.trainable_weights, model.trainable_weights, strict=True):
        assert_close(got, expected)


def test_evaluate_and_predict_are_the_models_and_fit_leaves_the_model_alone():
    model, (x, y) = cnn(dropout=0.5, front=[layers.RandomFlip()]), colours(20)
    net, before = compiled(model), model.get_weights()
    model.compile("adam", LOSS, metrics=["accuracy"])
    assert_close(net.predict(x, verbose=0), model(x, training=False))
    assert net.evaluate(x, y, verbose=0) == pytest.approx(model.evaluate(x, y, verbose=0), rel=1e-5)
    net.fit(x, y, verbose=0)
    assert all(map(np.array_equal, before, model.get_weights(), strict=True))
    assert not np.array_equal(before[0], net.get_weights()[0])


def test_steps_per_execution_changes_no_weight():
    nets = [compiled(steps_per_execution=steps, optimizer="sgd") for steps in (1, 3)]
    for net in nets:
        net.fit(*colours(32), batch_size=4, shuffle=False, verbose=0)
    for got, expected in zip(*(net.get_weights() for net in nets), strict=True):
        assert_close(got, expected)


def test_validation_scores_both_ends():
    net, (x, y), (xv, yv) = compiled(), colours(64), colours(40, seed=1)
    logs = {
        key: values[-1] for key, values in net.fit(x, y, validation_data=(xv, yv), verbose=0).history.items()
    }
    for prefix, model in (("val", net.extract()), ("val_smallest", net.extract(0.25, 8, x))):
        model.compile(loss=LOSS, metrics=["accuracy"])
        scores = model.evaluate(tf.image.resize(xv, model.input_shape[1:3], antialias=True), yv, verbose=0)
        assert [logs[f"{prefix}_loss"], logs[f"{prefix}_accuracy"]] == pytest.approx(scores, rel=1e-4)
    assert logs["val_mean_loss"] == pytest.approx((logs["val_loss"] + logs["val_smallest_loss"]) / 2)


def test_stock_callbacks_and_a_table_of_the_restored_weights(tmp_path):
    net, (x, y) = compiled(optimizer=keras.optimizers.Adam(0.02)), colours(64)
    measure = kmn.callbacks.QueryTableCallback(x, (x, y), widths=[1.0])
    # Asking for the highest loss makes an early epoch the best.
    watch = {"monitor": "val_mean_loss", "mode": "max"}
    stop = keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True, **watch)
    save = keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", save_best_only=True, **watch)
    history = net.fit(x, y, validation_split=0.25, epochs=20, callbacks=[measure, stop, save], verbose=0)
    assert stop.best_epoch < history.epoch[-1] < 19
    best = keras.saving.load_model(tmp_path / "best.keras")
    assert_close(best(x), net(x))
    assert_close(measure.table.extract(measure.table[-1]).weights[0], best.weights[0])


class Batches(keras.utils.PyDataset):
    def __init__(self, x, y):
        super().__init__()
        self.x, self.y = x, y

    def __len__(self):
        return len(self.x) // 8

    def __getitem__(self, index):
        return self.x[8 * index : 8 * index + 8], self.y[8 * index : 8 * index + 8]


KINDS = {
    "tf.data": lambda x, y: tf.data.Dataset.from_tensor_slices((x, y)).batch(8),
    "PyDataset": Batches,
    "generator": lambda x, y: ((x[at : at + 8], y[at : at + 8]) for at in range(0, len(x), 8)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_data_gives_what_arrays_give(kind):
    x, y = colours(32)
    expected, net = compiled(optimizer="sgd"), compiled(optimizer="sgd")
    wanted = expected.fit(x, y, batch_size=8, shuffle=False, validation_data=(x, y), verbose=0).history
    steps = {"steps_per_epoch": 4, "validation_steps": 4} if kind == "generator" else {}
    got = net.fit(
        KINDS[kind](x, y), shuffle=False, validation_data=KINDS[kind](x, y), verbose=0, **steps
    ).history
    assert all(got[name] == pytest.approx(wanted[name], rel=1e-4) for name in wanted)
    small = [each.extract(0.5, 12, data) for each, data in ((net, KINDS[kind](x, y)), (expected, x))]
    assert_close(small[0](x), small[1](x))


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_takes_about_the_float_step(policy):
    x, y = colours(16)
    reference = compiled(optimizer=keras.optimizers.SGD(0.1))
    keras.config.set_dtype_policy(policy)
    try:
        net = compiled(optimizer=keras.optimizers.SGD(0.1))
    finally:
        keras.config.set_dtype_policy("float32")
    start = net.get_weights()[0]
    for each in (net, reference):
        each.fit(x, y, shuffle=False, verbose=0)
    assert isinstance(net.optimizer, keras.optimizers.LossScaleOptimizer) == (policy == "mixed_float16")
    assert_close(net.get_weights()[0] - start, reference.get_weights()[0] - start, 0.15)
    assert np.isfinite(np.asarray(net.extract(0.5, 12, x)(x), "float32")).all()


def test_the_statistics_are_fresh_after_the_shortest_fit():
    model, (x, y) = cnn(), colours(64)
    norms_of(model)[0].momentum = 0.999
    net = compiled(model)
    net.fit(x + 5, y, verbose=0)
    whole = net.extract()
    features = whole.layers[1](x + 5).numpy()
    assert_close(norms_of(whole)[0].moving_mean, features.mean((0, 1, 2)))
    assert_close(norms_of(whole)[0].moving_variance, features.var((0, 1, 2)))


def test_a_last_batch_of_one_example_at_a_one_pixel_map_stays_finite():
    stack = [layers.Conv2D(8, 4, strides=4), layers.BatchNormalization(), layers.GlobalAveragePooling2D()]
    head = [layers.Dense(8), layers.BatchNormalization(), layers.Dense(3, "softmax")]
    net = kmn.MutualNet(
        keras.Sequential([keras.Input((6, 6, 3)), *stack, *head]), resolutions=(6, 4), divisor=2
    )
    net.compile("adam", LOSS)
    x, y = colours(9, side=6)
    net.train_on_batch(x[:1], y[:1])
    assert all(np.isfinite(weight).all() for weight in net.get_weights())
    net.fit(x, y, batch_size=4, verbose=0)
    for model in (net, net.extract(0.5, 4, x[:1])):
        assert all(np.isfinite(weight).all() for weight in model.get_weights())


def test_frozen_kernels_raise_and_frozen_batch_norm_stays_as_it_is():
    model, (x, y) = cnn(), colours(16)
    model.layers[0].trainable = False
    with pytest.raises(ValueError, match=rf"'{model.layers[0].name}'.*trainable = True"):
        compiled(model).fit(x, y, verbose=0)

    model.layers[0].trainable = True
    for norm in norms_of(model):
        norm.trainable = False
    net = compiled(model)
    net.fit(x, y, verbose=0)
    for got, expected in zip(norms_of(net.model), norms_of(model), strict=True):
        assert all(map(np.array_equal, got.get_weights(), expected.get_weights(), strict=True))
    table = kmn.QueryTable.measure(net, x, (x, y), widths=[1.0], progress=False)
    assert_close(table.extract(table[-1])(x), net(x))


def test_leading_augmentation_runs_once_a_step_at_the_datas_size():
    seen = []

    class Spy(layers.Layer):
        def call(self, inputs, training=False):
            seen.extend([tuple(inputs.shape)] * bool(training))
            return inputs

    net = compiled(cnn(front=[Spy()]), run_eagerly=True)
    net.train_on_batch(*colours(4, side=20))
    assert seen == [(4, 20, 20, 3)]


@pytest.mark.parametrize("front", [lambda: layers.Resizing(12, 12), lambda: layers.CenterCrop(12, 12)])
def test_a_leading_resizing_or_crop_follows_the_resolution(front):
    model, (x, y) = cnn(side=16, front=[front()]), colours(16, side=16)
    net = kmn.MutualNet(model, resolutions=(16, 8), divisor=2)
    assert_close(net(x), model(x))
    net.compile("adam", LOSS)
    net.fit(x, y, verbose=0)
    small = net.extract(1.0, 8, x)
    assert small.input_shape == (None, 8, 8, 3)
    assert kmn.count_cost(small).macs == pytest.approx(kmn.count_cost(model).macs / 4, rel=0.01)


def test_pooling_over_the_whole_map_then_flatten_works_at_every_resolution():
    stack = [
        layers.Conv2D(8, 3, padding="same"),
        layers.AveragePooling2D(12),
        layers.Flatten(),
        layers.Dense(3),
    ]
    model, x = randomize(keras.Sequential([keras.Input((12, 12, 3)), *stack])), colours(4, side=7)[0]
    small = kmn.MutualNet(model, resolutions=(12, 7)).extract(1.0, 7)
    assert_close(small(x), stack[3](stack[0](x).numpy().mean((1, 2))))


def test_every_width_learns():
    net, (x, y), (xv, yv) = (
        compiled(optimizer=keras.optimizers.Adam(0.02)),
        colours(256),
        colours(200, seed=1),
    )
    net.fit(x, y, epochs=8, verbose=0)
    assert min(row.accuracy for row in kmn.QueryTable.measure(net, x, (xv, yv), progress=False)) > 0.8
