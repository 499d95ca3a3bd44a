from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="keras-mutualnet",
    version="0.1.0",
    description="Train one Keras CNN once, and export a checked TFLite file for every budget.",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=find_packages(include=["keras_mutualnet*"]),
    package_data={
        "keras_mutualnet": ["py.typed"],
        "keras_mutualnet.datasets": ["fashion_mnist/*"],
        "keras_mutualnet.export": ["templates/*"],
        "keras_mutualnet.workflow": ["*.jinja"],
    },
    entry_points={"console_scripts": ["keras-mutualnet = keras_mutualnet_cli.main:main"]},
    install_requires=[
        "absl-py",
        "ai-edge-litert>=2.5",
        "charset-normalizer",
        "filelock",
        "flatbuffers",
        "h5py",
        "huggingface-hub",
        "jinja2",
        "keras>=3.16,<4",
        "matplotlib",
        "numpy>=2.2",
        "onnxruntime",
        "pandas",
        "pillow",
        "safetensors",
        "scipy",
        "tabulate",
        "tensorflow>=2.22,<3",
        "tf2onnx>=1.17",
        "tqdm",
    ],
    extras_require={
        "micro": ["tflite-micro"],
        "test": ["pytest", "pytest-xdist", "ruff", "mypy", "types-tabulate", "types-tqdm"],
    },
)
