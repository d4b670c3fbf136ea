"""How well the unfamiliar-image score tells a class that was held out, OCT scans and noise from test images.

python experiments/unfamiliar.py DATA RUN CLASS [KEY=VALUE ...]

DATA holds ham10000/ and retinal_oct/. `quick` is trained into RUN without CLASS; `none` holds nothing out.
"""

import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

import distlesion
from distlesion.ensemble.trust import NOT_REFERRED, UNFAMILIAR
from distlesion.files import read_csv
from distlesion.inference.prediction import Predictor

IMAGES = 120  # of each kind


def noise(rng: np.random.Generator) -> bytes:
    """From fine grain to soft blotches."""
    cells = rng.choice([8, 30, 100, 300])
    picture = Image.fromarray(rng.integers(256, size=(cells, cells, 3), dtype=np.uint8)).resize((400, 300))
    picture.save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def main(data: str, out: str, held_out: str, *settings: str) -> None:
    ham, rng = Path(data, "ham10000"), np.random.default_rng(0)
    table = read_csv(ham / "HAM10000_metadata.csv")
    kinds = {
        held_out: [ham / "images" / f"{row['image_id']}.jpg" for row in table if row["dx"] == held_out],
        "OCT scans": sorted(Path(data, "retinal_oct", "images").iterdir()),
        "noise": [noise(rng) for _ in range(IMAGES)],
    }
    if not Path(out, "metrics.json").is_file():
        distlesion.train(
            "quick", ham, out, [*[f"data.label_map={{{held_out}: null}}"] * bool(kinds[held_out]), *settings]
        )
    usual = [
        float(row["unfamiliarity"])
        for row in read_csv(Path(out, "predictions.csv"))
        if row["split"] == "test"
    ]
    predictor = Predictor.open(out)
    print("| Images | AUROC against test images | Called unfamiliar | Referred |\n| --- | --- | --- | --- |")
    for kind, images in ((kind, images) for kind, images in kinds.items() if images):
        found = predictor.predict([images[index] for index in rng.permutation(len(images))[:IMAGES]])
        scores, reasons = found.unfamiliarity, np.array(found.referrals)
        area = roc_auc_score([0] * len(usual) + [1] * len(scores), [*usual, *scores])
        shares = f"{np.mean(reasons == UNFAMILIAR):.0%} | {np.mean(reasons != NOT_REFERRED):.0%}"
        print(f"| {len(scores)} {kind} | {area:.3f} | {shares} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
