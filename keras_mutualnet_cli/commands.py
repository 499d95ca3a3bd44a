"""What each command is called, takes and says of itself."""

from dataclasses import dataclass

SLIMMING = ("resolutions", "min_width", "divisor", "keep")
TRAINING = (
    *("data", "model", "pretrained", "input_range", *SLIMMING, "uneven", "epochs", "batch_size"),
    *("learning_rate", "recipe", "steps_per_epoch", "flip", "crop", "mixed_precision", "seed"),
)
_COSTS = ("max_macs", "max_params", "max_flash", "max_ram", "board")
_BUDGET = (*_COSTS, "max_latency", "min_accuracy", "search")
_FILES = ("target", "quantization", "count")


@dataclass(frozen=True)
class Command:
    summary: str
    example: str
    required: tuple[str, ...]
    optional: tuple[str, ...]
    takes_images: bool = False


COMMANDS = {
    "demo": Command(
        "Train on a shipped set of clothes and export a family of int8 files. Needs no network.",
        "--out demo",
        ("out",),
        ("epochs", "seed", "target", "count"),
    ),
    "run": Command(
        "Train, measure, export and report. Repeat the command to go on after an interruption.",
        "--data photos --out out --max_ram 256kB",
        ("data", "out"),
        (*TRAINING, "strategy", *_BUDGET, *_FILES),
    ),
    "inspect": Command(
        "Show a model's channel groups, the costs that it can reach, and the settings for a budget.",
        "--model mobilenet_v2 --board nano_33_ble",
        ("model",),
        (*SLIMMING, "classes", *_COSTS),
    ),
    "train": Command(
        "Train one network for every width and resolution.",
        "--data photos --model mine.keras --input_range 0,1 --out out",
        ("data", "out"),
        (*TRAINING, "strategy", *_COSTS),
    ),
    "table": Command(
        "Show what each width and resolution of a run costs and scores, or its best row for a budget.",
        "--out out --max_macs 20M",
        ("out",),
        (*_BUDGET, "measure_latency", "import_latency", "device"),
    ),
    "prune": Command(
        "Make one smaller model from a trained one, in rounds of pruning and fine-tuning.",
        "--model mine.keras --data photos --max_macs 4M --out small",
        ("model", "data", "out"),
        (
            "input_range",
            "max_macs",
            "max_params",
            "ratio",
            "max_accuracy_drop",
            "method",
            "epochs",
            "divisor",
            "keep",
            "seed",
        ),
    ),
    "export": Command(
        "Write checked TFLite files from a run; or, with --model and --data, one from a model file.",
        "--out out --board pico",
        ("out",),
        (*_BUDGET, *_FILES, "model", "data", "input_range", "seed"),
    ),
    "latency": Command(
        "Time a run's exported files on an Android device, over adb, and add the times to its table.",
        "--out out --benchmark_model ./android_aarch64_benchmark_model",
        ("out", "benchmark_model"),
        ("threads", "serial"),
    ),
    "predict": Command(
        "Name the class of images, with a .tflite, .keras or .h5 file.",
        "--model out/tflite/w100_r128.tflite rose.jpg",
        ("model",),
        ("input_range",),
        takes_images=True,
    ),
}
