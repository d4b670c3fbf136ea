"""Tells a clinician which model answers, what it learnt from, how well it did, and what its limits are."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from distlesion.core.errors import UserError
from distlesion.core.words import listed
from distlesion.data.titles import Titles
from distlesion.ensemble.trust import Trust
from distlesion.runs.folder import RunFolder, read_json
from distlesion.serving.messages import About, ClassRecord, Score, Title

Json = dict[str, Any]
FEW = 20  # with fewer test rows than this, a class's score says little
LIMITATIONS = (
    "It knows only its own classes, and answers with one of them even for a condition that is none of them.",
    "Its scores hold for cases like those of its test. With other clinics, devices, skin types or ages, "
    "it may do much worse.",
    "It does not always notice a wrong or poor picture.",
    "Its percentages treat all classes as equally common, so they overstate the chance of a rare one.",
)


def name_all(titles: Titles, codes: Iterable[str]) -> dict[str, Title]:
    return {code: Title(name=titles.name(code), code=titles.code(code)) for code in codes}


def describe_model(folder: RunFolder, takes: str, titles: Titles, trust: Trust) -> About:
    """`takes` is the kind of image, for a model that does not know it more exactly."""
    about = About(
        name=(folder.path.resolve() if isinstance(folder.path, Path) else folder.path).name,
        id=hashlib.sha256(folder.model.read_bytes()).hexdigest()[:8],
        made_for=takes,
        learnt_from="data that is not on record",
        tested_on="",
        scores=[],
        classes={},
        limitations=list(LIMITATIONS),
    )
    try:
        metrics = read_json(folder.metrics)
        run, test = metrics["run"], metrics["test"]
        learnt = run["counts"]["train"]
        classes = {
            name: ClassRecord(learnt=learnt.get(name, 0), tested=own["count"], correct=own["correct"])
            for name, own in test["per_class"].items()
        }
        recorded = {
            "made_for": run.get("image_kind") or takes,
            "learnt_from": _source(metrics),
            "tested_on": f"{test['images']:,} {trust.per}s that it had not learnt from",
            "scores": list(_scores(test, trust, titles)),
            "classes": classes,
            "limitations": [*LIMITATIONS, *_limitations(metrics, classes, trust, titles)],
        }
    except (FileNotFoundError, AttributeError, LookupError, TypeError, ValueError, UserError):
        lost = "How well it does is unknown, as its metrics.json is missing or damaged."
        recorded = {"limitations": [lost, *LIMITATIONS]}
    return about.model_copy(update=recorded)


def _source(metrics: Json) -> str:
    def images(count: int, data: str | None) -> str:
        kind = "synthetic images" if metrics["synthetic"] else "images"
        return f"{count:,} {kind}" + (f" of {data}" if data else "")

    run = metrics["run"]
    own = images(sum(run["counts"]["train"].values()), run.get("data"))
    if first := metrics.get("adapted", {}).get("first"):
        return f"{first['data'] or 'other data'}, and was then adapted to {own}"
    return own


def _scores(test: Json, trust: Trust, titles: Titles) -> Iterator[Score]:
    referral = test.get("referral") or {}
    spans = {}
    if "others_sensitivity" in referral:  # version 0.4.0 scored a rule that no longer applies
        for key, codes in (("sensitivity", trust.watched), ("others_sensitivity", trust.others)):
            spans[f"Cases of {listed([*map(titles.name, codes)], 'or')} that it referred"] = referral[key]
        spans["Of the other cases, those that it did not refer"] = trust.fitted and referral["specificity"]
    spans["Right class, on average over the classes (balanced accuracy)"] = test["interval"]
    return (Score(title=title, **span) for title, span in spans.items() if span)


def _limitations(
    metrics: Json, classes: dict[str, ClassRecord], trust: Trust, titles: Titles
) -> Iterator[str]:
    run = metrics["run"]
    if not run.get("image_kind") and not metrics["synthetic"]:
        yield "The exact kind of image that it learnt from is not on record. Ask whoever trained it."
    if few := [titles.name(name) for name, own in classes.items() if own.tested < FEW]:
        which = "each class" if len(few) == len(classes) else listed(few)
        yield f"It was tested on fewer than {FEW} examples of {which}, so those scores are uncertain."
    if run["protocol"] == "paper":
        yield "It was tested only on lesions with one image, which makes its scores look better."
