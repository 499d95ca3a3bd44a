"""The loop of cuts and fine-tuning, from `fit` and on its own."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_mutualnet as kmn
from keras_mutualnet.pruning import prune_in_rounds
from keras_mutualnet.pruning.tuning import Tuner
from tests.pruning.small import classifier, labelled, outputs_of, same_weights, widths_of

TRAIN, VALIDATION = labelled(128), labelled(64, seed=2)
UNTRAINED = {"epochs_per_round": 0, "divisor": 2, "verbose": 0, "share": "even"}


def accuracy(model):
    return np.mean(outputs_of(model, VALIDATION[0]).argmax(1) == VALIDATION[1])


def dense(*front):
    body = [
        layers.GlobalAveragePooling2D(),
        layers.Dense(32, "relu", name="hidden"),
        layers.Dense(3, "softmax"),
    ]
    model = keras.Sequential([keras.Input((6, 6, 3)), *front, *body])
    model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    return model


class Snapshot(keras.callbacks.Callback):
    def on_train_end(self, logs=None):
        self.weights = self.model.get_weights()


@pytest.mark.parametrize("method", ["default", "paper"])
def test_from_fit_to_a_budget_with_two_peers_and_then_three(method):
    model, snapshot = dense(), Snapshot()
    fcs = kmn.callbacks.FCSPruning(
        TRAIN, VALIDATION, max_macs=48, epochs_per_round=1, method=method, verbose=0
    )
    assert fcs.pruned_model is None
    model.fit(*TRAIN, epochs=3, callbacks=[snapshot, fcs], verbose=0)

    assert same_weights(model, snapshot.weights)
    assert model.trainable
    assert int(model.optimizer.iterations) == 12
    assert [each.macs for each in fcs.rounds] == [96, 48]
    assert [[peer.role for peer in each.peers] for each in fcs.rounds] == [
        ["original", "new"],
        ["original", "previous", "new"],
    ]
    assert fcs.pruned_model is fcs.rounds[-1].model
    assert fcs.result.stopped_by == "budget"
    for each in fcs.rounds:
        assert (each.accuracy, each.params) == (accuracy(each.model), each.model.count_params())
        assert each.peers[0].before == accuracy(model)


def test_a_weak_peer_hurts_only_a_copy_of_the_original_and_the_record_says_so():
    model, rounds = dense(), {}
    model.fit(*TRAIN, epochs=8, verbose=0)
    before = model.get_weights()
    weak = {
        "ratio": 0.95,
        "divisor": 1,
        "criterion": "random",
        "refit": False,
        "max_rounds": 1,
        "metric": "sparse_categorical_crossentropy",
    }
    for mode in ("mlft", "distill", "tft"):
        options = {"fine_tuning": mode, "epochs_per_round": 2, "learning_rate": 0.03, "verbose": 0}
        (rounds[mode],) = prune_in_rounds(model, TRAIN, VALIDATION, **weak, **options).rounds
    assert rounds["mlft"].peers[0].after > rounds["mlft"].peers[0].before
    assert rounds["distill"].peers[0].after == rounds["distill"].peers[0].before
    assert [peer.role for peer in rounds["tft"].peers] == ["new"]
    assert all(each.accuracy < each.accuracy_after_cut for each in rounds.values())
    assert same_weights(model, before)


def test_the_round_that_loses_too_much_is_rejected():
    model = dense()
    model.fit(*TRAIN, epochs=5, verbose=0)
    result = prune_in_rounds(
        model, TRAIN, VALIDATION, max_accuracy_drop=0.05, ratio=0.5, **UNTRAINED | {"divisor": 1}
    )
    assert result.stopped_by == "accuracy"
    assert [each.accepted for each in result.rounds] == [True] * (len(result.rounds) - 1) + [False]
    assert result.model is result.rounds[-2].model
    assert accuracy(result.rounds[-1].model) < accuracy(model) - 0.05 <= accuracy(result.model)


def test_if_no_round_is_accepted_the_result_is_a_copy_with_a_warning():
    model = dense()
    model.fit(*TRAIN, epochs=5, verbose=0)
    with pytest.warns(UserWarning, match="unpruned copy"):
        result = prune_in_rounds(
            model, TRAIN, VALIDATION, max_accuracy_drop=0, ratio=0.97, **UNTRAINED | {"divisor": 1}
        )
    assert result.model is not model
    assert same_weights(result.model, model.get_weights())


def test_max_rounds_makes_the_steps_larger_and_the_loop_ends_when_nothing_is_left():
    model = classifier()
    budget = kmn.count_cost(model).macs / 10
    (only,) = prune_in_rounds(model, TRAIN, VALIDATION, max_macs=budget, max_rounds=1, **UNTRAINED).rounds
    assert only.macs <= budget
    result = prune_in_rounds(model, TRAIN, VALIDATION, max_accuracy_drop=1, **UNTRAINED | {"divisor": 8})
    assert (result.stopped_by, widths_of(result.model)) == ("nothing to remove", [8, 8])


def test_it_resumes_after_a_crash_even_with_a_lambda_layer(tmp_path, monkeypatch):
    model = classifier(front=[layers.Lambda(lambda x: x * 2)])
    options = {"ratio": 0.3, "max_rounds": 3, **UNTRAINED}
    whole = prune_in_rounds(model, TRAIN, VALIDATION, **options)
    calls, tune = [], Tuner.__call__

    def crashing(*args):
        calls.append(args)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return tune(*args)

    monkeypatch.setattr(Tuner, "__call__", crashing)
    with pytest.raises(KeyboardInterrupt):
        prune_in_rounds(model, TRAIN, VALIDATION, checkpoint_dir=tmp_path, **options)
    resumed = prune_in_rounds(model, TRAIN, VALIDATION, checkpoint_dir=tmp_path, **options)

    assert len(calls) == 4
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        *(f"round_{n}.keras" for n in range(4)),
        "rounds.json",
    ]
    for expected, found in zip(whole.rounds, resumed.rounds, strict=True):
        assert (found.macs, found.peers) == (expected.macs, expected.peers)
        np.testing.assert_allclose(
            outputs_of(found.model, TRAIN[0]), outputs_of(expected.model, TRAIN[0]), atol=1e-5
        )


def test_a_folder_of_another_run_is_refused_or_resumed_with_a_warning(tmp_path):
    options = {"ratio": 0.5, "max_rounds": 1, "checkpoint_dir": tmp_path, **UNTRAINED}
    model, retrained = dense(), dense()
    first = prune_in_rounds(model, TRAIN, VALIDATION, **options)
    with pytest.raises(ValueError, match=r"ratio=0\.5, not 0\.25"):
        prune_in_rounds(model, TRAIN, VALIDATION, **options | {"ratio": 0.25})
    with pytest.raises(ValueError, match="other layers"):
        prune_in_rounds(classifier(), TRAIN, VALIDATION, **options)
    with pytest.raises(ValueError, match="other weights"):
        prune_in_rounds(retrained, TRAIN, VALIDATION, **options)

    fcs = kmn.callbacks.FCSPruning(TRAIN, VALIDATION, **options)
    with pytest.warns(UserWarning, match="earlier `fit`"):
        retrained.fit(*TRAIN, callbacks=[fcs], verbose=0)
    assert fcs.rounds == first.rounds
    assert same_weights(fcs.pruned_model, first.model.get_weights())

    index = tmp_path / "rounds.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"format": 99}))
    with pytest.raises(ValueError, match="Upgrade"):
        prune_in_rounds(model, TRAIN, VALIDATION, **options)
    index.unlink()
    with pytest.raises(FileExistsError):
        prune_in_rounds(model, TRAIN, VALIDATION, **options)


def test_datasets_of_unknown_and_endless_length():
    data = tf.data.Dataset.from_tensor_slices(TRAIN).batch(32)
    unknown, made = data.filter(lambda x, y: True), []

    def optimizer(rate):
        made.append(keras.optimizers.SGD(rate))
        return made[-1]

    options = {"ratio": 0.5, "max_rounds": 1, "epochs_per_round": 2, "optimizer": optimizer, "verbose": 0}
    prune_in_rounds(dense(), unknown, unknown, **options)
    prune_in_rounds(dense(), data.repeat(), data, steps_per_epoch=3, **options)
    assert [int(each.iterations) for each in made] == [8, 6]
    with pytest.raises(ValueError, match="steps_per_epoch"):
        prune_in_rounds(dense(), data.repeat(), data, **options)


def test_an_impossible_budget_fails_before_any_training():
    model = dense()
    with pytest.raises(ValueError, match="cannot be met"):
        model.fit(*TRAIN, callbacks=[kmn.callbacks.FCSPruning(TRAIN, VALIDATION, max_macs=5)], verbose=0)
    assert int(model.optimizer.iterations) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_rounds": None}, "when to stop"),
        ({"max_macs": 0}, "positive"),
        ({"max_accuracy_drop": -1}, "max_accuracy_drop"),
        ({"ratio": 0.5, "threshold": 0.9}, "at most one"),
        ({"fine_tuning": "mutual"}, "mlft"),
        ({"optimizer": keras.optimizers.SGD()}, "of its own"),
        ({"epochs_per_round": 1.5}, "whole number"),
        ({"train_data": TRAIN[0]}, "needs labels"),
        ({"validation_data": iter([VALIDATION])}, "generator"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        kmn.callbacks.FCSPruning(
            **{"train_data": TRAIN, "validation_data": VALIDATION, "max_rounds": 1} | options
        )
