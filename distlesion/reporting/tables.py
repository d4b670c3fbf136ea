"""The report's tables as CSV files, in the folder `tables`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from distlesion.core.files import write_rows
from distlesion.reporting.malignancy import malignancy_rows, risk_rows
from distlesion.reporting.mistakes import list_mistakes
from distlesion.reporting.scored import Scored

Row = dict[str, Any]
_NESTED = ("interval", "watched", "referral", "calibration", "malignancy", "per")  # none is a score


def write_report_tables(folder: Path, metrics: Mapping[str, Any], scored: Scored) -> None:
    """Those that no chart has. `metrics["test"]` is from `assess`."""
    test = metrics["test"]
    tables: dict[str, Iterable[Row]] = {
        "scores": _scores(test),
        "malignancy": malignancy_rows(test["malignancy"]),
        "risks": risk_rows(scored),
        "mistakes": map(asdict, list_mistakes(scored)),
    }
    write_tables(folder / "tables", tables, metrics["synthetic"])


def write_tables(folder: Path, tables: Mapping[str, Iterable[Row]], synthetic: bool) -> None:
    for name, rows in tables.items():
        write_rows(folder / f"{name}.csv", [row | {"synthetic": synthetic} for row in rows])


def scalars(figures: Row) -> Row:
    """The entries that are single numbers or names."""
    return {k: own for k, own in figures.items() if k not in _NESTED and not isinstance(own, dict | list)}


def ends(name: str, score: Row | None) -> Row:
    """The two columns of a score's interval."""
    return {f"{name}_{end}": score and score[end] for end in ("low", "high")}


def with_ends(figures: Row, *names: str) -> Row:
    """Three columns for each of these scores: its value and its interval."""
    row: Row = {}
    for name in names:
        row |= {name: figures[name] and figures[name]["value"]} | ends(name, figures[name])
    return row


def _scores(test: Row) -> Iterator[Row]:
    bounds = {"balanced_accuracy": test["interval"], "accuracy": test["accuracy_interval"]}
    figures = {key: bounds.get(key) or {"value": value} for key, value in scalars(test).items()}
    for section in ("baseline", "watched", "referral", "calibration"):
        for key, own in (test[section] or {}).items():
            if isinstance(own, float) or (isinstance(own, dict) and "value" in own):
                figures[f"{section}_{key}"] = own if isinstance(own, dict) else {"value": own}
    for key, own in figures.items():
        yield {"score": key} | {column: own.get(column) for column in ("value", "low", "high")}
