"""The `keras-mutualnet` command. It stands apart so that help and flag errors need no TensorFlow."""
