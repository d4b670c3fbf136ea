"""A heat map for each mistake that cases.html shows."""

from collections.abc import Callable, Sequence

import numpy as np

from distlesion.data.pictures import data_uri, paint, photo
from distlesion.inference.explainer import Question
from distlesion.reporting.cases import MISTAKE_SIDE, Evidence
from distlesion.reporting.mistakes import Mistake

KEY = "The heat runs from purple to yellow, its peak. No network saw the darkened parts."
NO_HEAT = "No part of this image speaks for the predicted class, so there is no heat map."


def map_mistakes(
    question: Callable[[Mistake], Question],
    explain: Callable[[list[Question]], np.ndarray],
    mistakes: Sequence[Mistake],
) -> list[Evidence]:
    """With its first two arguments, an `Illustrate`. If this fails, the results are kept without the maps."""
    try:
        questions = list(map(question, mistakes))
        return [_painted(own, planes) for own, planes in zip(questions, explain(questions), strict=True)]
    except Exception as error:
        return [Evidence(note=f"There is no heat map, since making it failed: {reason(error)}")] * len(
            mistakes
        )


def reason(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2] or type(error).__name__


def _painted(question: Question, planes: np.ndarray) -> Evidence:
    if not planes[0].any():
        return Evidence(note=NO_HEAT)
    picture = photo(question.read(), MISTAKE_SIDE, enlarge=False)
    return Evidence({"Heat map of the wrong answer": data_uri(paint(picture, planes))}, KEY)
