"""The `tune.*` settings."""

from dataclasses import dataclass

from distlesion.choices import between


@dataclass
class TuneConfig:
    trials: int = between(12, 1)
