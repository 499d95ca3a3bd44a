"""What must hold for any topology. The narrow side is always checked by stock Keras."""

import keras
import numpy as np
import pytest
from keras import layers

from keras_mutualnet import MutualNet
from keras_mutualnet.channels import leading
from keras_mutualnet.network import (
    Inference,
    Sizing,
    SubNetwork,
    analyse,
    cost_of,
    count_cost,
    extract,
    select_weights,
)
from keras_mutualnet.rules import registry
from tests.topologies import SEEDS, inputs_for, random_model

pytestmark = pytest.mark.filterwarnings("ignore:.*no rule covers")


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, atol=1e-4 * np.abs(expected).max())


def random_selection(network, seed, whole=False):
    random = np.random.default_rng(seed)
    return [
        random.permutation(group.size)[: group.size if whole else random.integers(2, group.size + 1)]
        if group.is_free
        else np.arange(group.size)
        for group in network.groups
    ]


@pytest.fixture(scope="module", params=SEEDS)
def case(request):
    model = random_model(request.param)
    x, before = inputs_for(model), (model.get_weights(), model.to_json())
    yield model, analyse(model), x, model(x, training=False).numpy(), request.param
    assert all(map(np.array_equal, before[0], model.get_weights(), strict=True)), "the source was changed"
    assert before[1] == model.to_json()


def test_full_extraction_equals_the_source(case):
    _, network, x, expected, _ = case
    np.testing.assert_array_equal(extract(network, leading(network.full_counts))(x), expected)


def test_a_permutation_changes_no_output(case):
    model, network, x, expected, seed = case
    permuted = extract(network, random_selection(network, seed, whole=True))
    assert not np.array_equal(permuted.layers[-1].kernel, model.layers[-1].kernel)
    assert_close(permuted(x), expected)


def test_a_narrow_pass_equals_the_extracted_model(case):
    model, network, x, _, seed = case
    counts = np.array([len(kept) for kept in random_selection(network, seed)], np.int32)
    is_flattened = any(isinstance(layer, layers.Flatten) for layer in model.layers)
    sizing = Sizing(network)
    size = sizing.top if is_flattened else tuple(side - 4 for side in sizing.top)
    values = select_weights(network, leading(counts))
    statistics = [(values[id(n.moving_mean)], values[id(n.moving_variance)]) for n in network.norms]
    inputs = sizing.prepare(x, size)
    got = Inference(sizing).predictor(SubNetwork(counts, size, statistics=statistics))(inputs)
    assert_close(got, extract(network, leading(counts), (sizing, size))(inputs[0]))


@pytest.mark.slow
def test_a_traced_step_trains_every_kernel(case):
    model, _, x, _, _ = case
    net = MutualNet(model, divisor=1, uneven=True)
    net.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    before = net.get_weights()
    assert np.isfinite(net.train_on_batch(x, np.arange(len(x)) % 5))
    for weight, old in zip(net.weights, before, strict=True):
        assert np.isfinite(weight).all() and not ("kernel" in weight.name and np.array_equal(weight, old))


def test_predicted_cost_equals_the_extracted_models(case):
    _, network, _, _, seed = case
    selection, sizing = random_selection(network, seed), Sizing(network)
    cost = cost_of(network, sizing.shapes(sizing.top), np.array([len(kept) for kept in selection]))
    small = extract(network, selection)
    assert cost.params == small.count_params()
    assert cost.macs == count_cost(small).macs


@pytest.mark.parametrize("seed", SEEDS)
def test_extraction_equals_zeroing_the_dropped_channels_at_their_consumers(seed):
    model = random_model(seed, without=["layer_norm"])
    network, x = analyse(model), inputs_for(model)
    selection = random_selection(network, seed)
    small = extract(network, selection)
    assert small.count_params() < model.count_params()

    def apply(call, args, kwargs):
        if call in network.consumers:
            layout = network.layouts[call.inputs[0]]
            mask = [rank in selection[group] for group, rank in zip(layout.group, layout.rank, strict=True)]
            args = (args[0] * np.float32(mask),)
        return call.operation(*args, **kwargs)

    assert_close(small(x), network.graph.run([keras.ops.convert_to_tensor(x)], apply))


def test_the_topologies_use_every_layer_that_has_a_rule():
    used = {type(call.operation) for seed in SEEDS for call in analyse(random_model(seed)).sites}
    assert {kind for kind in registry._RULES if kind.__module__.startswith("keras.")} - used == set()
