"""`compare`: runs or evaluations side by side, on the test rows that they share."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np

from distlesion.core.errors import UserError
from distlesion.core.storage import locate
from distlesion.data.titles import Titles
from distlesion.ensemble.trust import is_referred, suspicion
from distlesion.ensemble.watching import malignant_classes
from distlesion.reporting.comparison import Answers, compare_answers
from distlesion.reporting.comparison_page import comparison_tables, comparison_values
from distlesion.reporting.files import write_report
from distlesion.reporting.pages import render_page
from distlesion.reporting.tables import write_tables
from distlesion.runs.folder import RunFolder, write_json
from distlesion.settings.verbs import CompareConfig
from distlesion.workflow.destination import check_results_folder
from distlesion.workflow.method import Method, Metrics, Paths
from distlesion.workflow.pairing import Contender, check_apart, read_contender, share_rows


def compare_results(
    paths: Paths, out: Path, config: CompareConfig, method_of: Callable[[RunFolder], Method]
) -> Metrics:
    """Returns the content of metrics.json."""
    named = zip(_names(paths, config.names), paths, strict=True)
    check_results_folder(out, "compare", "shared_rows")
    contenders = [read_contender(name, path, method_of) for name, path in named]
    doubts = check_apart(contenders)
    shared, first = share_rows(contenders), contenders[0]
    titles = Titles(first.provenance.titles).with_setting(config.titles, first.metrics["classes"])

    labels, serious = [first.rows[n]["label"] for n in shared.rows[0]], _must_not_miss(first.metrics)
    answers = {
        own.name: _answers(own, rows, classes, serious)
        for own, rows, classes in zip(contenders, shared.rows, shared.classes, strict=True)
    }
    figures = compare_answers(answers, labels, shared.groups, serious, _repeats(contenders))
    for own in contenders:
        facts = {"kind": own.provenance.kind, "recipe": own.provenance.recipe, "per": own.per}
        figures["results"][own.name] |= facts | {"folder": str(own.folder.path), "test_rows": len(own.rows)}
    metrics: Metrics = figures | {
        "per": shared.per,
        "shared_rows": len(labels),
        "groups": len(set(shared.groups)),
        "counts": dict(sorted(Counter(labels).items())),
        "must_not_miss": serious,
        "settings": _differing(contenders),
        "notes": doubts + shared.notes,
        "synthetic": any(own.metrics["synthetic"] for own in contenders),
    }
    write_json(out / "metrics.json", metrics)  # first, because `check_results_folder` looks for it
    write_tables(out / "tables", comparison_tables(metrics), metrics["synthetic"])
    private = {key for own in contenders for key, each in own.provenance.settings.items() if each.private}
    values = comparison_values(metrics, answers, labels, titles, private)
    write_report(out / "report.html", partial(render_page, "comparison.html"), values)
    return metrics


def _names(paths: Paths, given: list[str]) -> list[str]:
    """A folder's name is free text, which no report shows unless the user gives it."""
    if len(paths) < 2:
        raise UserError("There is nothing to compare; give two or more runs or evaluations.")
    if twice := [path for path, count in Counter(str(locate(own)) for own in paths).items() if count > 1]:
        raise UserError(f"{twice[0]} is given twice; give each result once.")
    if given and not len(paths) == len(given) == len(set(filter(str.strip, given))):
        raise UserError(f"names cannot be {given}; give {len(paths)} different names, one for each result.")
    return given or [ascii_uppercase[n % 26] + str(n // 26 or "") for n in range(len(paths))]


def _must_not_miss(metrics: Metrics) -> list[str]:
    reasons = (metrics["test"].get("referral") or {}).get("reasons", ())
    named = {*malignant_classes(metrics["classes"]), *(name for own in reasons for name in own["classes"])}
    return [name for name in metrics["classes"] if name in named]


def _answers(own: Contender, rows: list[int], classes: dict[str, str], serious: list[str]) -> Answers:
    """`classes` has the first result's name for each shared label. Any other class is judged by its name."""
    taken, known = [own.rows[n] for n in rows], own.metrics["classes"]
    others = {*serious, *_must_not_miss(own.metrics)}
    risky = [name for name in known if (classes[name] in serious if name in classes else name in others)]
    referrals = [row.get("referral") for row in taken]
    return Answers(
        np.array([classes.get(row["prediction"], "") for row in taken]),
        suspicion(own.probabilities[rows], known, risky),
        np.array(list(map(is_referred, referrals))) if all(referrals) else None,
    )


def _differing(contenders: Sequence[Contender]) -> dict[str, dict[str, Any]]:
    """Each such setting's values, by result. A run has none for `evaluate`, and an export none at all."""
    found: dict[str, dict[str, Any]] = {}
    for own in contenders:
        for key, setting in own.provenance.settings.items():
            found.setdefault(key, {})[own.name] = setting.value
    return {key: own for key, own in found.items() if len(set(map(_exact, own.values()))) > 1}


def _repeats(contenders: Sequence[Contender]) -> list[dict[int, str]]:
    """The sets of results that differ only in their seed, each as the results' names by seed."""
    found: dict[str, dict[int, str]] = {}
    for own in contenders:
        rest = {key: setting.value for key, setting in own.provenance.settings.items() if setting.matters}
        if (seed := rest.pop("seed", None)) is not None:
            found.setdefault(_exact([own.per, rest]), {}).setdefault(seed, own.name)
    return [names for names in found.values() if len(names) > 1]


def _exact(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
