"""Which of a model's classes must not be missed."""

from collections.abc import Sequence

from distlesion.data.diagnoses import challenge_class
from distlesion.errors import UserError, nearest


def watched_classes(asked: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Those that `refer.classes` names or, by default, melanoma under any of its usual names."""
    for name in asked:
        if name not in classes:
            raise UserError(f"refer.classes names {name}, which is no class; {nearest(name, classes)}")
    return list(asked) or [
        name for name in classes if challenge_class(name) == "MEL" or name.casefold() == "malignant"
    ]
