from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="keras-mutualnet",
    version="0.3.0",
    description="Train one Keras CNN once, and export a checked TFLite file for every budget.",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.14",
    packages=find_packages(include=["keras_mutualnet*"]),
    package_data={
        "keras_mutualnet": ["py.typed"],
        "keras_mutualnet.datasets": ["fashion_mnist/*"],
        "keras_mutualnet.export": ["templates/*"],
        "keras_mutualnet.workflow": ["*.jinja"],
    },
    entry_points={"console_scripts": ["keras-mutualnet = keras_mutualnet_cli.main:main"]},
    install_requires=[
        "absl-py",  # No floor: tensorflow-model-optimization holds it at 1.x.
        "ai-edge-litert>=2.5",
        "charset-normalizer>=3.5",
        "filelock>=4.7",
        "flatbuffers>=26.12",
        "h5py>=3.15",  # The latest that TensorFlow allows.
        "huggingface-hub>=2.9",
        "jinja2>=3.1",
        "keras>=3.16,<4",
        "matplotlib>=3.11",
        "numpy>=2.5,<2.6",  # TensorFlow 2.22 fails on import with 2.6.
        "onnxruntime>=1.32",
        "pandas>=3.1",
        "pillow>=13.1",
        "safetensors>=0.8",
        "scipy>=1.18",
        "tabulate>=0.10",
        "tensorflow>=2.22,<3",
        "tf2onnx>=1.17",
        "tqdm>=4.70",
    ],
    extras_require={
        "micro": ["tflite-micro"],
        "qat": ["tensorflow-model-optimization>=0.8.1", "setuptools"],
        "benchmarks": ["torch>=2.16", "torch-pruning>=1.6"],
        "experiments": ["pycocotools>=2.0.11"],
        "notebooks": ["notebook", "pycocotools>=2.0.11"],
        "test-slow": ["pycocotools>=2.0.11", "tf_keras>=2.22", "timm>=1.1"],
        "test": [
            "pytest>=9.2",
            "pytest-xdist>=3.9",
            "ruff>=0.17",
            "mypy>=2.5",
            "types-tabulate",
            "types-tqdm",
        ],
    },
)
