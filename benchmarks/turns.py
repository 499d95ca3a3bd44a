"""Sides of a comparison that take turns, each in a process of its own. Peak memory needs Linux."""

import multiprocessing
import os
import platform
import re
import time
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from tabulate import tabulate

TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


class Side:
    """Runs `serve(*arguments, pipe)`, which sends once when it is ready, and answers each job until None."""

    def __init__(
        self, serve: Callable[..., None], *arguments: Any, environment: Mapping[str, str] | None = None
    ) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(*arguments, theirs), daemon=True)
        with mock.patch.dict(os.environ, environment or {}):
            self._process.start()
        theirs.close()
        self.greeting = self._pipe.recv()
        self.seconds: list[float] = []
        self.answers: list[Any] = []
        self.peak_bytes = 0

    def do(self, job: Any) -> None:
        began = time.perf_counter()
        self._pipe.send(job)
        self.answers.append(self._pipe.recv())
        self.seconds.append(time.perf_counter() - began)
        self.peak_bytes = _peak_bytes(str(self._process.pid))

    def stop(self) -> None:
        self._pipe.send(None)
        self._process.join()


def answer(pipe: Connection, work: Callable[[Any], Any], greeting: Any = None) -> None:
    """A side's loop."""
    pipe.send(greeting)
    while (job := pipe.recv()) is not None:
        pipe.send(work(job))


def compare(title: str, sides: Mapping[str, Side], jobs: Sequence[Any], warm_up: int = 0) -> None:
    """Gives each job to every side in turn, and prints their times over the first side's."""
    for job in jobs:
        for side in sides.values():
            side.do(job)
    first, lines = next(iter(sides.values())).seconds[warm_up:], []
    for name, side in sides.items():
        side.stop()
        timed = side.seconds[warm_up:]
        ratios = np.divide(timed, first)
        spread = f"{ratios.min():.2f} to {ratios.max():.2f}"
        lines.append(
            (name, np.mean(timed), sum(timed) / sum(first), spread, side.seconds[0], side.peak_bytes / 1e9)
        )
    headers = ("", "Seconds a turn", "Ratio", "By turn", "First turn, s", "Peak GB")
    print(f"\n{title}; {len(first)} turn(s) on {hardware()}")
    print(tabulate(lines, headers, floatfmt=".2f"), flush=True)


def hardware() -> str:
    info = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", info)
    vectors = ", with AVX-512" * ("avx512f" in info)
    return f"{os.cpu_count()} cores of {name[1] if name else platform.machine()}{vectors}"


def _peak_bytes(pid: str) -> int:
    """Of a process and its children, summed."""
    process = Path("/proc", pid)
    own = re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())
    others = Path("/proc").glob("[0-9]*/status")
    children = [
        path.parent.name for path in others if path.exists() and f"PPid:\t{pid}\n" in path.read_text()
    ]
    return (1024 * int(own[1]) if own else 0) + sum(map(_peak_bytes, children))
