"""Full-integer quantization of a float program, with its repairs."""
