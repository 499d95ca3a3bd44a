"""Repeats an experiment, or rewrites docs/results.md and its pictures from the recorded runs.

python -m experiments budgets --data cifar10/ --out runs/
python -m experiments report
"""

import importlib
from pathlib import Path

from absl import app, flags

from .lab import Lab

NAMES = ("budgets", "few_images", "boosting", "transfer", "storage", "tiny", "detection")
_DATA = flags.DEFINE_string("data", None, "A path or a name. Default: the experiment's public source.")
_MODEL = flags.DEFINE_string("model", None, "For `tiny`: MLPerf Tiny's ResNet-8. Default: its public source.")
_OUT = flags.DEFINE_string(
    "out", "runs", "Gets a folder for each experiment. Finished runs are not repeated."
)
_SHORT = flags.DEFINE_bool("short", False, "Take a few steps on a few shipped images, to check the code.")


def main(argv: list[str]) -> None:
    if len(argv) != 2 or argv[1] not in (*NAMES, "report"):
        raise app.UsageError(f"Name one of: {', '.join(NAMES)}, report.")
    module = importlib.import_module(f".{argv[1]}", __package__)
    if argv[1] == "report":
        module.write(Path(_OUT.value) if _OUT.present else module.RECORDED)
        return
    folder = Path(_OUT.value, argv[1] + "_short" * _SHORT.value)
    folder.mkdir(parents=True, exist_ok=True)
    module.run(Lab(folder, _DATA.value or module.DATA, _MODEL.value, _SHORT.value))
    print(f"The records are in {folder}.")


if __name__ == "__main__":
    app.run(main)
