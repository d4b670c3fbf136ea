"""The `oct.*` settings."""

from dataclasses import dataclass


@dataclass
class OctConfig:
    axial_pitch: float | None = None
