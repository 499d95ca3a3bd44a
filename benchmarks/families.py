"""What slimming reaches in each family of `keras.applications`, and how long the analysis takes.

python -m benchmarks.families [NAME ...]
"""

import time

import keras
from absl import app
from tabulate import tabulate

from keras_mutualnet.network import Sizing, analyse, cost_of

NAMES = (
    *("MobileNet", "MobileNetV2", "MobileNetV3Small", "EfficientNetB0", "EfficientNetV2B0", "ResNet50"),
    *("ResNet50V2", "VGG16", "DenseNet121", "InceptionV3", "InceptionResNetV2", "Xception", "NASNetMobile"),
    "ConvNeXtTiny",
)


def measure(name: str) -> tuple[object, ...]:
    began = time.process_time()
    model = getattr(keras.applications, name)(weights=None)
    built = time.process_time()
    network = analyse(model)
    analysed = time.process_time()
    sizing = Sizing(network, None if model.input_shape[1] else [224])
    full, half, quarter = (
        cost_of(network, sizing.shapes(sizing.top), network.counts(w, 8)) for w in (1, 0.5, 0.25)
    )
    shares = [f"{part.macs / full.macs:.0%}, {part.params / full.params:.0%}" for part in (half, quarter)]
    return (
        name,
        len(network.free),
        f"{full.macs / 1e6:,.0f}M",
        *shares,
        f"{(analysed - built) / (built - began):.2f}",
    )


def main(argv: list[str]) -> None:
    headings = ("Model", "Groups", "MACs", "At width 0.5", "At width 0.25", "Analysis over build time")
    print(tabulate(map(measure, argv[1:] or NAMES), headings, "github", disable_numparse=True))


if __name__ == "__main__":
    app.run(main)
