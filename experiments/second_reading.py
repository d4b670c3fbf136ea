"""Whether a run's similar images are alike, and whether its doubts find labels that were made wrong.

python experiments/second_reading.py RUN

The run's images must have been audited on this machine.
"""

import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

from distlesion.auditing.neighbours import find_neighbours
from distlesion.core.files import read_csv
from distlesion.data.manifest import Sample
from distlesion.data.splits import Split
from distlesion.ensemble.predictions import Predictions
from distlesion.reporting.doubts import list_doubts, worst_doubts
from distlesion.reporting.scored import Scored
from distlesion.runs.folder import RunFolder

SHOWN, WRONG, DRAWS = 12, 0.02, 20


def measure_neighbours(split: Split) -> None:
    train, test = split.part("train"), split.part("test")
    started = time.process_time()
    find_neighbours(test[:SHOWN], train)
    print(f"{SHOWN} searches among {len(train):,} images: {time.process_time() - started:.2f} CPU seconds")
    found = find_neighbours(test, train)
    shares = [
        np.mean([other.label == name for row in test if row.label == name for other in found[row.image]])
        for name in split.classes
    ]
    print(f"Neighbours with the same label, by class: {np.mean(shares):.0%}; chance {1 / len(shares):.0%}")
    sizes = Counter(row.group for row in train)
    asked = {row.group: row for row in train if sizes[row.group] > 1}
    found = find_neighbours(list(asked.values()), [row for row in train if asked.get(row.group) != row])
    hits = [any(other.group == group for other in found[row.image]) for group, row in asked.items()]
    print(f"Another photograph of the lesion is a neighbour: {np.mean(hits):.0%} of {len(hits):,}")


def measure_doubts(run: RunFolder, split: Split) -> None:
    rows, classes = read_csv(run.predictions), split.classes
    known = {row.image: row for row in split.rows}
    images, splits = ([row[key] for row in rows] for key in ("image", "split"))
    probabilities = np.array([[float(row[name]) for name in classes] for row in rows])
    predictions = Predictions(images, classes, probabilities, [None] * len(rows))
    groups = [known[image].group for image in images]
    labels = {known[image].group: known[image].label for image in images}

    def doubts(given: dict[str, str]) -> list[str]:
        samples = [Sample(image, Path(), given[own], own) for image, own in zip(images, groups, strict=True)]
        found = list_doubts(Scored(samples, groups, predictions), splits)
        return [own.group for own in worst_doubts(found, len(found))]

    print(f"With the data's own labels, {len(doubts(labels))} of {len(labels):,} lesions are doubted")
    random, results = np.random.default_rng(0), []
    for _ in range(DRAWS):
        wrong = {
            group: random.choice([own for own in labels.values() if own != labels[group]])
            for group in random.choice(list(labels), round(WRONG * len(labels)), replace=False)
        }
        hits = [group in wrong for group in doubts(labels | wrong)]
        results.append([sum(hits) / len(wrong), np.mean(hits[:SHOWN]), len(hits)])
    found, first, listed = np.mean(results, 0)
    print(f"Of {len(wrong)} wrong labels, {found:.0%} are in a list of {listed:.0f}")
    print(f"Of the first {SHOWN}, {first:.0%} are wrong")


if __name__ == "__main__":
    run = RunFolder(sys.argv[1])
    measure_neighbours(split := run.read_split())
    measure_doubts(run, split)
