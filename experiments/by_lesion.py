"""Ways to combine MILK10k's two images of a lesion, and the macro F1 of the submission.

python experiments/by_lesion.py RUN MILK10K_FOLDER

RUN was trained on that folder. The ways are compared on its validation rows alone. It predicts nothing anew.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from distlesion.core.files import read_csv
from distlesion.ensemble.lesions import Lesions, by_lesion
from distlesion.ensemble.predictions import Predictions
from distlesion.ensemble.prevalence import class_shares
from distlesion.inference.model import SavedModel
from distlesion.inference.submission import write_submission
from distlesion.methods.lesion.members import MemberPredictions
from distlesion.methods.lesion.settings import LesionConfig
from distlesion.methods.lesion.specs import list_classifiers
from distlesion.reporting.intervals import Bootstrap, interval
from distlesion.runs.folder import RunFolder, read_json
from distlesion.workflow.resume import saved_config


def macro_f1(yes: np.ndarray, labels: np.ndarray) -> float:
    """As the official scorer has it: a class that is absent and gets no yes scores 1."""
    truth = labels[:, None] == np.arange(yes.shape[1])
    sizes = yes.sum(0) + truth.sum(0)
    return float(np.where(sizes, 2 * (yes & truth).sum(0) / sizes.clip(1), 1).mean())


def compare_ways(raw: np.ndarray, dermoscopic: np.ndarray, lesions: Lesions, labels: np.ndarray) -> None:
    def weighted(values: np.ndarray, weight: float) -> np.ndarray:
        return lesions.mean(values * np.where(dermoscopic, weight, 1 - weight)[:, None])

    ways = {f"mean, dermoscopy at {weight}": weighted(raw, weight) for weight in (0.5, 0, 0.3, 0.7, 1)}
    ways["geometric mean"] = lesions.mean(np.log(raw.clip(1e-12)))
    bootstrap = Bootstrap(list(lesions.rows))
    draws = [bootstrap.balanced_accuracy(own.argmax(1), labels) for own in ways.values()]
    for name, own in zip(ways, draws, strict=True):
        lead = "{value:+.3f} ({low:+.3f} to {high:+.3f})".format(**interval(own - draws[0]))
        print(f"  {name}: balanced accuracy {own[0]:.3f}, {lead}")


def score_submission(found: Predictions, run: RunFolder, labels: np.ndarray) -> None:
    counts = run.read_counts()
    with tempfile.TemporaryDirectory() as folder:
        weighted = found.reweighted(class_shares(counts, found.classes, found.trust, counts))
        write_submission(file := Path(folder) / "submission.csv", weighted, "milk10k")
        written = np.array([[float(row[name]) for name in found.classes] for row in read_csv(file)])
    ways = {
        "the probabilities as they are": found.probabilities > 0.5,
        "the most probable class": found.probabilities == found.probabilities.max(1, keepdims=True),
        "the submission": written > 0.5,
    }
    for name, yes in ways.items():
        print(f"  macro F1 of {name}: {macro_f1(yes, labels):.3f}")


def main() -> None:
    run, table = RunFolder(sys.argv[1]), Path(sys.argv[2]) / "MILK10k_Training_Metadata.csv"
    about, model = {row["isic_id"]: row for row in read_csv(table)}, SavedModel.load(run)
    config = saved_config(run, LesionConfig)
    config.data.per = "image"
    members = MemberPredictions(list_classifiers(config), run.read_split(), run)
    weights = np.array([read_json(run.metrics)["members"][own.name]["weight"] for own in members.members])
    for part, rows in members.rows.items():
        images, raw = [row.image for row in rows], members.combine(weights, part)[0]
        lesions = Lesions(names := [about[image]["lesion_id"] for image in images])
        labels = np.array(lesions.firsts(members.labels[part]))
        print(f"{len(labels)} {part} lesions")
        if part == "validation":
            dermoscopic = np.array([about[image]["image_type"] == "dermoscopic" for image in images])
            compare_ways(raw, dermoscopic, lesions, labels)
        found = Predictions(images, model.classes, model.trust.calibrate(raw), [None] * len(raw), model.trust)
        score_submission(by_lesion(found, names), run, labels)


if __name__ == "__main__":
    main()
