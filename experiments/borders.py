"""What the border crop removes, and whether it cuts lesions. Writes two contact sheets to OUT.

python experiments/borders.py DATA OUT
"""

import sys
import time
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw

from distlesion.data.borders import WHOLE, lit_box

CELL = 240
DARK = 16  # a pixel with no brighter channel counts as black


def read(path: Path) -> np.ndarray:
    return np.array(Image.open(path).convert("RGB"))


def cut(pixels: np.ndarray, box: tuple[float, ...]) -> np.ndarray:
    left, top, right, bottom = np.rint(np.array(box) * (pixels.shape[1::-1] * 2)).astype(int)
    return pixels[top:bottom, left:right]


def write_sheet(files: list[Path], out: Path) -> None:
    sheet = Image.new("RGB", (6 * CELL, max(1, -(-len(files) // 6)) * CELL), "white")
    for number, path in enumerate(files):
        picture = Image.open(path).convert("RGB")
        box = np.array(lit_box(np.array(picture)))
        picture.thumbnail((CELL - 4, CELL - 4))
        draw = ImageDraw.Draw(picture)
        draw.rectangle((box * (picture.size * 2) - (0, 0, 1, 1)).tolist(), outline="lime")
        draw.text((4, 2), path.stem, fill="cyan")
        sheet.paste(picture, (number % 6 * CELL, number // 6 * CELL))
    sheet.save(out)


def with_surrounds(folder: Path, out: Path) -> None:
    files = sorted(folder.glob("*.jpg"))
    black, drift, seconds, cropped = [], [], [], 0
    for pixels in map(read, files):
        start = time.process_time()
        box = lit_box(pixels)
        seconds.append(time.process_time() - start)
        cropped += box != WHOLE
        black.append([(part.max(2) <= DARK).mean() for part in (pixels, cut(pixels, box))])
        smaller = (cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA) for side in (96, 224, 512))
        drift += [np.abs(np.subtract(lit_box(small), box)).max() for small in smaller]
    before, after = np.mean(black, 0)
    print(f"{cropped} of {len(files)} cropped; black pixels {before:.1%} before, {after:.1%} after")
    print(f"at 96 to 512 px a side moves by at most {max(drift):.1%}; {np.median(seconds) * 1e3:.2f} ms each")
    write_sheet(files, out / "surrounds.png")


def ham10000(folder: Path, out: Path) -> None:
    files, cropped = sorted((folder / "images").glob("*.jpg")), {}
    for path in files:
        if (box := lit_box(read(path))) != WHOLE:
            mask = read(folder / "masks" / f"{path.stem}_segmentation.png")[..., 0] > 127
            cropped[path] = 1 - cut(mask, box).sum() / mask.sum()
    losses = [loss for loss in cropped.values() if loss]
    print(f"HAM10000: {len(cropped)} of {len(files):,} cropped; {len(losses)} lose some of the lesion's mask")
    print(f"the largest share of a mask lost: {max(losses, default=0):.2%}")
    write_sheet(sorted(cropped, key=lambda path: -cropped[path])[:36], out / "ham10000.png")


def main() -> None:
    data, out = Path(sys.argv[1]), Path(sys.argv[2])
    out.mkdir(parents=True, exist_ok=True)
    cv2.setNumThreads(1)
    with_surrounds(data / "full_size/black_borders", out)
    ham10000(data / "ham10000", out)


if __name__ == "__main__":
    main()
