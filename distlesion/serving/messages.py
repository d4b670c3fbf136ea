"""The API's JSON responses. Their docstrings and descriptions appear on the OpenAPI page."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import BaseModel, Field

from distlesion.ensemble.predictions import Predictions
from distlesion.ensemble.trust import SEPARATOR, possible, suspicion


class Input(BaseModel):
    """A form field that the model can use."""

    name: str
    title: str
    of: Literal["patient", "lesion", "scanner"] = Field(default="patient", description="What it describes.")
    choices: list[str] | None = Field(default=None, description="Null for a number.")
    unit: str = ""
    required: bool = False
    default: float | None = None
    range: tuple[float, float] | None = Field(default=None, description="The numbers that the page accepts.")


class Limits(BaseModel):
    """The most that one request may hold."""

    images: int
    megabytes: float
    megapixels: float = Field(description="The limit for each image.")


class Title(BaseModel):
    name: str
    code: str = Field(description="The data's own label, or empty if it would only repeat the name.")


class Score(BaseModel):
    """A share of the test rows, with its 95% interval."""

    title: str
    value: float
    low: float | None = None
    high: float | None = None


class ClassRecord(BaseModel):
    learnt: int = Field(description="How many examples of the class it was trained on.")
    tested: int
    correct: int


class About(BaseModel):
    """Which model answers, and how far it can be trusted."""

    name: str = Field(description="The name of its folder.")
    id: str = Field(description="The start of the SHA-256 of its model.json.")
    made_for: str = Field(description="The kind of image.")
    learnt_from: str
    tested_on: str
    scores: list[Score]
    classes: dict[str, ClassRecord]
    limitations: list[str]


class Model(BaseModel):
    about: About
    takes: str = Field(description="Its input: photos, OCT scans, or measurements.")
    classes: list[str]
    titles: dict[str, Title] = Field(description="Readable names of classes, measurements and structures.")
    inputs: list[Input]
    refers: list[str] = Field(default=[], description="Every reason for which it can refer an image.")
    doubts: dict[str, str] = Field(description="In words, each reason that makes an answer unreliable.")
    combines: bool = Field(description="Whether `per=lesion` gives one answer for several images.")
    heat_maps: bool
    synthetic: bool = Field(
        description="True if it was trained on synthetic data. Its answers then mean nothing."
    )
    limits: Limits
    legend: dict[str, str] = Field(default={}, description="OCT: each structure's colour in the overlay.")


class Effect(BaseModel):
    feature: str
    unit: str
    value: float | None
    low: float | None = Field(description="With `high`, the usual range in the reference class.")
    high: float | None
    shap: float


class Shap(BaseModel):
    """`base` and the effects sum to the log-odds of the prediction over the rival class."""

    rival: str
    reference: str
    base: float
    effects: list[Effect]


class Check(BaseModel):
    """A group of classes that must not be missed."""

    classes: list[str]
    probability: float = Field(description="The sum of theirs.")
    threshold: float
    refers: bool = Field(description="True from the threshold up, or if the prediction is in the group.")


class Answer(BaseModel):
    file: str = ""
    page: int | None = Field(default=None, description="The page of a TIFF of several scans, from 1.")
    prediction: str
    probabilities: dict[str, float] = Field(description="They assume that all classes are equally common.")
    referral: str | None = Field(
        default=None,
        description='The reasons, joined by "; ", or "no". Null if the model cannot say that none is needed.',
    )
    checks: list[Check]
    doubts: list[str] = Field(description="Those of the reasons that make the probabilities unreliable.")
    unfamiliarity: float | None = None
    inputs: dict[str, str] = Field(description="The form fields as the model read them.")
    picture: str | None = Field(default=None, description="With `explain`: the image, as a data URI.")
    heat_map: str | None = Field(
        default=None, description="With `explain`: Grad-CAM for the prediction, unless there are doubts."
    )
    overlay: str | None = Field(default=None, description="OCT, with `explain`: the scan and its structures.")
    shap: Shap | None = Field(default=None, description="OCT only.")

    @classmethod
    def of(cls, found: Predictions, file: str, inputs: dict[str, str], doubts: Iterable[str]) -> Self:
        """The answer for the only row of `found`. `doubts` are those that the model can have."""
        referral = (found.referrals or [None])[0] or None
        reasons = f"{SEPARATOR}{referral}{SEPARATOR}"  # not split, as a class's name may hold the separator
        checks = [
            Check(
                classes=names,
                probability=suspicion(found.probabilities, found.classes, names)[0],
                threshold=max(threshold, 0),
                refers=any(f"{SEPARATOR}{possible(name)}{SEPARATOR}" in reasons for name in names),
            )
            for names, threshold in found.trust.groups(found.classes)
        ]
        return cls(
            file=file,
            prediction=str(found.predictions[0]),
            probabilities=dict(zip(found.classes, found.probabilities[0].tolist(), strict=True)),
            referral=referral,
            checks=checks,
            doubts=[own for own in doubts if f"{SEPARATOR}{own}{SEPARATOR}" in reasons],
            unfamiliarity=None if found.unfamiliarity is None else float(found.unfamiliarity[0]),
            inputs=inputs,
        )


class Answers(BaseModel):
    answers: list[Answer]
    lesion: Answer | None = Field(default=None, description="With `per=lesion`: the images' one answer.")
    synthetic: bool


class Refusal(BaseModel):
    detail: str = Field(description="The cause and the remedy.")
    field: str | None = Field(default=None, description="The form field that is at fault.")
    image: int | None = Field(default=None, description="The image that is at fault, counted from 0.")
