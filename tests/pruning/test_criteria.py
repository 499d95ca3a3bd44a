"""Which channels go, against cases worked out by hand and against NumPy."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_mutualnet as kmn
from keras_mutualnet.pruning.covariance import Covariance
from keras_mutualnet.pruning.cut import Cutter
from keras_mutualnet.pruning.fcs import bins_of, similar_pairs
from keras_mutualnet.pruning.survey import Survey
from keras_mutualnet.pruning.survivors import eliminate
from tests.pruning.small import classifier, images, labelled, outputs_of

# Maps of 2x2, with their L1 norms. The bins are {0, 1, 2}, {3, 4, 5} and {6, 7}.
MAPS = np.array(
    [
        [1.0, 0, 0, 0],  # 0: 1.0
        [1.1, 0.1, 0, 0],  # 1: 1.2; cosine 0.9959 with 0
        [0, 0, 1.1, 0],  # 2: 1.1
        [0, 5.5, 5.5, 0],  # 3: 11
        [0, 6, 4, 0],  # 4: 10; cosine 0.9806 with 3
        [10.5, 0, 0, 0],  # 5: 10.5; cosine 1 with 0, which is in another bin
        [0, 0, 10, 10],  # 6: 20; cosine 0.8944 with 7
        [0, 0, 5.25, 15.75],  # 7: 21
    ],
    "float32",
)


def passing(channels, reader=None):
    """A network whose first layer's maps are its input, so that a test can dictate them."""
    first = layers.Conv2D(channels, 1, use_bias=False, name="first")
    model = keras.Sequential([keras.Input((2, 2, channels)), first, *(reader or [layers.Conv2D(2, 1)])])
    first.kernel.assign(np.eye(channels)[None, None])
    return model


def as_images(maps):
    return np.stack([maps.T.reshape(2, 2, -1) * scale for scale in (0.5, 1, 1, 1.5)]).astype("float32")


def survivors(model):
    return model.get_layer("first").kernel.numpy()[0, 0].argmax(axis=0).tolist()


def kept_filters(model, pruned, name="conv0"):
    old, new = (each.get_layer(name).kernel.numpy() for each in (model, pruned))
    return [int(np.abs(old - new[..., [at]]).sum(axis=(0, 1, 2)).argmin()) for at in range(new.shape[-1])]


@pytest.mark.parametrize(
    ("amount", "kept"),
    [
        ({"threshold": 0.99}, [1, 2, 3, 4, 5, 6, 7]),
        ({"threshold": 0.95}, [1, 2, 3, 5, 6, 7]),
        ({"threshold": 0.85}, [1, 2, 3, 5, 7]),
        ({"ratio": 0.25}, [1, 2, 3, 5, 6, 7]),
        ({"ratio": 0.375}, [1, 2, 3, 5, 7]),
    ],
)
def test_fcs_selects_the_channels_worked_out_by_hand(amount, kept):
    model = passing(8)
    pruned = kmn.prune(model, as_images(MAPS), method="paper", **amount)
    assert survivors(pruned) == kept
    np.testing.assert_array_equal(pruned.layers[-1].kernel, model.layers[-1].kernel.numpy()[:, :, kept])


@pytest.mark.parametrize("between", [layers.GlobalAveragePooling2D, layers.Flatten])
def test_fcs_compares_the_maps_before_they_are_pooled_or_flattened(between):
    model = passing(8, [between(), layers.Dense(2)])
    assert survivors(kmn.prune(model, as_images(MAPS), threshold=0.95, method="paper")) == [1, 2, 3, 5, 6, 7]


def test_a_threshold_rounds_up_so_that_only_similar_channels_go():
    pruned = kmn.prune(passing(8), as_images(MAPS), threshold=0.85, method="paper", divisor=2)
    assert survivors(pruned) == [1, 2, 3, 5, 6, 7]


def test_never_both_of_a_similar_pair():
    # 0 is like 1, and 1 is like 2, but 0 is not like 2: once 1 stands in for 0, it stays.
    cosines = np.array([[1, 0.97, 0.8], [0.97, 1, 0.95], [0.8, 0.95, 1]])
    pairs = similar_pairs(np.array([1.0, 2, 3]), cosines, np.zeros(3, int), np.array([], int))
    assert pairs == [(0, 1, 0.97), (1, 2, 0.8)]


@pytest.mark.parametrize("threshold", [0.7, 0.8, 0.9])
def test_every_removed_channel_has_a_similar_survivor_in_its_bin(threshold):
    maps = np.random.default_rng(0).random((60, 4)) ** 2
    norms, units = maps.sum(1), maps / np.linalg.norm(maps, axis=1, keepdims=True)
    cosines, bins = units @ units.T, bins_of(norms)
    pairs = similar_pairs(norms, cosines, bins, np.array([], int))
    gone = [pair.weaker for pair in pairs if pair.similarity >= threshold]
    kept = np.setdiff1d(np.arange(60), gone)
    assert len(gone) > 10
    for channel in gone:
        stronger = kept[(bins[kept] == bins[channel]) & (norms[kept] > norms[channel])]
        assert cosines[channel, stronger].max() >= threshold


def test_bins_cope_with_fewer_than_three_distinct_norms():
    assert bins_of(np.zeros(4)).tolist() == [0] * 4
    assert bins_of(np.array([2.0, 1, 2, 1])).tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("criterion", ["survivors", "fcs", "kernel_l1", "feature_norm", "taylor"])
