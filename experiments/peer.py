"""`regnet-chi2` without distlesion: timm, albumentations and a DataLoader. race.py runs it.

Plain reads JPEG files and trains one model at a time. --tuned decodes each image once, adds the settings of
PlainTrainer and, on a CPU, trains one model on each core.
"""

import argparse
import csv
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
import albumentations
import cv2
import numpy as np
import torch
from plain import PlainMember, PlainTrainer
from torch.utils.data import DataLoader, Dataset, WeightedRandomSampler

CORES = len(os.sched_getaffinity(0))
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
MEAN, STD = (255 * torch.tensor(v, device=DEVICE) for v in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))


def read(path, size):
    return cv2.resize(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), (size, size), interpolation=cv2.INTER_AREA)


class Images(Dataset):
    def __init__(self, options, part):
        self.options, self.rows = options, np.flatnonzero(options.parts == part)
        self.pixels = np.load(options.out / "pixels.npy", mmap_mode="r") if options.tuned else None
        affine = {"scale": (0.9, 1.1), "translate_percent": (-0.1, 0.1), "rotate": (-180, 180)}
        steps = [
            albumentations.Affine(**affine, keep_ratio=True, border_mode=cv2.BORDER_REPLICATE, p=1),
            albumentations.D4(),
            albumentations.RandomBrightnessContrast(0, 0.2, p=1),
        ]
        self.augment = albumentations.Compose(steps) if part == "train" else lambda **same: same

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        row, options = self.rows[index], self.options
        image = np.array(self.pixels[row]) if options.tuned else read(options.paths[row], options.size)
        return np.ascontiguousarray(self.augment(image=image)["image"]), options.labels[row]


def train_member(options, member):
    """Returns the test probabilities of the epoch that did best on validation rows."""
    on_gpu = DEVICE.type == "cuda"
    torch.compiler.reset()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = options.tuned
    model = PlainMember(*member, options.labels.max() + 1, not options.random)
    trainer = PlainTrainer(model, DEVICE, options.tuned, options.compile)

    def loader(part, **more):
        workers = min(CORES, 8) if on_gpu or not options.tuned else 0
        more |= {"num_workers": workers, "pin_memory": on_gpu, "persistent_workers": options.tuned and on_gpu}
        batch = 128 if on_gpu and part != "train" else 16
        return DataLoader(Images(options, part), batch, **more)

    def inputs(images):
        normalised = (images.to(DEVICE, non_blocking=True) - MEAN) / STD
        return normalised.permute(0, 3, 1, 2).contiguous(memory_format=trainer.layout)

    @torch.inference_mode()
    def predict(batches):
        model.eval()
        with trainer.autocast:
            return (
                torch.cat([model(inputs(images)).float().softmax(1) for images, _ in batches]).cpu().numpy()
            )

    labels = options.labels[options.parts == "train"]
    sampler = WeightedRandomSampler(1 / np.bincount(labels)[labels], options.epoch_size)
    train, validation = loader("train", sampler=sampler, drop_last=True), loader("validation")
    best, saved = -1, options.out / f"{'-'.join(member)}.pt"
    for _ in range(options.epochs):
        model.train()
        for images, targets in train:
            trainer.step(inputs(images), targets.to(DEVICE, non_blocking=True))
        if (score := balanced_accuracy(predict(validation), options, "validation")) >= best:
            best = score
            torch.save(model.state_dict(), saved)
    model.load_state_dict(torch.load(saved, weights_only=True))
    return predict(loader("test"))


def balanced_accuracy(probabilities, options, part):
    labels = options.labels[options.parts == part]
    return np.mean(
        [np.mean(probabilities.argmax(1)[labels == label] == label) for label in np.unique(labels)]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "splits", "out"):
        parser.add_argument(name, type=Path)
    for name in ("--backbones", "--heads"):
        parser.add_argument(name, nargs="+", required=True)
    for name in ("--size", "--epochs", "--epoch-size"):
        parser.add_argument(name, type=int, required=True)
    for name in ("--tuned", "--compile", "--random"):
        parser.add_argument(name, action="store_true")
    options = parser.parse_args()
    options.out.mkdir()
    files = {path.stem: path for path in options.data.rglob("*.jpg")}
    with options.splits.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    options.paths = [files[row["image"]] for row in rows]
    options.parts = np.array([row["split"] for row in rows])
    options.labels = np.unique([row["label"] for row in rows], return_inverse=True)[1]
    if options.tuned:
        shape = (len(rows), options.size, options.size, 3)
        pixels = np.lib.format.open_memmap(options.out / "pixels.npy", "w+", np.uint8, shape)
        with ThreadPoolExecutor(CORES) as pool:
            for row, image in enumerate(pool.map(partial(read, size=options.size), options.paths)):
                pixels[row] = image

    members = [(backbone, head) for backbone in options.backbones for head in options.heads]
    if options.tuned and DEVICE.type == "cpu":
        jobs = min(CORES, len(members))
        os.environ |= {"OMP_NUM_THREADS": str(CORES // jobs), "OPENCV_FOR_THREADS_NUM": "1"}
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
            predictions = list(pool.map(partial(train_member, options), members))
    else:
        predictions = [train_member(options, member) for member in members]
    print(balanced_accuracy(np.mean(predictions, 0), options, "test"))


if __name__ == "__main__":
    main()
