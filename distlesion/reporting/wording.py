"""Numbers and conclusions as the report words them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from markupsafe import Markup

from distlesion.core.words import TIE, counted, duration, listed, percent, points, versus
from distlesion.data.titles import Titles
from distlesion.ensemble.trust import UNFAMILIAR, possible, reasons_in
from distlesion.reporting.scope import describe_scope, scope_of


def lead_score(figures: Mapping[str, Any]) -> float:
    """Balanced accuracy or, for rows of one class, that class's recall."""
    return figures["accuracy"] if figures["balanced_accuracy"] is None else figures["balanced_accuracy"]


def score_lines(test: Mapping[str, Any], rows: str) -> str:
    """What a command prints about its score. `rows` says in words what it was scored on."""
    scope = scope_of(test)
    name = f"Recall of {scope['classes'][0]}" if scope["unscored"] else "Balanced accuracy"
    return f"{name}: {lead_score(test):.3f} on {rows}\n{describe_scope(test)}".strip()


def named(code: str, titles: Titles = Titles()) -> Markup:
    """A class in a table or a heading: its name, and its code in small type."""
    beside = Markup(" <small>({})</small>").format(titles.code(code)) if titles.code(code) else ""
    return Markup("{}{}").format(titles.name(code), beside)


def condition(classes: Sequence[str], last: str = "or", titles: Titles = Titles()) -> str:
    """Classes as prose names them."""
    return listed([titles.label(name) for name in classes], last)


def reasons(referral: str, classes: Sequence[str], titles: Titles = Titles()) -> str:
    """The reasons for a referral, with each class under its name."""
    words = {possible(name): possible(titles.label(name)) for name in classes}
    return "; ".join(words.get(reason, reason) for reason in reasons_in(referral))


def is_unfamiliar(referral: str | None) -> bool:
    return UNFAMILIAR in reasons_in(referral)


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def decimal(value: float | None, digits: int = 3) -> str:
    return "\N{EN DASH}" if value is None else f"{round(value, 10):,.{digits}f}"


def amount(value: float | None, digits: int = 3) -> str:
    """A measurement. Values from 1 to 2 get one more digit, since undulations lie just above 1."""
    if value is None:
        return "\N{EN DASH}"
    if abs(value) >= 10 ** (digits - 1) or value == round(value):
        return f"{value:,.0f}"
    if digits > 2 and 1 <= value < 2:
        digits += 1
    return f"{value:#.{digits}g}".rstrip(".")


def setting_share(value: float) -> str:
    """A share that the user chose, in full: 0.955 is not 96%."""
    return f"{100 * value:g}%"


def signed(difference: float) -> str:
    """In points. Only a tie reads 0.0, as the prose says which intervals exclude 0."""
    if abs(difference) < TIE:
        return "0.0"
    form = "+.1f" if abs(difference) >= 0.0005 else "+.1g"
    return format(round(100 * difference, 8), form).replace("-", "\N{MINUS SIGN}")


def number(count: int) -> str:
    return f"{count:,}"


def choices(chosen: list[dict[str, object]]) -> str:
    """The settings that validation chose, for each fold."""
    return "; ".join(", ".join(f"{key} {value}" for key, value in fold.items()) for fold in chosen)


# The templates' filters: those for numbers, and those for words.
FILTERS: list[Callable[..., str]] = [percent, decimal, points, signed, versus, number, counted, duration]
FILTERS += [choices, listed, sentence, setting_share]
NAMING: list[Callable[..., str]] = [named, condition, reasons, describe_scope]  # they take the page's titles
