"""TensorFlow's settings for speed on a CPU. It reads them from the environment, where a user's own win."""

import os
import platform
import sys

if platform.machine() in ("x86_64", "AMD64"):
    if "tensorflow" not in sys.modules:
        # Without AVX-512 it is off by default, although it is faster there too. Read at the import.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # Without oneDNN, every large tensor would be fresh pages from the system. Read at the first op.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
