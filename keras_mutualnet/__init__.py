"""Train a Keras CNN once, and get a checked TFLite file for every budget."""
