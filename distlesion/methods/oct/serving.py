"""Answers the server's requests with an OCT model. One without a U-Net takes features instead of scans."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict

import numpy as np
from fastapi import HTTPException

from distlesion.core.errors import UserError
from distlesion.data.images import BadImage, list_pages, read_page
from distlesion.ensemble.trust import UNFAMILIAR
from distlesion.methods.oct import plots
from distlesion.methods.oct.explain import explain_case
from distlesion.methods.oct.familiarity import MISSING, OTHER_PITCH, OUT_OF_RANGE, ScanFeatures
from distlesion.methods.oct.features import Pitch
from distlesion.methods.oct.queries import pitch_for
from distlesion.methods.oct.saving import load_model
from distlesion.methods.oct.scans import Scan, read_number
from distlesion.methods.oct.settings import OctServeConfig
from distlesion.runs.folder import RunFolder
from distlesion.serving.about import describe_model, name_all
from distlesion.serving.messages import Answer, Effect, Input, Limits, Model, Shap
from distlesion.serving.uploads import Refused, Upload

MEGAPIXELS = 4  # the limit both before and after resampling, since the U-Net takes a whole scan at once
PITCH_UNIT = "\N{MICRO SIGN}m per pixel"
PITCH_RANGE = (0.001, 10_000)
PITCHES = {"axial_pitch": "Axial pitch, downwards", "lateral_pitch": "Lateral pitch, across"}
DOUBTS = {
    UNFAMILIAR: "The picture is unlike the scans that the model knows. It may be from another scanner.",
    OTHER_PITCH: "The pixel pitch is far from that of the scans that the model knows. Check the pitch.",
    MISSING: "Measurements that the model needs are missing.",
    OUT_OF_RANGE: "A measurement is far outside the range that the model knows. Check it and its unit.",
}


class Scans:
    def __init__(self, folder: RunFolder, config: OctServeConfig, limits: Limits) -> None:
        self._oct = model = load_model(folder)
        self._extractor = model.extractor(folder, config.device)
        self._measure = self._extractor.load()
        oct, pitch = model.config.oct, asdict(pitch_for(model.config.oct, config.oct))
        titles = folder.read_titles().with_setting(config.titles, [*model.classes, *oct.features])
        takes = "OCT scans" if model.working_pitch else "measurements"
        if model.working_pitch:
            limits = limits.model_copy(update={"megapixels": min(limits.megapixels, MEGAPIXELS)})
            asked = {} if oct.unit == "pixel" else pitch
            inputs = [
                Input(
                    name=name,
                    title=PITCHES[name],
                    of="scanner",
                    unit=PITCH_UNIT,
                    required=True,
                    default=default,
                    range=PITCH_RANGE,
                )
                for name, default in asked.items()
            ]
        else:
            limits = limits.model_copy(update={"images": 0})
            inputs = [
                Input(name=name, title=titles.name(name), unit=unit) for name, unit in oct.units.items()
            ]
        self.model = Model(
            about=describe_model(
                folder, takes if model.working_pitch else "measurements of OCT scans", titles, model.trust
            ),
            takes=takes,
            classes=model.classes,
            titles=name_all(titles, [*model.classes, *oct.features, *oct.structures]),
            inputs=inputs,
            refers=model.reasons,
            doubts=DOUBTS,
            combines=False,
            heat_maps=False,
            synthetic=model.synthetic,
            limits=limits,
            legend=plots.colours(oct) if model.working_pitch else {},
        )

    def __call__(self, uploads: Sequence[Upload], cells: Mapping[str, str], explain: bool) -> list[Answer]:
        numbers = {own.name: _number(own, cells.get(own.name, "")) for own in self.model.inputs}
        inputs = {name: f"{value:g}" for name, value in numbers.items() if not math.isnan(value)}
        if not self._oct.working_pitch:
            if not inputs:
                raise HTTPException(422, "There is no measurement; give at least one.")
            return [self._answer("", ScanFeatures(list(numbers.values())), inputs)]
        pitch, answers = Pitch(*numbers.values()) if numbers else Pitch(1, 1), list[Answer]()
        for upload in uploads:
            room = self.model.limits.images - len(answers)
            try:
                answers += self._pages(upload, pitch, inputs, explain, room)
            except BadImage as error:
                raise upload.refusal(error) from None
        return answers

    def combine(self, answers: Sequence[Answer]) -> Answer:
        raise Refused("An OCT model answers for each scan alone; leave out per=lesion.")

    def _pages(
        self, upload: Upload, pitch: Pitch, inputs: dict[str, str], explain: bool, room: int
    ) -> Iterator[Answer]:
        limits, pages = self.model.limits, list_pages(upload.data)
        if len(pages) > room:
            raise upload.refusal(
                f"a request may hold at most {limits.images} scans, counting each page; split the file", 413
            )
        for number, page in enumerate(pages, 1):
            upload.check_size(limits, page)
            height, width = read_page(upload.data, page).size[::-1] * np.array(self._extractor.zoom(pitch))
            if max(height, 64) * max(width, 64) > MEGAPIXELS * 10**6:  # the U-Net pads a thin scan
                raise BadImage("at this pitch it is too large a piece of skin; check the pitch, or crop it")
            measured = self._measure(Scan(upload.name, (upload.data, page), pitch), None)
            if np.isnan(measured.features.values).all():
                raise BadImage("it has nothing to measure; check that it is an OCT scan, and its pitch")
            answer = self._answer(upload.name, measured.features, inputs)
            answer.page = number if len(pages) > 1 else None
            if explain:
                answer.overlay = plots.overlay(measured.pixels, measured.masks, pitch, self._oct.config.oct)
            yield answer

    def _answer(self, name: str, features: ScanFeatures, inputs: dict[str, str]) -> Answer:
        model, oct = self._oct, self._oct.config.oct
        found = model.predict([name], [features])
        if error := found.errors[0]:
            raise HTTPException(500, f"There is no answer, as {error}.")
        answer, case = Answer.of(found, name, inputs, DOUBTS), explain_case(model, name, features, None)
        effects = [
            Effect(
                feature=step.feature,
                unit=oct.units[step.feature],
                value=step.value,
                low=step.low,
                high=step.high,
                shap=step.effect,
            )
            for step in case.steps
        ]
        answer.shap = Shap(rival=case.rival, reference=case.reference, base=case.base, effects=effects)
        return answer


def _number(own: Input, cell: str) -> float:
    """Reads a form field. A required one is a pitch, and an optional one is a feature."""
    try:
        value = read_number(cell, own.name) if cell or own.default is None else own.default
    except UserError as error:
        raise Refused(str(error), field=own.name) from None
    low, high = PITCH_RANGE
    if own.required and not low <= value <= high:
        raise Refused(f"Give {own.name} in micrometres per pixel, from {low} to {high}.", field=own.name)
    return value
