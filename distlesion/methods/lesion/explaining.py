"""Heat maps for a run's report, and for `predict --explain`."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from distlesion.core.display import Display
from distlesion.core.errors import UserError
from distlesion.core.files import write_text
from distlesion.data.dataset import Dataset, Source
from distlesion.data.images import BadImage, decode, read_file
from distlesion.data.outlines import mask_for
from distlesion.data.pictures import data_uri, paint, photo
from distlesion.data.splits import SplitRow
from distlesion.ensemble.predictions import Predictions
from distlesion.inference.explainer import BATCH, Explainer, NetworkExplainer, Question
from distlesion.inference.heat_maps import CANVAS, Cam, on_canvas
from distlesion.inference.model import SavedNetwork
from distlesion.inference.prediction import KEPT_BYTES
from distlesion.methods.lesion.heat_section import (
    Case,
    HeatSection,
    Maps,
    draw_sample,
    member_planes,
    summarise_heat,
)
from distlesion.methods.lesion.members import networks_by_member
from distlesion.methods.lesion.mistake_maps import map_mistakes, reason
from distlesion.methods.lesion.saving import saved_network
from distlesion.reporting.pages import render_page
from distlesion.workflow.destination import check_page
from distlesion.workflow.unrecorded import is_our_page

if TYPE_CHECKING:
    from distlesion.auditing.audit import Audit
    from distlesion.inference.prediction import Predictor
    from distlesion.methods.lesion.ensembling import Outcome
    from distlesion.methods.lesion.specs import ClassifierSpec
    from distlesion.runs.folder import RunFolder
    from distlesion.workflow.command import Command

REPORT_SIDE, PAGE_SIDE = 450, 600  # of the pictures
PAGE_IMAGES = 200


def explain_run(
    command: Command, specs: Sequence[ClassifierSpec], dataset: Dataset, audit: Audit, outcome: Outcome
) -> HeatSection | None:
    """If this fails, the report lacks its heat maps, and the rest of the run is kept."""
    if not command.config.report.explained:
        return None
    try:
        return _explain_run(command, specs, dataset, audit, outcome)
    except Exception as error:
        command.display.say(f"The report has no heat maps, since making them failed: {reason(error)}")
        return HeatSection({"error": reason(error)})


def _explain_run(
    command: Command, specs: Sequence[ClassifierSpec], dataset: Dataset, audit: Audit, outcome: Outcome
) -> HeatSection:
    config, run, classes, rows = command.config, command.run, dataset.split.classes, outcome.rows["test"]
    masks = {sample.image: sample.mask for sample in audit.samples if sample.mask}
    networks = [saved_network(spec, run, len(classes), []) for spec in specs]
    asker = _Asker(run)

    def question(image: str, prediction: str) -> Question:
        source = dataset.sources[image]
        return Question(source.file.read, classes.index(prediction), source.fields, source.outline)

    def ask(questions: list[Question]) -> Maps:
        found = _ask_all(command, asker, networks, questions)
        return {
            member: [(found[spec.name], spec.members.index(member)) for spec in folds]
            for member, folds in networks_by_member(specs).items()
        }

    def ask_ensemble(questions: list[Question]) -> np.ndarray:
        weighted = (outcome.weights[member] * member_planes(own) for member, own in ask(questions).items())
        return np.asarray(sum(weighted))

    def picture(row: SplitRow) -> Image.Image:
        return photo(dataset.sources[row.image].file.read(), REPORT_SIDE, enlarge=False)

    predicted = outcome.predictions.probabilities[-len(rows) :].argmax(1)
    cases = [
        Case(rows[n], classes[predicted[n]], _mask(dataset.sources[rows[n].image], masks.get(rows[n].image)))
        for n in draw_sample(rows, masks, config.report.explained, config.seed)
    ]
    maps = ask([question(case.row.image, case.prediction) for case in cases])
    if not config.report.images:
        return summarise_heat(cases, maps, outcome.weights, None)
    illustrate = partial(map_mistakes, lambda own: question(own.image, own.prediction), ask_ensemble)
    return replace(summarise_heat(cases, maps, outcome.weights, picture), illustrate=illustrate)


def _ask_all(
    command: Command, asker: _Asker, networks: list[SavedNetwork], questions: list[Question]
) -> dict[str, list[Cam]]:
    """Each network's maps. Images are divided among the cores if there are few networks."""
    cores = max(1, command.devices.cpus)
    pieces = math.ceil(cores / len(networks))
    size = BATCH * min(2, math.ceil(len(questions) / (BATCH * pieces)))  # Ctrl-C waits for a task to end
    starts = range(0, len(questions), size)
    tasks = [
        (saved, start, questions[start : start + size])
        for side_by_side in batched(networks, cores)
        for start in starts
        for saved in side_by_side
    ]
    found: dict[tuple[str, int], list[Cam]] = {}
    command.display.progress("Heat maps", 0, len(tasks))
    for key, cams in command.executor.map_briefly(asker, tasks):
        found[key] = cams
        command.display.progress("Heat maps", len(found), len(tasks))
    return {saved.name: [cam for start in starts for cam in found[saved.name, start]] for saved in networks}


