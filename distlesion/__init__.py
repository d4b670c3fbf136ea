"""From images and a table to an honest skin-lesion ensemble."""

from distlesion.api import audit, demo, predict, train
from distlesion.errors import TrainingError, UserError

__version__ = "0.1.0"
__all__ = ["TrainingError", "UserError", "audit", "demo", "predict", "train"]
