"""The similar training images and the doubted labels of cases.html."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from distlesion.auditing.duplicates.embedding import BACKBONE
from distlesion.auditing.duplicates.scan import scan
from distlesion.auditing.duplicates.workspace import workspace
from distlesion.auditing.neighbours import find_neighbours
from distlesion.data.manifest import Sample
from distlesion.data.splits import Split, SplitRow
from distlesion.ensemble.predictions import Predictions
from distlesion.reporting.cases import render_cases
from distlesion.reporting.doubts import list_doubts
from distlesion.reporting.scored import Scored
from distlesion.settings.schema import ReportConfig

CLASSES = ["mel", "nv"]


def scored(*rows):
    """A row is an image, its lesion, its label, and the probability of mel."""
    samples = [Sample(image, Path(), label, lesion) for image, lesion, label, _ in rows]
    probabilities = np.array([[row[3], 1 - row[3]] for row in rows])
    predictions = Predictions([row[0] for row in rows], CLASSES, probabilities, [None] * len(rows))
    return Scored(samples, [lesion or image for image, lesion, *_ in rows], predictions)


def doubted(rows):
    return [own.image for own in list_doubts(rows, ["test"] * len(rows.samples))]


USUAL = [(f"{label}{n}", None, label, p) for label, p in (("mel", 0.9), ("nv", 0.1)) for n in range(20)]


def test_labels_are_doubted_by_lesion_and_the_worst_first():
    rows = scored(
        *USUAL,
        ("unsure", None, "nv", 0.7),
        ("wrong", None, "mel", 0.02),
        ("plainly wrong", None, "nv", 0.999),
        ("blurred", "lesion", "mel", 0.001),
        ("sharp", "lesion", "mel", 0.95),
    )
    assert doubted(rows) == ["plainly wrong", "wrong"]
    # Probabilities for another mix of classes give the same list.
    shifted = rows.predictions.probabilities * [1, 30]
    predictions = replace(rows.predictions, probabilities=shifted / shifted.sum(1, keepdims=True))
    assert doubted(replace(rows, predictions=predictions)) == ["plainly wrong", "wrong"]


def test_a_model_that_knows_nothing_doubts_no_rare_label():
    assert doubted(scored(("rare", None, "mel", 0.5), *((str(n), None, "nv", 0.5) for n in range(99)))) == []


@pytest.fixture
def pictures(tmp_path):
    """Samples and rows of plain colours. The first is a test row, and the next two show one lesion."""
    reds = {"asked": 200, "near": 198, "retake": 196, "second": 180, "third": 160, "far": 20, "farther": 10}
    files = [tmp_path / f"{name}.png" for name in reds]
    for file, red in zip(files, reds.values(), strict=True):
        Image.new("RGB", (40, 30), (red, 90, 220 - red)).save(file)
    with workspace() as work:
        digests = [own.digest for own in scan(files, None, work)]
    return {
        SplitRow(name, "nv", name.replace("retake", "near"), "train" if n else "test", None, digest): file
        for n, (name, file, digest) in enumerate(zip(reds, files, digests, strict=True))
    }


def test_the_page_has_a_mistakes_most_similar_training_images_and_the_doubts(pictures):
    rows = scored(*USUAL, ("asked", None, "nv", 0.999))
    rows.samples[-1] = replace(rows.samples[-1], path=next(iter(pictures.values())))
    shown = {"split": Split(list(pictures)), "doubts": list_doubts(rows, ["test"] * 41)}
    mistakes, doubts = render_cases(rows, ReportConfig(), True, **shown).split('id="doubts"')
    assert re.findall(r"<small>(\w+)</small></figcaption>", mistakes) == ["near", "second", "third"]
    assert re.findall(r'<img src="data:[^"]+" alt="(\w+)"', doubts) == ["asked"]
    assert "<img" not in render_cases(rows, ReportConfig(images=False), True, **shown)


def test_the_audits_embeddings_decide_where_it_has_made_them(pictures, tmp_path, monkeypatch):
    monkeypatch.setenv("DISTLESION_CACHE", str(tmp_path / "cache"))
    asked, *among = pictures
    assert find_neighbours([asked], among) == {}  # nothing is cached
    angles = [0, 3, 4, 5, 0.9, 0.4, 0.1]
    vectors = np.stack([np.cos(angles), np.sin(angles)], 1).astype(np.float16)
    with workspace() as work:
        work.remember(
            BACKBONE, {row.sha256: own.tobytes() for row, own in zip(pictures, vectors, strict=True)}
        )
    assert [row.image for row in find_neighbours([asked], among)["asked"]] == ["farther", "far", "third"]
