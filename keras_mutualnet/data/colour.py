"""The one rule by which colour becomes grey."""

import numpy as np

LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)
"""The shares of red, green and blue (ITU-R BT.601), as in Pillow and TensorFlow."""
