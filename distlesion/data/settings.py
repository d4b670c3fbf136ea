"""The `data.*` settings that say how to read a user's folders and tables."""

from dataclasses import dataclass


@dataclass
class ReaderSettings:
    skip_bad: bool = False
