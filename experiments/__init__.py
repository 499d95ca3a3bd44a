"""The papers' comparisons at a size that two cores allow, through the package's public names only."""

import keras_mutualnet  # noqa: F401 (before Keras, so that it can choose TensorFlow's CPU kernels)
