"""Each image's features, as `embed` returns them and as it writes them."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distlesion.core.errors import UserError
from distlesion.core.files import atomic
from distlesion.core.version import VERSION

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ["image", "file", "features", "error"]
_KEY = b"distlesion"  # in the file's metadata


@dataclass(frozen=True)
class Embeddings:
    """One row per image. One that could not be read has an error, and NaN for its features."""

    images: list[str]
    files: list[str]
    features: np.ndarray  # (images, features), float32
    errors: list[str | None]
    network: str  # whose backbone gave them
    synthetic: bool  # whether the model learned from synthetic pictures

    def to_pandas(self) -> "pd.DataFrame":
        """The table that `write` saves, with an array in each cell of `features`."""
        return self._table().to_pandas()

    def write(self, path: Path) -> None:
        check_destination(path)
        with atomic(path) as partial:
            pq.write_table(self._table(), partial, use_dictionary=False)

    def _table(self) -> pa.Table:
        # An image with an error gets a null, which Parquet's readers refuse in a list of fixed size.
        failed = np.array([error is not None for error in self.errors])
        offsets = np.r_[0, np.cumsum(~failed) * self.features.shape[1]]
        features = pa.LargeListArray.from_arrays(
            offsets, self.features[~failed].ravel(), mask=pa.array(failed)
        )
        facts = {"version": VERSION, "network": self.network, "synthetic": self.synthetic}
        columns = [self.images, self.files, features, pa.array(self.errors, pa.string())]
        return pa.table(columns, COLUMNS, metadata={_KEY: json.dumps(facts)})


def check_destination(path: Path) -> None:
    """It may replace earlier features, unless columns have been added to them, and no other file."""
    if path.suffix != ".parquet" or (path.exists() and not path.is_file()):
        raise UserError(f"{path} is not a Parquet file; give --out a name such as features.parquet.")
    if not (path.is_file() and path.stat().st_size):
        return
    with suppress(pa.ArrowInvalid):
        if _KEY in ((schema := pq.read_schema(path)).metadata or {}) and schema.names == COLUMNS:
            return
    raise UserError(
        f"{path} has been edited, or was not written by `embed`; move it away, or choose another --out."
    )