class _Asker:
    """Keeps the last KEPT_BYTES of networks for further tasks. Only one thread at a time has each."""

    def __init__(self, run: RunFolder) -> None:
        self._run, self._idle = run, dict[str, NetworkExplainer]()

    def __call__(self, task: tuple[SavedNetwork, int, list[Question]]) -> tuple[tuple[str, int], list[Cam]]:
        saved, start, questions = task
        network = self._idle.pop(saved.name, None) or NetworkExplainer(self._run, saved, "cpu")
        cams = network(questions)
        self._idle[saved.name], room = network, KEPT_BYTES
        for name, kept in reversed(self._idle.copy().items()):
            if (room := room - kept.size) < 0:
                self._idle.pop(name, None)
        return (saved.name, start), cams


def _mask(source: Source, path: Path | None) -> np.ndarray | None:
    """A mask that is unreadable or empty counts as none."""
    try:
        mask = on_canvas(mask_for(decode(source.file.read(), CANVAS), read_file(path))) if path else None
    except BadImage:
        return None
    return mask if mask is not None and mask.any() else None


def heat_pages(out: Path | None, images: int) -> list[Path]:
    """The pages' paths, beside the CSV file. They may replace earlier pages, and no other file."""
    if out is None:
        raise UserError("Heat maps are written beside the predictions; give `out` too.")
    stem, count = out.name.removesuffix(".csv"), math.ceil(images / PAGE_IMAGES)
    pages = [out.with_name(f"{stem}.page{n + 1}.html" if n else f"{stem}.html") for n in range(count)]
    for page in pages:
        check_page(page)
    return pages


def explain_files(
    predictor: Predictor,
    files: Sequence[Path],
    fields: Sequence[Mapping[str, str]],
    predictions: Predictions,
    pages: Sequence[Path],
) -> None:
    explainer, referrals, answers = Explainer(predictor), predictions.referrals, predictions.predictions
    for stale in pages[0].parent.iterdir():
        if re.fullmatch(rf"{re.escape(pages[0].stem)}\.page\d+\.html", stale.name) and is_our_page(stale):
            stale.unlink()
    with Display() as display:
        for number, page in enumerate(pages):
            display.progress("Heat maps", number, len(pages))
            rows = range(len(files))[number * PAGE_IMAGES : (number + 1) * PAGE_IMAGES]
            good = [row for row in rows if answers[row] is not None]
            questions = [Question.about(predictions, n, partial(_read, files[n]), fields[n]) for n in good]
            pictures = {}
            for row, question, planes in zip(good, questions, explainer(questions), strict=True):
                picture = photo(question.read(), PAGE_SIDE)
                pictures[row] = data_uri(picture), data_uri(paint(picture, planes)) if planes.any() else None
            text = render_page(
                "heat_page.html",
                package="distlesion.methods.lesion",
                rows=rows,
                files=files,
                predictions=predictions,
                probabilities={
                    n: dict(zip(predictions.classes, predictions.probabilities[n], strict=True)) for n in good
                },
                referrals=referrals,
                pictures=pictures,
                pages=pages,
                page=page,
                synthetic=predictor.synthetic,
                titles=predictor.folder.read_titles(),
            )
            write_text(page, text)
        display.say(f"{pages[0]} has the heat maps.")


def _read(file: Path) -> bytes:
    try:
        return read_file(file)
    except BadImage as error:
        raise UserError(f"{file} changed after it was predicted ({error}); run this again.") from None
