"""The `keras-mutualnet` command. It stands beside the package so that help and flag errors need no TensorFlow."""
