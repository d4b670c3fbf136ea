"""The `study.*` settings."""

from dataclasses import dataclass

from distlesion.choices import some_of

CONDITIONS = ("imbalanced", "imbalanced-augmented", "balanced", "balanced-augmented")


@dataclass
class StudyConfig:
    conditions: list[str] = some_of(CONDITIONS)
