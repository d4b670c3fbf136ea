"""One reader for every layout: folders and tables in, a manifest out."""

import csv
from collections.abc import Sequence
from pathlib import Path

from distlesion.data.discover import absolute, find_images
from distlesion.data.manifest import Manifest, Problem, Sample
from distlesion.data.settings import ReaderSettings
from distlesion.errors import UserError


def read_manifest(sources: Sequence[str | Path], settings: ReaderSettings) -> Manifest:
    manifest = Manifest([])
    for root in map(absolute, sources):
        table = root / "HAM10000_metadata.csv"
        if not table.is_file():
            raise UserError(f"{root} holds no HAM10000_metadata.csv; give a folder that does.")
        files = {path.stem: path for path in find_images([root]) if path.parent.name != "masks"}
        with table.open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                image, label, lesion = row.pop("image_id"), row.pop("dx"), row.pop("lesion_id")
                if path := files.pop(image, None):
                    fields = {key: value for key, value in row.items() if value}
                    manifest.samples.append(Sample(image, path, label, lesion or None, fields=fields))
                else:
                    manifest.problems.append(Problem(image, "no such image file"))
        manifest.unlisted += files.values()
        manifest.synthetic |= (root / "SYNTHETIC.txt").exists()
    manifest.samples.sort(key=lambda sample: sample.image)
    return manifest
