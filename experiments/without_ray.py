"""Trains a recipe on one GPU in this process, for machines that have no Ray. It writes an ordinary RUN.

python experiments/without_ray.py RECIPE DATA RUN [KEY=VALUE ...]
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import torch

from distlesion.config import load_recipe, to_yaml
from distlesion.data.reader import read_manifest
from distlesion.display import Display
from distlesion.files import write_text
from distlesion.pipelines.ensembling import ensemble_units
from distlesion.pipelines.intake import audit_and_split
from distlesion.pipelines.planning import make_plan
from distlesion.pipelines.results import save_results
from distlesion.runs.folder import RunFolder, read_json
from distlesion.training.cohorts import WORKER_ENVIRONMENT, Devices
from distlesion.training.devices import local_device
from distlesion.training.loop import train_cohort
from distlesion.training.units import list_units


def main(recipe: str, data: str, out: str, *settings: str) -> None:
    started = time.monotonic()
    config, run = load_recipe(recipe, settings), RunFolder(out)
    if run.path.exists():
        sys.exit(f"{out} exists; name a new folder.")
    device, cpus, units = local_device(config.compute.device), psutil.cpu_count(), list_units(config)
    on_gpu = device.type == "cuda"
    memory = torch.cuda.mem_get_info()[0] if on_gpu else psutil.virtual_memory().available
    devices = Devices(cpus if on_gpu else 1, int(on_gpu), int(0.6 * memory), cpus)

    with run.locked(), Display() as display:
        audit, split = audit_and_split(read_manifest([data], config.data), config, run, display)
        plan = make_plan(units, split, devices, run)
        display.say(plan.describe())
        write_text(run.config, to_yaml(config))
        run.write_split(split)
        paths = [sample.path for sample in audit.samples]
        with ThreadPoolExecutor(cpus) as pool:
            for store in (store for store, missing in plan.undecoded.items() if missing):
                parts = [slice(start, start + 100) for start in range(0, len(paths), 100)]
                list(
                    pool.map(
                        store.add, [paths[part] for part in parts], [audit.digests[part] for part in parts]
                    )
                )
        decoded = time.monotonic()
        for cohort in plan.schedule.cohorts:
            train_cohort(cohort, split, run, device, lambda event: event.failure and display.say(str(event)))
        trained = time.monotonic()
        facts = {"recipe": recipe, "devices": str(devices), "seconds": trained - started, "failed": {}}
        metrics = save_results(run, config, units, split, audit, ensemble_units(units, split, run), facts)

    print(f"Audit and decoding {decoded - started:.0f} s, training and prediction {trained - decoded:.0f} s")
    history = read_json(run.network(units[0].name).result)["history"]
    print(
        "Seconds of steps in each epoch of", units[0].name, *(f"{epoch['seconds']:.1f}" for epoch in history)
    )
    for part in ("validation", "test"):
        print(f"Balanced accuracy on {part} rows: {metrics[part]['balanced_accuracy']:.3f}")


if __name__ == "__main__":
    os.environ.update(WORKER_ENVIRONMENT)
    main(*sys.argv[1:])
