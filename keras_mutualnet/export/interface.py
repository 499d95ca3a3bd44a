"""The names, shapes and types of a model's inputs and outputs, as an exported file has them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import tree

from ..graph import Graph


@dataclasses.dataclass(frozen=True)
class Interface:
    """Flat, in the order of `model.inputs` and `model.outputs`. Shapes have no batch axis."""

    input_names: tuple[str, ...]
    input_shapes: tuple[tuple[int, ...], ...]
    input_dtypes: tuple[str, ...]
    output_names: tuple[str, ...]
    output_shapes: tuple[tuple[int | None, ...], ...]

    @classmethod
    def of(cls, graph: Graph, example_inputs: Any = None) -> Interface:
        """Sizes that the model leaves open are those of `example_inputs`."""
        names = _names(graph.input_structure, graph.input_names)
        shapes: list[Any] = [tensor.shape[1:] for tensor in graph.inputs]
        for index, shape in enumerate(shapes):
            if None not in shape:
                continue
            if example_inputs is None:
                raise ValueError(
                    f"Input '{names[index]}' has the shape {shape}, but a file needs a fixed size. Pass "
                    "calibration_data of the size that you want, or build the model for one size."
                )
            given = flatten_by_name(example_inputs, names, "inputs")[index].shape[1:]
            shapes[index] = tuple(size or other for size, other in zip(shape, given, strict=True))
        return cls(
            input_names=names,
            input_shapes=tuple(shapes),
            # Token ids and masks keep their type. Everything else, uint8 pixels too, is a measurement.
            input_dtypes=tuple(
                x.dtype if x.dtype in ("int32", "int64", "bool") else "float32" for x in graph.inputs
            ),
            output_names=_names(graph.output_structure, graph.output_names),
            output_shapes=tuple(tensor.shape[1:] for tensor in graph.outputs),
        )


def flatten_by_name(structure: Any, names: Sequence[str], what: str) -> list[np.ndarray]:
    """One array for each of `names`, from an array, a list in that order, or a dict."""
    if isinstance(structure, Mapping) and set(names) <= set(structure):
        return [structure[name] for name in names]
    arrays = tree.flatten(structure)
    if len(arrays) != len(names):
        raise ValueError(
            f"The model needs {what} for {list(names)}, but the data has {len(arrays)} arrays of them."
        )
    return arrays


def _names(structure: Any, layer_names: Sequence[str]) -> tuple[str, ...]:
    """Dict keys if there are any, else layer names, numbered where one layer gives several."""
    if isinstance(structure, Mapping) and len(structure) == len(layer_names):
        return tuple(str(path[0]) for path, _ in tree.flatten_with_path(structure))
    return tuple(
        name if layer_names.count(name) == 1 else f"{name}_{index}" for index, name in enumerate(layer_names)
    )
