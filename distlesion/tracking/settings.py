"""The `wandb.*` settings."""

from dataclasses import dataclass


@dataclass
class WandbConfig:
    project: str | None = None
