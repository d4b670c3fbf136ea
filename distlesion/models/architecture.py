"""What is needed to build a classifier. It imports no torch, as saved models are read without it."""

from dataclasses import dataclass

from distlesion.settings.schema import Config


@dataclass(frozen=True)
class Architecture:
    backbone: str
    heads: tuple[str, ...]
    classes: int
    size: int
    head_width: int = 128
    shortcut: bool = False
    fields: int = 0  # the number of encoded patient fields that it takes, if any
    fields_shortcut: bool = False
    familiarity: bool = False  # whether it scores how unfamiliar an image is
    layout: str | None = None  # timm's config as JSON, for a backbone from the hub or a folder

    def __post_init__(self) -> None:
        object.__setattr__(self, "heads", tuple(self.heads))  # JSON gives a list, which has no hash

    @classmethod
    def of(cls, config: Config, classes: int) -> "Architecture":
        """The architecture for a config that names one backbone."""
        grid, backbone, size = config.grid, config.grid.backbones[0], config.data.size
        layout = grid.sources.get(backbone, {}).get("layout")
        return cls(backbone, tuple(grid.heads), classes, size, grid.head_width, grid.shortcut, layout=layout)
