"""Every speed ratio of docs/performance.md, from one run. It needs the `benchmarks` extra, and Linux.

keras-mutualnet run --data flowers/ --out out/
python -m benchmarks --run out/
python -m benchmarks --parts mobilenet_v1
"""

import subprocess
import sys
import timeit
from functools import partial

from absl import app, flags

from . import calls, depth, export_speed, step, table

ALL = [*step.JOBS, "table", "export", "depth", "calls", "start"]
PARTS = flags.DEFINE_list("parts", ALL, "What to measure.")
RUN = flags.DEFINE_string("run", None, "A finished run of MobileNetV2, for the parts `table` and `export`.")
STEPS = flags.DEFINE_integer("steps", 6, "Timed training steps for each side.", lower_bound=1)
TABLES = flags.DEFINE_integer("tables", 2, "Tables for each side.", lower_bound=1)
IMAGES = flags.DEFINE_integer("calibration_images", 2048, "For each row of a table.", lower_bound=32)


def start() -> None:
    for arguments in (["--help"], ["run", "--help"], ["run", "--dta=photos"]):
        line = [sys.executable, "-m", "keras_mutualnet_cli", *arguments]
        seconds = timeit.repeat(partial(subprocess.run, line, capture_output=True), number=1)
        print(f"keras-mutualnet {' '.join(arguments)}: {min(seconds):.2f} to {max(seconds):.2f} s")


def main(argv: list[str]) -> None:
    parts = PARTS.value
    if unknown := set(parts) - set(ALL):
        raise app.UsageError(f"--parts takes {','.join(ALL)}. Received: {','.join(unknown)}")
    if {"table", "export"} & set(parts) and not RUN.value:
        raise app.UsageError("The parts `table` and `export` need --run.")
    for part in parts:
        match part:
            case "table":
                table.run(str(RUN.value), IMAGES.value, TABLES.value)
            case "export":
                export_speed.run(str(RUN.value))
            case "depth":
                depth.run()
            case "calls":
                calls.run()
            case "start":
                start()
            case network:
                step.run(network, STEPS.value)


if __name__ == "__main__":
    app.run(main)
