"""The `study.*` settings."""

import math
from dataclasses import dataclass
from functools import partial

from distlesion.core.errors import UserError
from distlesion.settings.fields import Changes, section, setting

CONDITIONS = ("imbalanced", "imbalanced-augmented", "balanced", "balanced-augmented")
SHALLOW = ("svm", "forest", "hybrid")
KERNELS = ("rbf", "poly")


_study = partial(setting, changes=Changes.MODEL)


@dataclass
class SvmConfig:
    """Its repr is part of a saved folder's name, so its name and its fields must stay."""

    c: list[float] = _study([0.1, 1.0, 10.0, 100.0], "The penalties in the SVM's grid")
    gamma: list[float] = _study([0.0001, 0.001, 0.1, 1.0], "The kernel coefficients in it")
    kernels: list[str] = _study(list(KERNELS), "`poly` is cubic, with no constant term", choices=KERNELS)
    max_iterations: int = _study(
        200_000, "For each pair of classes. The report marks a fit that stopped there", 1, 2**31 - 1
    )


@dataclass
class HybridConfig:
    backbone: str = _study(
        "proposed_cnn", "The CNN whose features the hybrid's forest takes", names_backbones=True
    )
    conditions: list[str] = _study(
        list(CONDITIONS[-1:]), "Each must be in `study.conditions`", choices=CONDITIONS
    )
    trees: list[int] = _study([100, 200, 300, 400, 500], "The sizes of forest to compare")


@dataclass
class StudyConfig:
    conditions: list[str] = _study([], "Train every member under each, and compare them", choices=CONDITIONS)
    shallow: list[str] = _study([], "The shallow models to compare with the CNNs", choices=SHALLOW)
    max_images: int | None = _study(
        4000, "The most training images for the SVM and the forest, before flips. `null` is all", 2
    )
    max_size: int | None = _study(None, "Shrink the SVM's and the forest's images to this side", 2)
    trees: int = _study(100, "Trees in the forest on pixels", 1)
    svm: SvmConfig = section(SvmConfig)
    hybrid: HybridConfig = section(HybridConfig)

    def check(self) -> None:
        svm, hybrid = self.svm, self.hybrid
        numbers: dict[str, list] = {"svm.c": svm.c, "svm.gamma": svm.gamma, "hybrid.trees": hybrid.trees}
        for key, values in numbers.items():
            if not all(isinstance(value, int | float) and 0 < value < math.inf for value in values):
                raise UserError(f"study.{key} cannot be {values}; give numbers above 0.")
        needed = numbers | {"svm.kernels": svm.kernels, "hybrid.conditions": hybrid.conditions}
        for key, values in (needed | {"conditions": self.conditions, "shallow": self.shallow}).items():
            if len(set(values)) < len(values):
                raise UserError(f"study.{key} cannot be {values}; give each value once.")
            if not values and (key in needed or self.shallow):
                raise UserError(f"study.{key} is empty; give at least one value.")
