"""A network's predictions as an Arrow file: all that the ensemble and the report need of it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from distlesion.errors import UserError
from distlesion.files import atomic


def write_predictions(
    path: Path, images: Sequence[str], heads: Sequence[str], probabilities: np.ndarray
) -> None:
    """`probabilities` is (images, heads, classes)."""
    classes = probabilities.shape[2]
    columns = {
        head: pa.FixedSizeListArray.from_arrays(probabilities[:, index].ravel(), classes)
        for index, head in enumerate(heads)
    }
    table = pa.table({"image": list(images), **columns})
    with atomic(path) as partial, pa.ipc.new_file(partial, table.schema) as file:
        file.write_table(table)


def read_predictions(path: Path, images: Sequence[str], head: str) -> np.ndarray:
    """One head's (images, classes) probabilities, in the order asked for."""
    try:
        table = pa.ipc.open_file(path.read_bytes()).read_all()
    except pa.ArrowInvalid:
        raise UserError(f"{path} is damaged; delete its folder and run the train command again.") from None
    rows = {image: row for row, image in enumerate(table["image"].to_pylist())}
    probabilities = table[head].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    return probabilities[[rows[image] for image in images]]
