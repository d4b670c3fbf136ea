"""What can be known of a machine without importing PyTorch."""

import os
from pathlib import Path

NVIDIA_DEVICE = Path("/dev/nvidiactl")


def has_nvidia_gpu() -> bool:
    """A GPU that is hidden from this process does not count."""
    return NVIDIA_DEVICE.exists() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
