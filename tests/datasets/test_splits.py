import sys
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_mutualnet import data, datasets


def numbered(count):
    y = np.arange(count, dtype=np.int32)
    return datasets.Split(np.tile(y.astype(np.uint8)[:, None, None, None], (1, 4, 6, 1)), y)


def order(dataset):
    return [int(label) for _, y in dataset.as_numpy_iterator() for label in y]


@pytest.mark.parametrize(("count", "sizes"), [(1, [1]), (32, [32]), (33, [16, 17]), (97, [24, 24, 24, 25])])
def test_batches_hold_each_image_once_and_none_is_tiny(count, sizes):
    dataset = numbered(count).batches(32, shuffle=True)
    assert len(dataset) == numbered(count).steps(32) == len(sizes)
    assert dataset.element_spec[0].shape.as_list() == [None, 4, 6, 1]
    assert [len(y) for _, y in dataset] == sizes
    assert sorted(order(dataset)) == list(range(count))
    for x, y in dataset:
        np.testing.assert_array_equal(x[:, 0, 0, 0], y)


@pytest.mark.parametrize(
    ("replicas", "sizes"), [(2, [32, 32, 32]), (3, [24, 24, 24, 24]), (5, [20, 25, 25, 25])]
)
def test_batches_divide_evenly_among_replicas(replicas, sizes):
    dataset = numbered(97).batches(32, shuffle=True, replicas=replicas)
    assert [len(y) for _, y in dataset] == sizes
    assert numbered(97).steps(32, replicas=replicas) == len(sizes)
    assert len(set(order(dataset))) == sum(sizes)


def test_the_order_depends_on_seed_and_epoch_alone():
    split = numbered(50)
    assert order(split.batches(8)) == list(range(50))
    orders = {
        (seed, epoch): order(split.batches(8, True, seed, epoch)) for seed in (0, 1) for epoch in (0, 1)
    }
    assert len(set(map(tuple, orders.values()))) == 4
    keras.utils.set_random_seed(123)
    assert order(split.batches(8, True, 1, 0, epochs=2)) == orders[1, 0] + orders[1, 1]


def test_a_fit_resumed_at_an_epoch_sees_the_same_batches():
    split = numbered(20)

    def fit(*stretches):
        model = keras.Sequential(
            [
                keras.Input((4, 6, 1)),
                keras.layers.Flatten(),
                keras.layers.Dense(20, kernel_initializer="zeros"),
            ]
        )
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        for start, stop in stretches:
            batches = split.batches(8, shuffle=True, epoch=start, epochs=stop - start)
            model.fit(
                batches,
                steps_per_epoch=split.steps(8),
                initial_epoch=start,
                epochs=stop,
                shuffle=False,
                verbose=0,
            )
        return model.get_weights()[0]

    whole = fit((0, 3))
    np.testing.assert_array_equal(whole, fit((0, 1), (1, 3)))
    assert not np.array_equal(whole, fit((0, 1), (0, 2)))


def test_bad_arguments():
    with pytest.raises(ValueError, match="batch_size"):
        numbered(4).batches(0)
    with pytest.raises(ValueError, match="epochs=0"):
        numbered(4).batches(2, epochs=0)
    with pytest.raises(ValueError, match="3 images and 2 indices"):
        datasets.Split(np.zeros((3, 4, 4, 1)), np.zeros(2))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_mapped_split_streams_without_staying_in_memory(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, np.ones((4000, 64, 64, 3), np.uint8))
    split = datasets.Split(np.load(path, mmap_mode="r")[100:], np.zeros(3900, np.int32))

    def resident_mb():
        mapping = Path("/proc/self/smaps").read_text().split(str(path))[1]
        return int(mapping.split("Rss:")[1].split()[0]) / 1000

    assert len(order(split.batches(64, shuffle=True))) == 3900
    assert resident_mb() < 5
    assert data.sample((split.x, split.y), 10).x.shape == (10, 64, 64, 3)
    assert split.x.all()
    assert resident_mb() > 40
