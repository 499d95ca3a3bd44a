"""One sub-network: what it costs, what it scores, and its file if it has one."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any


@dataclasses.dataclass(frozen=True)
class Row:
    """A row of a query table.

    Attributes:
        name: Identifies the row, and is the stem of its file.
        width: The fraction of the channels that it keeps, or one for each group that can be slimmed.
        resolution: Its input size.
        macs: Multiply-accumulates for one example.
        params: Its weights.
        accuracy: The float model's score on the validation data: top-1, or the table's `metric`.
        sample_count: How many examples that is.
        flash_bytes: The size of its file; before export, an estimate of the int8 file's.
        ram_bytes: Its tensor arena in TFLite Micro; for a float file, its activations.
        flash_is_estimate: False once the file exists.
        ram_is_estimate: False once TFLite Micro has allocated the file in `ram_bytes`.
        latency_ms: The time of one inference, if it was measured or imported.
        latency_device: What that was measured on.
        latency_conditions: The runtime, threads and precision of that measurement.
        file: The exported file.
        target: What the file is for.
        quantization: The file's.
        file_accuracy: The file's score on the validation data.
        test_accuracy: The file's score on the test data, which influences no choice.
        test_sample_count: How many examples that is.
        refused: Why the row has no file, if its export failed.
    """

    name: str
    width: float | tuple[float, ...]
    resolution: int | tuple[int, ...] | None
    macs: int
    params: int
    accuracy: float
    sample_count: int
    flash_bytes: int
    ram_bytes: int
    flash_is_estimate: bool = True
    ram_is_estimate: bool = True
    latency_ms: float | None = None
    latency_device: str | None = None
    latency_conditions: str | None = None
    file: Path | None = None
    target: str | None = None
    quantization: str | None = None
    file_accuracy: float | None = None
    test_accuracy: float | None = None
    test_sample_count: int | None = None
    refused: str | None = None

    @property
    def score(self) -> float:
        """What rows are ranked by: the file's accuracy where it is known."""
        return self.accuracy if self.file_accuracy is None else self.file_accuracy

    def to_dict(self, folder: Path | None = None) -> dict[str, Any]:
        """The row in JSON's types, with `file` relative to `folder` if that is given."""
        file = self.file and Path(os.path.relpath(self.file, folder) if folder else self.file).as_posix()
        return {**dataclasses.asdict(self), "file": file}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], folder: Path) -> Row:
        """The reverse of `to_dict`."""
        fields: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in values.items()
        }
        fields["file"] = fields["file"] and Path(os.path.normpath(folder.absolute() / fields["file"]))
        return cls(**fields)
