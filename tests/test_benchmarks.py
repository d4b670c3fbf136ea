"""The benchmarks that need a GPU to mean anything still run without one."""

import subprocess
import sys
from pathlib import Path

EXPERIMENTS = Path(__file__).parents[1] / "experiments"


def test_the_gpu_race_times_distlesion_and_a_peer_on_one_split(lesions, tmp_path):
    settings = ["grid.backbones=[regnety_002]", "grid.heads=[soft]", "grid.pretrained=false", "data.size=32"]
    command = [sys.executable, EXPERIMENTS / "race.py", lesions, tmp_path / "race", "--gpu"]
    command += ["--ways", "distlesion,tuned", *settings, "train.epochs=1", "train.epoch_size=32"]
    lines = subprocess.check_output(command, text=True).splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines[2:4]]
    assert [row[0] for row in rows] == ["distlesion", "tuned"]
    assert all(float(row[1]) > 0 and 0 <= float(row[3]) <= 1 for row in rows)
    assert lines[-1].startswith("Getting batches took")
