"""A result's tables as pandas DataFrames."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from distlesion.core.errors import UserError, nearest
from distlesion.core.files import read_csv

if TYPE_CHECKING:
    import pandas as pd

# These hold names, even where the data has numbered its images or classes.
_TEXT = {"image", "lesion_id", "patient", "group", "label", "prediction", "class", "sha256", "result"}


class Figures(dict[str, Any]):
    """The content of a folder's metrics.json."""

    def __init__(self, metrics: dict[str, Any], path: Path) -> None:
        super().__init__(metrics)
        self.path = path

    def to_pandas(self, table: str = "scores") -> pd.DataFrame:
        return read_frame(self.path, table)


class ExportFigures(Figures):
    def to_pandas(self, table: str = "scores") -> pd.DataFrame:
        """An export has no tables, so its scores come from its figures."""
        import pandas as pd

        if table != "scores":
            raise UserError(f"An export has only the table 'scores'; take '{table}' from its run.")
        test = self["test"]
        rows = [{"score": key, "value": own} for key, own in test.items() if isinstance(own, float)]
        frame = pd.DataFrame(rows, columns=["score", "value", "low", "high"])
        for end in ("low", "high") if test.get("interval") else ():
            frame.loc[frame["score"] == "balanced_accuracy", end] = test["interval"][end]
        return frame


# PyYAML knows a dict by its exact type.
yaml.SafeDumper.add_multi_representer(Figures, yaml.SafeDumper.represent_dict)
yaml.Dumper.add_multi_representer(Figures, yaml.Dumper.represent_dict)


def read_frame(folder: Path, table: str) -> pd.DataFrame:
    """`table` is the name of a CSV file in the folder or in its `tables`, without the extension."""
    import pandas as pd

    paths = (path for pattern in ("*.csv", "tables/*.csv") for path in folder.glob(pattern))
    if not (files := {path.name.removesuffix(".csv"): path for path in paths}):
        raise UserError(f"{folder} has no tables; finish its command first, without dry_run.")
    if table not in files:
        raise UserError(f"{folder} has no table '{table}'; {nearest(table, sorted(files))}")
    frame = pd.DataFrame(read_csv(files[table])).replace("", None)
    return frame.apply(lambda cells: cells.astype("str") if cells.name in _TEXT else with_type(cells))


def with_type(cells: pd.Series) -> pd.Series:
    """Text as numbers or truth values, if all of it is such."""
    import pandas as pd

    if cells.isin(["True", "False"]).all():
        return cells == "True"
    try:
        return pd.to_numeric(cells)
    except ValueError:
        return cells.astype("str")
