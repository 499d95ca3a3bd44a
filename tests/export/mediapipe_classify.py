"""Run in MediaPipe's own environment: prints each image's scores by label. Arguments: images, model."""

import json
import sys

import mediapipe
import numpy as np
from mediapipe.tasks.python import BaseOptions, vision


def classify(path, images):
    options = vision.ImageClassifierOptions(BaseOptions(model_asset_path=path))
    with vision.ImageClassifier.create_from_options(options) as classifier:
        for pixels in images:
            image = mediapipe.Image(mediapipe.ImageFormat.SRGB, np.ascontiguousarray(pixels))
            (head,) = classifier.classify(image).classifications
            yield {category.category_name: category.score for category in head.categories}


if __name__ == "__main__":
    print(json.dumps(list(classify(sys.argv[2], np.load(sys.argv[1])))))
