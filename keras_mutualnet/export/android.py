"""The metadata and label file that MediaPipe's ImageClassifier reads from a model.

No maintained package writes these, so the few tables needed are built here. Field numbers and
codes are those of MediaPipe's `tasks/metadata/metadata_schema.fbs`.
"""

import io
import zipfile
from collections.abc import Mapping, Sequence

import flatbuffers
import numpy as np

from . import flatbuffer
from .program import Program

_LABEL_FILE = "labels.txt"
_FEATURE_PROPERTIES, _IMAGE_PROPERTIES = 1, 2
_RGB = 1
_NORMALIZATION_OPTIONS = 1
_TENSOR_AXIS_LABELS = 2


def package(program: Program, name: str, labels: Sequence[str] | None) -> bytes:
    """The model's file, with metadata inside and the labels in a zip archive at its end."""
    metadata = _metadata(name, program.inputs[0].name, program.outputs[0].name, labels is not None)
    file = io.BytesIO(flatbuffer.write(program, metadata={"TFLITE_METADATA": metadata}))
    if labels is not None:
        with zipfile.ZipFile(file, "a") as archive:
            # A bare ZipInfo has a fixed date, so equal models give equal files.
            archive.writestr(zipfile.ZipInfo(_LABEL_FILE), "".join(f"{label}\n" for label in labels))
    return file.getvalue()


def _metadata(name: str, input_name: str, output_name: str, has_labels: bool) -> bytes:
    builder = flatbuffers.Builder()
    text = builder.CreateString

    def table(offsets: Mapping[int, int], codes: Mapping[int, int] | None = None) -> int:
        builder.StartObject(max([*offsets, *(codes or {}), -1]) + 1)
        for field, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(field, offset, 0)
        for field, code in (codes or {}).items():
            builder.PrependUint8Slot(field, code, 0)
        return builder.EndObject()

    def union(code: int, member: int) -> int:
        return table({1: member}, {0: code})

    def list_of(item: int) -> int:
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    def number(value: float) -> int:
        return builder.CreateNumpyVector(np.array([value], np.float32))

    # A float input must have a mean and deviation. The graph normalises, so they change nothing.
    unchanged = union(_NORMALIZATION_OPTIONS, table({0: number(0), 1: number(1)}))
    image = {
        0: text(input_name),
        1: text("An RGB image, as pixels from 0 to 255."),
        3: union(_IMAGE_PROPERTIES, table({}, {0: _RGB})),
        4: list_of(unchanged),
        5: table({0: number(255), 1: number(0)}),
    }
    scores = {
        0: text(output_name),
        1: text("The probability of each class."),
        3: union(_FEATURE_PROPERTIES, table({})),
        5: table({0: number(1), 1: number(0)}),
    }
    if has_labels:
        scores[6] = list_of(table({0: text(_LABEL_FILE)}, {2: _TENSOR_AXIS_LABELS}))
    subgraph = table({2: list_of(table(image)), 3: list_of(table(scores))})
    model = table({0: text(name), 3: list_of(subgraph), 7: text("1.0.0")})
    builder.Finish(model, file_identifier=b"M001")
    return bytes(builder.Output())
