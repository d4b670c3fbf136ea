"""CPU seconds of the stages after training, for 96 made-up members and 25,000 images in each part.

python experiments/ensembling_speed.py
"""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from distlesion.config import load_recipe
from distlesion.data.manifest import Sample
from distlesion.ensemble.combine import fit_ensemble
from distlesion.ensemble.trust import fit_trust
from distlesion.inference.table import Predictions
from distlesion.reporting.assessment import assess
from distlesion.reporting.scored import Scored
from distlesion.reporting.summary import Rows, summarise
from distlesion.training.units import list_units

IMAGES, CLASSES = 25_000, ["akiec", "bcc", "bkl", "df", "mel", "nv", "scc", "vasc"]


def timed(title: str, function: Callable, *arguments: object):
    start, result = time.process_time(), function(*arguments)
    print(f"{title}: {time.process_time() - start:.1f} s")
    return result


config, random = load_recipe("regnet-chi2"), np.random.default_rng(0)
members = [member for unit in list_units(config) for member in unit.members]
labels, groups = random.integers(len(CLASSES), size=IMAGES), [str(row * 3 // 4) for row in range(IMAGES)]
odds = random.standard_exponential((len(members), IMAGES, len(CLASSES)), np.float32)
odds[:, np.arange(IMAGES), labels] += random.exponential(0.5, IMAGES).astype(np.float32)
rows = Rows(odds / odds.sum(-1, keepdims=True), labels, groups)
fields = {"sex": ["f", "m"], "age": ["20", "40", "50", "70", "80"], "site": list("abcdefgh")}
samples = [
    Sample(
        str(row), Path(), CLASSES[label], fields={name: own[row % len(own)] for name, own in fields.items()}
    )
    for row, label in enumerate(labels)
]

ensemble = timed("Fitting every combiner", fit_ensemble, members, rows.probabilities, labels, "table", 0)
mean = np.tensordot(ensemble.weights, rows.probabilities, 1)
trust = timed("Fitting calibration and referral", fit_trust, mean, labels, CLASSES, None, config.refer)
timed("Scoring members and combiners, with paired intervals", summarise, ensemble, CLASSES, rows, rows)
found = Predictions([own.image for own in samples], CLASSES, trust.calibrate(mean), [None] * IMAGES, trust)
timed("The other intervals, with subgroups", assess, Scored(samples, groups, found))