def test_constant_and_empty_maps_go_first(criterion):
    model, (x, y) = classifier((8,)), labelled(32)
    norm = model.get_layer("norm0")
    norm.gamma.assign([1, 0, 1, 1, 1, 0, 1, 1])
    norm.beta.assign([1, 50, 1, 1, 1, -1, 1, 1])
    pruned = kmn.prune(model, (x, y), ratio=0.25, criterion=criterion, divisor=1)
    assert kept_filters(model, pruned) == [0, 2, 3, 4, 6, 7]
    np.testing.assert_allclose(outputs_of(pruned, x), outputs_of(model, x), atol=1e-4)


@pytest.mark.parametrize("criterion", ["survivors", "fcs"])
@pytest.mark.parametrize("amount", [{"threshold": 0.9}, {"max_macs": 5000}])
def test_a_network_that_is_dead_throughout_gives_no_nan(criterion, amount):
    model, x = classifier((8, 8)), images(16)
    model.get_layer("norm0").beta.assign(np.full(8, -1e3))
    pruned = kmn.prune(model, x, criterion=criterion, divisor=1, **amount)
    assert pruned.count_params() < model.count_params()
    assert np.isfinite(outputs_of(pruned, x)).all()


def test_the_baselines_equal_numpy():
    model, x = classifier((12,)), images()
    maps = outputs_of(keras.Model(model.input, model.layers[3].output), x)
    kernel = model.get_layer("conv0").kernel.numpy()
    for criterion, values in (("kernel_l1", kernel), ("feature_norm", maps)):
        expected = sorted(np.abs(values).sum(axis=(0, 1, 2)).argsort()[6:])
        assert kept_filters(model, kmn.prune(model, x, 0.5, criterion=criterion, divisor=1)) == expected


def test_random_follows_the_seed():
    model, x = classifier((16,)), images(8)
    picks = [
        kept_filters(model, kmn.prune(model, x, 0.5, criterion="random", seed=seed)) for seed in (0, 0, 1)
    ]
    assert picks[0] == picks[1] != picks[2]


def test_streamed_statistics_equal_numpy_over_several_batches():
    model, x = classifier((8, 8)), images(600)
    survey = Survey(*Cutter.of("default", ()).prepare(model, x), seed=0)
    maps = outputs_of(keras.Model(model.input, model.layers[3].output), x).reshape(600, 36, 8).astype(float)
    group = survey.network.free[0]
    (covariance,) = survey.covariances[group].values()
    np.testing.assert_allclose(covariance.matrix, np.cov(maps.reshape(-1, 8).T, bias=True), atol=1e-5)
    units = maps / np.maximum(np.linalg.norm(maps, axis=1, keepdims=True), 1e-30)
    np.testing.assert_allclose(survey.maps[group].norms, np.abs(maps).sum(1).mean(0), rtol=1e-4)
    is_active = maps.any(axis=1)
    expected = np.einsum("npi,npj->ij", units, units) / (is_active[:, None] | is_active[..., None]).sum(0)
    np.testing.assert_allclose(survey.maps[group].cosines, expected, atol=1e-4)


def test_survivors_finds_a_mix_that_no_pair_shows():
    x = images(256, (2, 2, 6))
    x[..., 5] = x[..., :4].sum(-1) / 2  # Its cosine with each of them is 0.5.
    model = passing(6)
    pruned = kmn.prune(model, x, threshold=0.95, divisor=1)
    assert len(survivors(pruned)) == 5
    assert 4 in survivors(pruned)
    np.testing.assert_allclose(outputs_of(pruned, x), outputs_of(model, x), atol=2e-3)
    with pytest.warns(UserWarning, match="No channel was removed"):
        kmn.prune(model, x, threshold=0.95, method="paper")


def test_blocked_elimination_equals_a_search_over_every_removal(monkeypatch):
    monkeypatch.setattr("keras_mutualnet.pruning.survivors._BLOCK", 4)
    random, size = np.random.default_rng(0), 11
    covariances = [
        Covariance(np.zeros((1, size)), np.cov(random.normal(size=(size, 16))), 10**6) for _ in "ab"
    ]
    sensitivities = [np.cov(random.normal(size=(size, 5))) for _ in "ab"]

    def error(kept):
        total = 0
        for covariance, sensitivity in zip(covariances, sensitivities, strict=True):
            c = covariance.regularized(np.arange(size))
            total += np.sum(sensitivity * (c - c[:, kept] @ np.linalg.solve(c[np.ix_(kept, kept)], c[kept])))
        return total

    kept, expected = list(range(size)), []
    while len(kept) > 1:
        expected.append(min(kept, key=lambda gone: error([each for each in kept if each != gone])))
        kept.remove(expected[-1])
    assert eliminate(covariances, sensitivities, np.arange(size), size)[0].tolist() == expected + kept


def test_pooled_readings_still_find_a_channel_that_is_a_mix_in_all_of_them(monkeypatch):
    monkeypatch.setattr("keras_mutualnet.pruning.survivors._MOST_WORK", 0)
    first, second = np.random.default_rng(0).normal(size=(2, 6, 500))
    first[0] = first[1] + first[2]  # Only at the first reading.
    first[5], second[5] = first[3] - first[4], second[3] - second[4]
    covariances = [Covariance(np.zeros((1, 6)), np.cov(each), 500) for each in (first, 100 * second)]
    assert eliminate(covariances, [np.eye(6), np.eye(6) / 1e4], np.arange(6), 1)[0][0] in (3, 4, 5)


def test_a_channel_that_is_flat_beside_its_mean_leaves_the_covariance_invertible():
    values = np.random.default_rng(0).normal(size=(1, 100)) * [[1], [1]]
    covariance = Covariance(np.array([[1e6, 0]]), np.cov(values), 100)
    assert covariance.is_constant.tolist() == [True, False]
    assert np.linalg.eigvalsh(covariance.regularized(np.arange(2))).min() > 0
