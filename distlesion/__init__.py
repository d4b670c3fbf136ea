"""From images and a table to an honest skin-lesion ensemble."""

from distlesion.api import (
    adapt,
    audit,
    compare,
    demo,
    doctor,
    embed,
    evaluate,
    export,
    load,
    predict,
    serve,
    shap_values,
    train,
    tune,
)
from distlesion.core.errors import TrainingError, UserError
from distlesion.core.version import VERSION

__version__ = VERSION
__all__ = [
    "TrainingError",
    "UserError",
    "adapt",
    "audit",
    "compare",
    "demo",
    "doctor",
    "embed",
    "evaluate",
    "export",
    "load",
    "predict",
    "serve",
    "shap_values",
    "train",
    "tune",
]
