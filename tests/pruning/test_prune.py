"""`prune` as users call it: amounts, budgets, any model, and bad input."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_mutualnet as kmn
from keras_mutualnet.pruning.criteria import Ranking
from keras_mutualnet.pruning.cut import Amount, Cutter
from keras_mutualnet.pruning.damage import output_errors
from keras_mutualnet.pruning.survey import Survey
from tests.families import FAMILIES, member
from tests.pruning.small import classifier, images, labelled, outputs_of, same_weights, widths_of
from tests.topologies import SEEDS, inputs_for, random_model, randomize


@pytest.mark.filterwarnings("ignore:The channels that these layers touch")
@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.slow] * (n > 3)) for n in SEEDS])
def test_generated_graphs_meet_a_budget_and_gain_from_the_refit(seed):
    model = random_model(seed)
    x, unseen, before = inputs_for(model, 256), inputs_for(model, 32, seed=1), model.get_weights()
    smallest = kmn.prune(model, x, 0.99, criterion="random", method="paper")
    budget = (kmn.count_cost(model).macs + kmn.count_cost(smallest).macs) / 2
    pruned = kmn.prune(model, x, max_macs=budget, divisor=1)
    plain = kmn.prune(model, x, max_macs=budget, method="paper")
    assert 0.9 * budget < kmn.count_cost(pruned).macs <= budget
    assert kmn.count_cost(plain).macs <= budget
    errors = [
        np.mean(np.square(outputs_of(each, unseen) - outputs_of(model, unseen))) for each in (pruned, plain)
    ]
    assert errors[0] < errors[1]
    assert same_weights(model, before)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_can_be_pruned(name):
    model = member(name, nested=True)
    x = inputs_for(model, 16)
    pruned = kmn.prune(model, x, ratio=0.25)
    assert kmn.count_cost(pruned).macs < 0.75 * kmn.count_cost(model).macs
    assert np.isfinite(outputs_of(pruned, x[:2])).all()


def test_counts_are_rounded_to_the_divisor_and_keep_is_respected():
    model, x = classifier((40, 24, 6)), images(16)
    assert widths_of(kmn.prune(model, x, 0.45)) == [24, 16, 6]
    assert widths_of(kmn.prune(model, x, 0.45, divisor=4, keep="conv1")) == [24, 24, 4]
    assert all(width % 4 == 0 for width in widths_of(kmn.prune(model, x, max_macs=1e5, divisor=4))[:2])


def test_a_budget_is_taken_from_where_it_costs_least():
    x, inputs = images(256), keras.Input((6, 6, 3))
    branches = [
        layers.Conv2D(2, 1)(layers.Conv2D(16, 3, activation="relu", name=name)(inputs)) for name in "ab"
    ]
    model = randomize(keras.Model(inputs, branches[0] + 0.01 * branches[1]))
    budget = 0.65 * kmn.count_cost(model).macs
    shared, even = (
        kmn.prune(model, x, max_macs=budget, divisor=2, share=share) for share in ("error", "even")
    )
    assert [shared.get_layer(name).filters for name in "ab"] == [16, 4]
    assert [even.get_layer(name).filters for name in "ab"] == [10, 10]


def test_equal_errors_are_taken_from_where_they_save_most():
    inputs = keras.Input((6, 6, 16))
    coarse = layers.AveragePooling2D(3)(inputs) * 3
    branches = [layers.Conv2D(16, 1, name=name)(x) for name, x in (("fine", inputs), ("coarse", coarse))]
    ends = [layers.Dense(8)(layers.Flatten()(x[:, :2, :2])) for x in branches]
    model = randomize(keras.Model(inputs, ends[0] + ends[1]))
    pruned = kmn.prune(model, images(512, (6, 6, 16)), max_macs=0.8 * kmn.count_cost(model).macs, divisor=4)
    assert pruned.get_layer("fine").filters < pruned.get_layer("coarse").filters == 16


def test_the_estimated_error_of_a_small_cut_is_the_real_one():
    model, x = (
        randomize(keras.Sequential([keras.Input((24,)), layers.Dense(16), layers.Dense(4)])),
        images(2048, (24,)),
    )
    cutter = Cutter.of("default", (), criterion="random", divisor=1)
    sizing, examples = cutter.prepare(model, x)
    (group,) = sizing.network.free
    kept = cutter.select(sizing, examples, Amount(ratio=0.125), None)[1][group]
    order = np.concatenate([np.setdiff1d(np.arange(16), kept), kept])
    estimate = output_errors(Survey(sizing, examples, 0), {group: Ranking(order)}, examples, refit=True)[
        group
    ][14]
    pruned = kmn.prune(model, x, 0.125, criterion="random", divisor=1)
    assert estimate == pytest.approx(
        np.square(outputs_of(pruned, x) - outputs_of(model, x)).sum(1).mean(), rel=0.2
    )


def test_budgets_in_parameters_and_in_both():
    model, x = classifier((32, 32, 32)), images(32)
    cost = kmn.count_cost(model)
    assert (
        0.25
        < kmn.prune(model, x, max_params=cost.params / 3, divisor=2).count_params() / cost.params
        <= 1 / 3
    )
    both = kmn.count_cost(kmn.prune(model, x, max_params=cost.params / 3, max_macs=cost.macs / 2, divisor=2))
    assert both.params <= cost.params / 3
    assert both.macs <= cost.macs / 2


def test_a_budget_that_is_met_already_gives_an_equal_copy():
    model = classifier()
    copy = kmn.prune(model, images(8), max_macs=1e9)
    assert copy is not model
    assert same_weights(copy, model.get_weights())


def test_datasets_open_sizes_and_several_inputs_and_outputs():
    image, extra = keras.Input((None, None, 3), name="image"), keras.Input((2,), name="extra")
    maps = layers.Conv2D(16, 3, activation="relu")(layers.RandomFlip()(image))
    joined = layers.Concatenate()([layers.GlobalAveragePooling2D()(maps), extra])
    outputs = {"mask": layers.Conv2D(1, 1, activation="sigmoid")(maps), "size": layers.Dense(1)(joined)}
    model = keras.Model({"image": image, "extra": extra}, outputs)
    data = tf.data.Dataset.from_tensor_slices({"image": images(40), "extra": images(40, (2,))}).batch(16)
    pruned = kmn.prune(model, data, max_macs=0.6 * kmn.count_cost(model, 6).macs)
    assert widths_of(pruned) == [8, 1]
    assert pruned({"image": images(2, (9, 9, 3)), "extra": images(2, (2,))})["mask"].shape == (2, 7, 7, 1)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision(policy):
    x, expected = images(), outputs_of(kmn.prune(classifier(), images(), 0.5), images())
    keras.mixed_precision.set_global_policy(policy)
    try:
        pruned = kmn.prune(classifier(), x, 0.5)
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert pruned.get_layer("conv0").dtype_policy.name == policy
    np.testing.assert_allclose(outputs_of(pruned, x).astype("float32"), expected, atol=0.03)


def test_pruning_and_slimming_follow_each_other(tmp_path):
    x, _ = labelled(32)
    net = kmn.MutualNet(kmn.prune(classifier((32, 32)), x, 0.5), (0.5, 1.0), (6, 4), divisor=4)
    pruned = kmn.prune(net.extract(0.5, 4, calibration_data=x), x, 0.5, divisor=4)
    pruned.save(tmp_path / "pruned.keras")
    assert widths_of(kmn.models.load(tmp_path / "pruned.keras")) == [4, 4]
    assert pruned.input_shape == (None, 4, 4, 3)


@pytest.mark.slow
def test_a_pruned_model_exports(tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    x = images(32)
    pruned = kmn.prune(classifier(), x, 0.5)
    kmn.export.to_tflite(pruned, tmp_path / "pruned.tflite")
    interpreter = Interpreter(str(tmp_path / "pruned.tflite"))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x[:1])
    interpreter.invoke()
    found = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    np.testing.assert_allclose(found, outputs_of(pruned, x[:1]), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one way"),
        ({"ratio": 0.5, "max_macs": 1e4}, "exactly one way"),
        ({"ratio": 1.0}, "`ratio`"),
        ({"ratio": float("nan")}, "`ratio`"),
        ({"threshold": 90}, "`threshold`"),
        ({"max_macs": -1}, "positive"),
        ({"max_macs": 10}, "cannot be met.*divisor"),
        ({"threshold": 0.9, "criterion": "taylor"}, "does not measure"),
        ({"ratio": 0.5, "criterion": "l1"}, "kernel_l1"),
        ({"ratio": 0.5, "method": "fast"}, "paper"),
        ({"ratio": 0.5, "divisor": 0}, "`divisor`"),
        ({"ratio": 0.5, "keep": ["nowhere"]}, "no such layer"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        kmn.prune(classifier(), images(8), **options)


def test_bad_data_is_refused():
    model = classifier()
    with pytest.raises(ValueError, match="at least 4"):
        kmn.prune(model, images(1), 0.5)
    with pytest.raises(ValueError, match="channels"):
        kmn.prune(model, images(8, (6, 6, 1)), 0.5)
    for method in ("default", "paper"):
        with pytest.raises(FloatingPointError, match="NaN"):
            kmn.prune(model, images(8) * np.nan, 0.5, method=method)


def test_the_picture_marks_the_channels_that_prune_removes(tmp_path):
    model, x = classifier(), images(32)
    figure = kmn.pruning.plot_similarity(model, x, "norm0", 0.25, method="paper")
    figure.savefig(tmp_path / "why.png", dpi=40)
    marked = {
        int(each.get_text()) for each in figure.axes[0].get_xticklabels() if each.get_color() == "crimson"
    }
    kept = kmn.prune(model, x, 0.25, method="paper").get_layer("norm0").beta.numpy()
    assert marked == set(np.flatnonzero(~np.isin(model.get_layer("norm0").beta, kept)))
    assert len(marked) == 4
    with pytest.raises(ValueError, match="conv0, conv1"):
        kmn.pruning.plot_similarity(model, x, "head", 0.25)
