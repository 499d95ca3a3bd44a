"""Reading latencies from a device: `benchmark_model`'s output, or a CSV that someone typed."""

import csv
import dataclasses
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path

import charset_normalizer

MAX_BYTES = 20_000_000

_SUMMARY = re.compile(r"Inference \(avg\): ([\d.]+(?:e[+-]?\d+)?)")
_GRAPH = re.compile(r"Graph: \[(.+?)\]")
_THREADS = re.compile(r"(?:Num threads|#threads used for CPU inference): \[(\d+)\]")
_DEVICE = re.compile(r"^Device: (.+?)\s*$", re.MULTILINE)

_NAME_WORDS = {"file", "filename", "name", "model", "row", "graph"}
_TIME_WORDS = {"latency", "time", "ms", "us"}
_MILLISECONDS = {"ms": 1.0, "milliseconds": 1.0, "us": 1e-3, "microseconds": 1e-3, "s": 1e3, "seconds": 1e3}
_NUMBER = re.compile(r"(\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?([a-z]*)")


@dataclasses.dataclass(frozen=True)
class Timing:
    """One file's latency.

    Attributes:
        file: The file's name as written, without its folder.
        milliseconds: The time of one inference.
        device: What it was measured on, if the source says.
        conditions: The runtime and threads, as far as the source says.
    """

    file: str
    milliseconds: float
    device: str | None = None
    conditions: str = "runtime and threads not stated"


def read_timings(path: str | os.PathLike[str]) -> list[Timing]:
    """Reads a log of `benchmark_model` runs, or a CSV with the columns `file` and `latency_ms`."""
    if Path(path).stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is over {MAX_BYTES:,} bytes, too large for a list of latencies.")
    text = str(charset_normalizer.from_path(path).best() or "").lstrip("\ufeff")
    try:
        timings = parse_log(text) if _GRAPH.search(text) else list(_parse_table(text))
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None
    if not timings:
        raise ValueError(f"{path} holds no latency. It needs a line such as: w050_r96.tflite,12.5")
    return timings


def parse_log(text: str) -> list[Timing]:
    """The runs in the output of `benchmark_model`, after an optional line `Device: name`."""
    device, timings = _DEVICE.search(text), []
    for run in text.split("STARTING!"):
        if graph := _GRAPH.search(run):
            summary, threads = _SUMMARY.search(run), _THREADS.search(run)
            if not summary:
                raise ValueError(f"the run of {graph[1]} has no timings. It ends with: {run.strip()[-200:]}")
            conditions = f"benchmark_model, threads: {threads[1] if threads else 'default'}"
            timings.append(
                Timing(_base(graph[1]), float(summary[1]) / 1000, device and device[1], conditions)
            )
    return timings


def _base(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]


def _words(cell: str) -> set[str]:
    return set(re.findall("[a-z]+", cell.casefold().replace("μ", "u")))


def _parse_table(text: str) -> Iterator[Timing]:
    delimiter, header, lines = _find_header(text)
    columns = [_words(cell) for cell in header]
    names = [at for at, words in enumerate(columns) if words & _NAME_WORDS and not words & _TIME_WORDS]
    times = [
        at for at, words in enumerate(columns) if words & _TIME_WORDS and not words & {"device", "conditions"}
    ]
    times = [at for at in times if "latency" in columns[at]] or times
    if len(times) != 1:
        raise ValueError(f"several columns may be the latency: {[header[at] for at in times]}. Keep one.")
    unit = next((word for word in columns[times[0]] if word in _MILLISECONDS), "ms")

    cells = []
    for number, line in lines:
        if any(line[len(header) :]):
            raise ValueError(
                f"line {number} has more cells than the header: {delimiter.join(line)}. With decimal "
                "commas, separate the cells with semicolons."
            )
        line += [""] * len(header)
        if line[times[0]] and line[: len(header)] != header:
            cells.append((number, line[names[0]], re.sub(r"[\s']", "", line[times[0]]).casefold()))
    mark = _decimal_mark([value for _, _, value in cells], delimiter)
    for number, name, value in cells:
        parts = _NUMBER.fullmatch(value.replace("μ", "u"))
        digits = parts[1].replace("," if mark == "." else ".", "").replace(",", ".") if parts else ""
        if not parts or digits.count(".") > 1 or (parts[3] or unit) not in _MILLISECONDS or not float(digits):
            raise ValueError(
                f"line {number} gives {name} the latency '{value}'. Write a number such as 12.5."
            )
        yield Timing(_base(name), float(digits + (parts[2] or "")) * _MILLISECONDS[parts[3] or unit])


def _find_header(text: str) -> tuple[str, list[str], list[tuple[int, list[str]]]]:
    """The delimiter, the header and the numbered lines below it. A title may come first."""
    found = []
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        lines = [(reader.line_num, [cell.strip() for cell in line]) for line in reader]
        for at, (_, line) in enumerate(lines):
            words = [_words(cell) for cell in line]
            has_name = any(each & _NAME_WORDS and not each & _TIME_WORDS for each in words)
            if has_name and any(each & _TIME_WORDS for each in words) and not any(map(_has_digit, line)):
                found.append((len(line), delimiter, line, lines[at + 1 :]))
                break
    if not found:
        raise ValueError("there is no header line with the columns `file` and `latency_ms`. Add one.")
    return max(found, key=lambda each: each[0])[1:]


def _has_digit(cell: str) -> bool:
    return cell[:1].isdigit()


def _decimal_mark(values: list[str], delimiter: str) -> str:
    """Only a lone mark before three digits can be either kind, and another value or the delimiter decides."""
    marks = set()
    for value in values:
        if match := re.search(
            r"[.,]\d{3}([.,])\d{1,2}(?!\d)|^0?([.,])|([.,])(?:\d{1,2}|\d{4,})(?!\d)", value
        ):
            marks.add(match[1] or match[2] or match[3])
        elif "." in value and "," in value:
            marks.add(max(".,", key=value.rindex))
    if len(marks) > 1:
        raise ValueError("some latencies have a decimal point and others a decimal comma. Use one kind.")
    if marks:
        return marks.pop()
    usual, other = ",." if delimiter == ";" else ".,"
    if doubtful := next((value for value in values if other in value), None):
        raise ValueError(
            f"in '{doubtful}', '{other}' may mark decimals or thousands. Write {usual} for decimals."
        )
    return usual
