"""Answers for photos, from an ensemble."""

import io
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from PIL import Image

from distlesion.core.errors import UserError, nearest
from distlesion.data.field_values import pick, unusable
from distlesion.data.names import column_key
from distlesion.data.pictures import data_uri, paint, photo
from distlesion.ensemble.lesions import by_lesion
from distlesion.ensemble.predictions import Predictions
from distlesion.ensemble.trust import UNFAMILIAR
from distlesion.inference.explainer import Explainer, Question
from distlesion.inference.prediction import Predictor
from distlesion.runs.folder import RunFolder
from distlesion.serving.about import describe_model, name_all
from distlesion.serving.messages import Answer, Input, Limits, Model
from distlesion.serving.uploads import Refused, Upload
from distlesion.settings.verbs import ServeConfig

SIDE = 512
FITTED_PER = {
    "image": "Its thresholds and scores are for single photos, not for several together.",
    "lesion": "Its thresholds and scores are for a lesion's photos together, not for one of them alone.",
}
DOUBTS = {
    UNFAMILIAR: "The picture is unlike those that the model knows. It may be another kind of picture, "
    "a poor one, or an unusual lesion."
}


class Photos:
    def __init__(self, folder: RunFolder, config: ServeConfig, limits: Limits) -> None:
        self._predictor = predictor = Predictor(folder, config)
        self._explainer = Explainer(predictor)
        self._encoders = predictor.model.field_encoders
        trust, titles = (
            predictor.model.trust,
            folder.read_titles().with_setting(config.titles, predictor.classes),
        )
        self.model = Model(
            about=describe_model(folder, "photographs of skin lesions", titles, trust),
            takes="photos",
            classes=predictor.classes,
            titles=name_all(titles, predictor.classes),
            inputs=[self._input(name) for name in predictor.fields],
            refers=trust.reasons(predictor.classes),
            doubts=DOUBTS,
            combines=True,
            heat_maps=config.heat_maps,
            synthetic=predictor.synthetic,
            limits=limits,
        )
        self.model.about.limitations.append(FITTED_PER[trust.per])
        # Loads the networks, so that a damaged one stops the command and not the first request.
        Image.new("RGB", (64, 64), "grey").save(blank := io.BytesIO(), "PNG")
        if error := predictor.predict([blank.getvalue()]).errors[0]:
            raise UserError(f"{folder.path} cannot predict a plain picture: {error}.")

    def __call__(self, uploads: Sequence[Upload], cells: Mapping[str, str], explain: bool) -> list[Answer]:
        fields = self._fields(cells)
        return [self._answer(upload, fields, explain) for upload in uploads]

    def combine(self, answers: Sequence[Answer]) -> Answer:
        files, scores = [own.file for own in answers], [own.unfamiliarity for own in answers]
        found = Predictions(
            files,
            self.model.classes,
            np.array([list(own.probabilities.values()) for own in answers]),
            [None] * len(answers),
            self._predictor.model.trust,
            None if None in scores else np.array(scores),
        )
        return Answer.of(by_lesion(found, [""] * len(answers)), "", answers[0].inputs, DOUBTS)

    def _answer(self, upload: Upload, fields: dict[str, str], explain: bool) -> Answer:
        """One image at a time, so that only one is ever in memory at its full size."""
        upload.check_size(self.model.limits)
        found = self._predictor.predict([upload.data], [fields])
        if error := found.errors[0]:
            raise upload.refusal(error)
        answer = Answer.of(found, upload.name, fields, DOUBTS)
        if explain:
            answer.picture = data_uri(picture := photo(upload.data, SIDE))
            if self.model.heat_maps and not answer.doubts:
                (planes,) = self._explainer([Question.about(found, 0, partial(bytes, upload.data), fields)])
                answer.heat_map = data_uri(paint(picture, planes)) if planes.any() else None
        return answer

    def _input(self, name: str) -> Input:
        choices = sorted({choice for own in self._encoders for choice in own.categories.get(name, ())})
        title, key = name.replace("_", " ").capitalize(), column_key(name)
        if key == "age":
            return Input(name=name, title=title, unit="years", range=(1, 120))
        return Input(
            name=name, title=title, of="patient" if key == "sex" else "lesion", choices=choices or None
        )

    def _fields(self, cells: Mapping[str, str]) -> dict[str, str]:
        """The fields as training spelt them. A value that the model would ignore is refused."""
        fields: dict[str, str] = {}
        for own in self.model.inputs:
            name, column = own.name, {own.name: [own.name]}
            value = pick(cells, column)
            if unusable(cells, column) or (value and not any(e.known([value])[0] for e in self._encoders)):
                number = "give an age from 1 to 120." if own.unit else "give a number."
                remedy = nearest(cells[name], own.choices) if own.choices else number
                raise Refused(f"{name} cannot be '{cells[name]}'; {remedy}", field=name)
            fields |= value
        return fields
