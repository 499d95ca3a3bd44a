"""Timing exported files on an Android device, with LiteRT's `benchmark_model` over adb."""

import os
import shlex
import subprocess
import uuid
from collections.abc import Iterable
from pathlib import Path

from .timings import parse_log

_TIMEOUT_SECONDS = 600


def benchmark_on_android(
    files: Iterable[str | os.PathLike[str]],
    benchmark_model: str | os.PathLike[str],
    *,
    threads: int = 1,
    serial: str | None = None,
    adb: str = "adb",
) -> str:
    """Runs each file on the device, and returns a log that `QueryTable.import_latency` reads.

    Args:
        files: The `.tflite` files.
        benchmark_model: LiteRT's benchmark program, built for the device.
        threads: How many threads it may use.
        serial: The device, if several are attached.
        adb: The adb program.
    """
    if not Path(benchmark_model).is_file():
        raise FileNotFoundError(
            f"{benchmark_model} does not exist. Download LiteRT's benchmark_model for Android."
        )

    def run(*arguments: str) -> str:
        command = [adb, *(["-s", serial] if serial else []), *arguments]
        try:
            done = subprocess.run(
                command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=_TIMEOUT_SECONDS
            )
        except FileNotFoundError:
            raise FileNotFoundError(f"'{adb}' was not found. Install Android's platform tools.") from None
        except subprocess.TimeoutExpired:
            raise TimeoutError(
                f"`{shlex.join(command)}` did not end. Check the device's connection."
            ) from None
        output = done.stdout.decode(errors="replace")
        if done.returncode:
            raise OSError(f"`{shlex.join(command)}` failed: {output.strip()[-500:]}")
        return output

    def shell(*words: str) -> str:
        return run("shell", shlex.join(words))  # adb hands the line to the device's shell.

    log = [f"Device: {shell('getprop', 'ro.product.model').strip()}\n"]
    folder = f"/data/local/tmp/keras-mutualnet-{uuid.uuid4().hex[:8]}"
    program = f"{folder}/benchmark_model"
    shell("mkdir", folder)
    try:
        run("push", str(Path(benchmark_model).absolute()), program)
        shell("chmod", "+x", program)
        for file in map(Path, files):
            run("push", str(file.absolute()), f"{folder}/{file.name}")
            log.append(shell(program, f"--graph={folder}/{file.name}", f"--num_threads={threads}"))
            if not parse_log(log[-1]):
                raise ValueError(
                    f"benchmark_model printed no timings for {file.name}: {log[-1].strip()[-500:]}"
                )
    finally:
        shell("rm", "-r", folder)
    return "".join(log)
