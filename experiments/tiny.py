"""E: a smaller int8 file for MLPerf Tiny's ResNet-8."""

from collections.abc import Callable
from functools import cache, partial

import keras

import keras_mutualnet as kmn
from keras_mutualnet.datasets import Split

from .lab import Lab, Record
from .networks import five_layers
from .training import BATCH_SIZE, accuracy, plain, shifted, train

DATA = "cifar10"
EPOCHS = 12
_RESOLUTION = 24
_MODEL = (
    "https://raw.githubusercontent.com/mlcommons/tiny/25ecd962b8ba901a2f93af10697a359758f5b4ca/"
    "benchmark/training/image_classification/trained_models/pretrainedResnet.h5"
)
_RATE = 0.001


def run(lab: Lab) -> None:
    training, _, held_out = lab.splits(32, validation_fraction=0.01)
    # The shipped model has seen every training image, so half of the test images do the choosing.
    validation, test = (Split(held_out.x[half::2], held_out.y[half::2]) for half in range(2))
    steps = lab.scaled(EPOCHS * training.steps(BATCH_SIZE), 1)

    def exported(name: str, model: keras.Model) -> Record:
        model.save(lab.folder / f"{name}.keras")
        file = kmn.export.to_tflite(
            model,
            lab.folder / f"{name}.tflite",
            target="micro",
            calibration_data=training.x,
            validation_data=(validation.x, validation.y),
            test_data=(test.x, test.y),
            overwrite=True,
        )
        return {
            "macs": kmn.count_cost(model).macs,
            "flash_bytes": file.size_bytes,
            "ram_bytes": file.peak_ram_bytes,
            "ran_in_micro": not file.ram_is_estimate,
            "float_validation": accuracy(model, validation),
            "float_test": accuracy(model, test),
            "validation": file.accuracy,
            "test": file.test_accuracy,
        }

    def adapt() -> Record:
        net = plain(_reference(lab))
        optimizer, few = keras.optimizers.SGD(momentum=0.9), lab.scaled(3 * training.steps(128), 1)
        record = train(net, shifted(training, 0, 128), training.x, 0.003, steps=few, optimizer=optimizer)
        return record | exported("adapted", net.extract())

    @cache
    def adapted() -> keras.Model:
        lab.needed("adapted", adapt)
        return kmn.models.load(lab.folder / "adapted.keras")

    def smaller() -> keras.Model:
        low = kmn.MutualNet(adapted(), (1.0, 1.0)).extract(1.0, _RESOLUTION, calibration_data=training.x)
        return kmn.prune(low, training.x, max_macs=kmn.count_cost(adapted()).macs / 2, divisor=4)

    def trained_on(name: str, start: Callable[[], keras.Model]) -> Record:
        net, batches = plain(start()), shifted(training, 1)
        record = train(net, batches, training.x, _RATE, steps=steps, optimizer=keras.optimizers.Adam())
        return record | exported(name, net.extract())

    lab.once("smaller", partial(trained_on, "smaller", smaller))
    if not lab.is_short:
        lab.once("baseline", partial(trained_on, "baseline", adapted))


def _reference(lab: Lab) -> keras.Model:
    if lab.is_short:
        return five_layers()
    return kmn.models.load(lab.model or keras.utils.get_file(origin=_MODEL))
