"""Whole runs of `regnet-chi2`, by distlesion and by its peers, one after another. Fetch the weights first.

    python experiments/race.py HAM10000 FOLDER [--gpu] [--ways WAY,...] [KEY=VALUE ...]

Each way is a new process with empty caches, timed from its start to its exit. The peers take the split of
the first way, which must be one of distlesion's. --gpu is the 8 smallest RegNets, without Ray.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from distlesion.config import load_recipe
from distlesion.models.weights import full_name
from distlesion.training.cohorts import WORKER_ENVIRONMENT

SMALLEST = ",".join(f"regnet{kind}_00{size}" for kind in "xy" for size in (2, 4, 6, 8))
OURS = {
    "distlesion": [],
    "distlesion+fp32": ["train.precision=fp32"],
    "distlesion+share_trunk": ["grid.share_trunk=true"],
}
PEERS = {"plain": [], "tuned": ["--tuned"], "tuned+compile": ["--tuned", "--compile"]}


def timed(command: list, **environment: str) -> tuple[float, str]:
    """Seconds and standard output, with nothing decoded or compiled beforehand."""
    with tempfile.TemporaryDirectory() as cache:
        caches = ("DISTLESION_CACHE", "NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
        environment = os.environ | environment | {name: f"{cache}/{name}" for name in caches}
        started = time.monotonic()
        output = subprocess.check_output(list(map(str, command)), env=environment, text=True)
        return time.monotonic() - started, output


def train(recipe: str, data: Path, out: Path, settings: list[str]) -> tuple[float, float]:
    """Seconds, and the test rows' balanced accuracy."""
    seconds, _ = timed(
        [sys.executable, "-m", "distlesion", "train", recipe, "--data", data, "--out", out, *settings]
    )
    return seconds, json.loads((out / "metrics.json").read_bytes())["test"]["balanced_accuracy"]


def train_peer(way: str, data: Path, splits: Path, out: Path, settings: list[str]) -> tuple[float, float]:
    config = load_recipe("regnet-chi2", settings)
    options = ["--backbones", *map(full_name, config.grid.backbones), "--heads", *config.grid.heads]
    options += ["--size", config.data.size, "--epochs", config.train.epochs]
    options += ["--epoch-size", config.train.epoch_size, *["--random"] * (not config.grid.pretrained)]
    command = [sys.executable, Path(__file__).with_name("peer.py"), data, splits, out, *options, *PEERS[way]]
    seconds, output = timed(command, **WORKER_ENVIRONMENT if PEERS[way] else {})
    return seconds, float(output.split()[-1])


def data_share(run: Path) -> float:
    """Of the training steps' time, what the host spent on getting batches. A GPU waits for no longer."""
    histories = (json.loads(path.read_bytes())["history"] for path in run.glob("networks/*/*/result.json"))
    epochs = [epoch for history in histories for epoch in history]
    return sum(epoch["data_seconds"] for epoch in epochs) / sum(epoch["seconds"] for epoch in epochs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--gpu", action="store_true")
    default = "distlesion,distlesion+share_trunk,tuned,tuned+compile,plain"
    parser.add_argument("--ways", type=lambda text: text.split(","), default=default)
    arguments = parser.parse_intermixed_args()
    ways, folder = arguments.ways, arguments.folder
    if ways[0] not in OURS or not set(ways) <= {*OURS, *PEERS}:
        parser.error(f"--ways starts with one of {', '.join(OURS)}, and may add {', '.join(PEERS)}")
    folder.mkdir(parents=True)
    grid = [f"grid.backbones=[{SMALLEST}]", "compute.ray=false"] * arguments.gpu
    settings = ["grid.backbones=[regnety_002]", "train.epochs=2", "train.epoch_size=7010", *grid]
    settings += arguments.settings

    print("| Way | Seconds | Test balanced accuracy | Getting batches |\n| --- | --- | --- | --- |")
    for way in ways:
        if way in OURS:
            seconds, score = train("regnet-chi2", arguments.data, folder / way, settings + OURS[way])
        else:
            splits = folder / ways[0] / "splits.csv"
            seconds, score = train_peer(way, arguments.data, splits, folder / way, settings)
        share = f"{data_share(folder / way):.1%}" if way in OURS else ""
        print(f"| {way} | {seconds:.0f} | {score:.3f} | {share} |", flush=True)


if __name__ == "__main__":
    main()
