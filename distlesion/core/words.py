"""Formats names, counts and amounts for messages and pages."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

TIE = 1e-9  # two scores that differ by less than this are equal, apart from rounding


def some(names: list[str], limit: int = 5) -> str:
    """The first few names, for a message."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def tally(names: Iterable[str]) -> str:
    """How often each name occurs, commonest first, for a message."""
    return some([f"{name} ({count:,})" for name, count in Counter(names).most_common()], 20)


def listed(names: Sequence[str], last: str = "and") -> str:
    return f"{', '.join(names[:-1])} {last} {names[-1]}" if len(names) > 1 else "".join(names)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 172_800 else f"{seconds / 86_400:,.0f} days"


def size_of(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def percent(value: float | None, digits: int = 1) -> str:
    """Two routes to one figure may differ in their last bit, which must not round 86.25 both ways."""
    return "\N{EN DASH}" if value is None else f"{round(value, 10):.{digits}%}"


def points(difference: float) -> str:
    return f"{100 * difference:.1f} points" if difference >= 0.0005 else "under 0.1 points"


def versus(lead: float) -> str:
    if abs(lead) < TIE:
        return "level with"
    return f"{points(abs(lead))} {'above' if lead > 0 else 'below'}"


def titled(sections: Mapping[str, Sequence[str]]) -> str:
    """Lines in a column, with each section's title to the left of its first."""
    return "\n".join(
        f"{'' if index else title:<9}{line}"
        for title, lines in sections.items()
        for index, line in enumerate(lines)
    )
