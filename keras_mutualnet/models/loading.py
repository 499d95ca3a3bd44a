"""Opens a saved model, from Keras 3 or Keras 2, without running any code that the file holds."""

import json
import os
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import h5py
import keras

from keras_mutualnet.models import keras2_config

# Marshalled bytecode, a pickle and a TensorFlow program.
_CLASSES_THAT_HOLD_CODE = ("__lambda__", "TorchModuleWrapper", "TFSMLayer")


def load(path: str | os.PathLike[str]) -> keras.Model:
    """Returns the model in a `.keras` or `.h5` file, uncompiled. The file is never changed.

    Custom layers must be registered, or named in a `keras.saving.custom_object_scope` around the call.

    Args:
        path: A local file. Its format is told from its content, whatever its extension.

    Raises:
        FileNotFoundError: If there is no such file.
        ValueError: If the file is damaged, holds only weights, holds code, or can't be rebuilt.
    """
    file = Path(path).expanduser()
    if not file.exists():
        raise FileNotFoundError(f"There is no model file at {file}. Give the path of a .keras or .h5 file.")
    try:
        if file.is_dir():
            raise ValueError(
                "It is a folder. If it is a SavedModel, open it in Keras 2 and call `model.save('model.h5')`."
            )
        if h5py.is_hdf5(file):
            return _load_h5(file)
        if zipfile.is_zipfile(file):
            return _load_archive(file)
        raise ValueError(
            "It is not a .keras or .h5 file, or it is damaged. Copy it again, or write it with `model.save`."
        )
    except (OSError, zipfile.BadZipFile, json.JSONDecodeError) as error:
        raise ValueError(f"Can't load {file}. It is damaged or unreadable; copy it again. {error}") from error
    except Exception as error:  # Keras reports a bad config with errors of many types.
        raise ValueError(f"Can't load {file}. {error}") from error


def _load_archive(file: Path) -> keras.Model:
    with zipfile.ZipFile(file) as archive:
        if not {"config.json", "metadata.json"} <= set(archive.namelist()):
            raise ValueError(
                "It is a zip archive but not a .keras file. Unpack it, and load the model inside."
            )
        _refuse_code(json.loads(archive.read("config.json")))
        if _is_keras2(json.loads(archive.read("metadata.json")).get("keras_version")):
            raise ValueError(
                "Keras 2 wrote it, in a .keras format that differs from Keras 3's. Open it in Keras 2 and "
                "call `model.save('model.h5')`."
            )
    with file.open("rb") as stream:
        return keras.saving.load_model(stream, compile=False, safe_mode=True)


def _load_h5(file: Path) -> keras.Model:
    with h5py.File(file, "r") as source:
        if "model_config" not in source.attrs:
            raise ValueError(
                "It holds no architecture, so at most weights. Build the model, call its `load_weights` on "
                "this file, and then `model.save('model.keras')`."
            )
        config = json.loads(source.attrs["model_config"])
        version = source.attrs.get("keras_version")
    _refuse_code(config)
    if _is_keras2(version):
        config = keras2_config.upgrade(config)
    # Keras reads an .h5 config from a file only, so the upgraded one goes into a copy.
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copyfile(file, Path(folder, "model.h5"))
        with h5py.File(copy, "r+") as target:
            target.attrs["model_config"] = json.dumps(config)
        return keras.saving.load_model(copy, compile=False, safe_mode=True)


def _is_keras2(version: str | bytes | None) -> bool:
    return version is not None and os.fsdecode(version).startswith("2.")


def _refuse_code(config: Any, layer_name: str | None = None) -> None:
    """Backs up `safe_mode`, which `keras.config.enable_unsafe_deserialization()` would override."""
    if isinstance(config, list):
        for item in config:
            _refuse_code(item, layer_name)
    elif isinstance(config, dict):
        layer_name = config.get("name", layer_name)
        is_keras2_lambda = "lambda" in (config.get("function_type"), config.get("output_shape_type"))
        if is_keras2_lambda or config.get("class_name") in _CLASSES_THAT_HOLD_CODE:
            raise ValueError(
                f"Layer {layer_name!r} holds code that loading would run. Replace it with stock layers and "
                "save again, or, if you trust the file, open it yourself with "
                "`keras.saving.load_model(path, safe_mode=False)`."
            )
        _refuse_code(list(config.values()), layer_name)
