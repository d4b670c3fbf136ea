"""Numbers and conclusions as the report words them."""

from collections.abc import Callable

TIE = 1e-9  # a difference between two scores that is only rounding


def chi2_verdict(leads: dict[str, float], one_image: float) -> str:
    """What Chi2's leads in balanced accuracy show, given the most that one test image can move it."""
    if leads["best_member"] < TIE:
        return "The Chi2 ensemble did not help on these test images."
    if leads["average"] < TIE:
        return "The ensemble beat its best member, but Chi2 weights did not help."
    if min(leads["best_member"], leads["average"]) < one_image + TIE:
        return "Chi2 is ahead, but one image could undo its lead."
    return "Chi2 beat averaging and the best member on these test images."


def percent(value: float | None, digits: int = 1) -> str:
    return "\N{EN DASH}" if value is None else f"{value:.{digits}%}"


def decimal(value: float | None, digits: int = 3) -> str:
    return "\N{EN DASH}" if value is None else f"{value:,.{digits}f}"


def points(difference: float) -> str:
    return f"{100 * difference:.1f} points" if difference >= 0.0005 else "under 0.1 points"


def signed(difference: float) -> str:
    return f"{100 * difference:+.1f}".replace("-", "\N{MINUS SIGN}") if abs(difference) >= 0.0005 else "0.0"


def versus(lead: float) -> str:
    if abs(lead) < TIE:
        return "level with"
    return f"{points(abs(lead))} {'above' if lead > 0 else 'below'}"


def number(count: int) -> str:
    return f"{count:,}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 172_800 else f"{seconds / 86_400:,.0f} days"


def choices(chosen: list[dict[str, object]]) -> str:
    """The settings that validation chose, for each fold."""
    return "; ".join(", ".join(f"{key} {value}" for key, value in fold.items()) for fold in chosen)


FILTERS: list[Callable[..., str]] = [
    percent,
    decimal,
    points,
    signed,
    versus,
    number,
    counted,
    duration,
    choices,
]
