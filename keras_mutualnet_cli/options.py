"""Every flag, defined once. A flag that is left out is None, and the library's default applies."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from absl import flags

from . import values

type _Define = Callable[..., Any]


def _parsed(function: Callable[[str], Any]) -> _Define:
    return partial(flags.DEFINE, values.Parser(function), serializer=flags.ArgumentSerializer())


def _choice(*choices: str) -> _Define:
    return partial(flags.DEFINE_enum, enum_values=list(choices))


_TEXT, _SWITCH, _NUMBER = flags.DEFINE_string, flags.DEFINE_bool, flags.DEFINE_float
_POSITIVE = partial(flags.DEFINE_integer, lower_bound=1)

_FLAGS: dict[str, tuple[_Define, str]] = {
    "out": (_TEXT, "The run's folder."),
    "data": (_TEXT, "A folder of class folders, an .npz file, or cifar10, cifar100, svhn or fashion_mnist."),
    "model": (
        _TEXT,
        "A .keras or .h5 file, or a name. With ImageNet weights: mobilenet_v2 (the default for training), "
        "mobilenet_v3_small, resnet18, resnet50. Untrained: mobilenet_v1, vgg16, wide_resnet, small_cnn.",
    ),
    "pretrained": (_SWITCH, "With --nopretrained, mobilenet_v2 and resnet50 start from random weights."),
    "input_range": (
        _parsed(values.value_range),
        "What a model file expects for black and white, such as 0,255.",
    ),
    "resolutions": (_parsed(values.resolutions), "The input sizes, such as 128,112,96,64."),
    "min_width": (_parsed(values.share), "The smallest fraction of each layer's channels."),
    "divisor": (_POSITIVE, "Channel counts are multiples of this. Default: 8."),
    "keep": (_parsed(values.names), "Layers whose outputs stay whole, separated by commas."),
    "classes": (_POSITIVE, "The number of classes, for a named model. Default: 10."),
    "uneven": (_SWITCH, "Also train with a different width per layer, which --search then needs."),
    "epochs": (_POSITIVE, "How long to train; for `prune`, in each round. Default: suits the data."),
    "batch_size": (_POSITIVE, "Images a step, over all devices. Default: 32, or 64 up to 64 px."),
    "learning_rate": (_NUMBER, "The peak of the schedule."),
    "recipe": (_TEXT, "A paper's optimizer and settings, from kmn.models.RECIPES."),
    "steps_per_epoch": (_POSITIVE, "Cuts the epochs short, for a trial."),
    "flip": (_SWITCH, "With --noflip, augmentation never mirrors: for text, arrows or left and right."),
    "crop": (
        _parsed(values.share),
        "The smallest share of an image that augmentation keeps. 1 crops nothing.",
    ),
    "mixed_precision": (_choice("mixed_float16", "mixed_bfloat16"), "Train in 16 bits."),
    "strategy": (_choice("mirrored", "multi_worker"), "Use every local GPU, or the machines in TF_CONFIG."),
    "seed": (partial(flags.DEFINE_integer, lower_bound=0), "Repeats a run. Default: 0."),
    "max_macs": (_parsed(values.count), "A limit on multiply-accumulates, such as 20M."),
    "max_params": (_parsed(values.count), "A limit on parameters, such as 100k."),
    "max_flash": (_parsed(values.size), "A limit on the file's size, such as 1MB."),
    "max_ram": (_parsed(values.size), "A limit on TFLite Micro's arena, such as 256kB (or 256KiB)."),
    "max_latency": (_parsed(values.milliseconds), "A limit such as 20ms; on this computer, unless imported."),
    "min_accuracy": (_parsed(values.share), "The cheapest row that reaches this, such as 85%."),
    "board": (_TEXT, "The flash and RAM that a board leaves, such as nano_33_ble or pico."),
    "search": (_SWITCH, "Search for a width per layer within the budget."),
    "measure_latency": (_SWITCH, "Time every row on this computer."),
    "import_latency": (_TEXT, "A log of benchmark_model, or a CSV with the columns file and latency_ms."),
    "device": (_TEXT, "What imported latencies were measured on."),
    "target": (
        _choice("android", "micro", "litert"),
        "Default: android; micro with a RAM limit; litert if grey.",
    ),
    "quantization": (_choice("int8", "dynamic", "float16", "float32"), "Default: int8."),
    "count": (
        _POSITIVE,
        "The most files to export without a budget. Default: one for each halving of the MACs.",
    ),
    "ratio": (_parsed(values.share), "The share of every layer's channels to remove, in one round."),
    "max_accuracy_drop": (_parsed(values.share), "Stop before the round that loses more, such as 1%."),
    "method": (_choice("default", "paper"), "The measured best, or the FCS-MLFT paper's own."),
    "benchmark_model": (_TEXT, "LiteRT's benchmark_model program, built for the device."),
    "threads": (_POSITIVE, "Threads on the device. Default: 1."),
    "serial": (_TEXT, "The device's serial number, if several are attached."),
    "json": (_SWITCH, "Print the result as JSON, and no progress."),
    "verbose": (_SWITCH, "Show TensorFlow's messages, and tracebacks."),
}


def define(names: Iterable[str]) -> flags.FlagValues:
    """A set of flags that holds just these."""
    defined = flags.FlagValues()
    for name in (*names, "json", "verbose"):
        definer, text = _FLAGS[name]
        definer(name=name, default=None, help=text, flag_values=defined)
    return defined
