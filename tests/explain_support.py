"""One tiny run with a segmenter, folds, two heads and patient fields, and markup in its names."""

import functools
import shutil

import numpy as np
from PIL import Image

import distlesion
from distlesion.files import read_csv, write_csv

CLASS = "<u id=planted>ragged"
FILE = "<img id=planted src=x onerror=alert(1)>.jpg"
SETTINGS = [
    *("compute.ray=false", "compute.device=cpu", "compute.cpus=1", "split.folds=2", "split.test=0.3"),
    *("data.size=32", "grid.backbones=[test_resnet]", "grid.pretrained=false", "grid.heads=[linear,soft]"),
    *(
        "grid.share_trunk=true",
        "grid.head_width=8",
        "train.epochs=1",
        "train.epoch_size=64",
        "ensemble.views=1",
    ),
    *("segment.size=32", "segment.width=4", "segment.depth=2", "segment.epochs=1", "segment.epoch_size=240"),
    *("segment.batch_size=8", "segment.lr=0.02", "metadata.batch_size=8", "metadata.epochs=3"),
    f"refer.classes=['{CLASS}']",
]


@functools.cache
def trained(lesions):
    """The run's folder and its data's."""
    data = shutil.copytree(lesions, lesions.with_name("marked-up"), dirs_exist_ok=True)
    (data / "masks").mkdir()
    rows, rng = read_csv(data / "metadata.csv"), np.random.default_rng(0)
    for row in rows:
        grey = np.asarray(Image.open(data / "images" / f"{row['image_id']}.jpg").convert("L"))
        mask = Image.fromarray(grey < (np.median(grey) + np.percentile(grey, 3)) / 2)
        mask.save(data / "masks" / f"{row['image_id']}_segmentation.png")
        row |= {"age": 5 * rng.integers(4, 16), "sex": rng.choice(["male", "female"])}
        row["dx"] = CLASS if row["dx"] == "synthetic_ragged" else row["dx"]
    write_csv(data / "metadata.csv", list(rows[0]), [list(row.values()) for row in rows])
    return distlesion.train("isic2019-small", data, data.with_name("marked-up-run"), SETTINGS).path, data
