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
    """`metrics["test"]` is from `assess`."""
    test, classes = metrics["test"], metrics["classes"]
    tables = {
        "scores": _scores(test),
        "classes": (
            {"class": name} | scalars(own) | ends("recall", own["interval"])
            for name, own in test["per_class"].items()
        ),
        "confusion": (
            {"label": label, "prediction": prediction, "images": count}
            for label, counts in zip(classes, test["confusion"], strict=True)
            for prediction, count in zip(classes, counts, strict=True)
        ),
        "calibration": _calibration(test["calibration"]) if test["calibration"] else [],
        "subgroups": (
            {"field": field, "value": value} | _subgroup(own)
            for field, values in test["subgroups"].items()
            for value, own in values.items()
        ),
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


def _calibration(calibration: Row) -> Iterator[Row]:
    for stage, own in (("before", calibration["before"]), ("after", calibration)):
        for confidence, accuracy in zip(own["confidence"], own["accuracy"], strict=True):
            yield {"stage": stage, "confidence": confidence, "accuracy": accuracy}


def _subgroup(own: Row) -> Row:
    row = {"images": own["images"], "groups": own["groups"], "classes": len(own["counts"])}
    row |= with_ends(own, "balanced_accuracy") | {"whole_set": own["whole_set"]} | with_ends(own, "accuracy")
    row["watched_images"] = own["sensitivity"]["images"] if own["sensitivity"] else 0
    return row | with_ends(own, "sensitivity", "referred")
