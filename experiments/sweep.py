"""One sweep of RegNetY-002 on HAM10000, and what it gains on the test rows. Fetch the weights first.

python experiments/sweep.py DATA FOLDER [KEY=VALUE ...]
"""

import sys
import time
from pathlib import Path

import distlesion

SETTINGS = [
    *("grid.backbones=regnety_002", "grid.heads=linear", "data.size=64"),
    *("train.epochs=4", "train.epoch_size=1600", "tune.trials=8"),
]


HERE = ["compute.ray=false", "report.explained=0"]  # for the two runs that give the test scores


def main(data: str, out: str, *more: str) -> None:
    folder, settings = Path(out), [*SETTINGS, *more]
    if folder.exists():
        sys.exit(f"{out} exists; name a new folder.")
    started = time.monotonic()
    sweep = distlesion.tune("quick", data, folder / "sweep", settings)
    minutes = (time.monotonic() - started) / 60
    recipes = {"config.yaml": sweep.trials[0], "best.yaml": sweep.best}
    tests = [
        distlesion.train(sweep.path / file, data, folder / Path(file).stem, HERE).metrics["test"]
        for file in recipes
    ]

    trained = sum(trial.progress for trial in sweep.trials) / len(sweep.trials)
    print(sweep.describe())
    print(f"{minutes:.1f} minutes with the audit and decoding. Trials ran {trained:.0%} of their epochs.")
    print("Importances:", ", ".join(f"{key} {share:.0%}" for key, share in sweep.importances.items()))
    print("\n| Settings | Validation, one view | Test | 95% interval |\n| --- | --- | --- | --- |")
    for name, trial, test in zip(("The recipe", "best.yaml"), recipes.values(), tests, strict=True):
        interval = f"{test['interval']['low']:.3f} to {test['interval']['high']:.3f}"
        print(f"| {name} | {trial.score:.3f} | {test['balanced_accuracy']:.3f} | {interval} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
