"""Lists the inputs of `predict`: scans, masks or rows of features. They need no labels."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from distlesion.core.errors import UserError
from distlesion.core.mirror import absolute
from distlesion.core.words import some
from distlesion.data.discover import find_images, image_id, unpacked
from distlesion.data.fields import read_fields, wanted_files
from distlesion.data.images import BadImage
from distlesion.data.names import MASK_ENDING, column_key, holds_masks, is_container
from distlesion.data.reading.sources import named_tables
from distlesion.data.reading.tables import is_table
from distlesion.data.reading.where import matching
from distlesion.methods.oct.masks import find_masks, name_mask
from distlesion.methods.oct.reading import sort_files
from distlesion.methods.oct.scans import Scan, list_scans
from distlesion.methods.oct.settings import OctConfig, OctPredictConfig, PitchSettings
from distlesion.methods.oct.tables import feature_values, row_ids
from distlesion.settings.sources import ReaderSettings


@dataclass(frozen=True)
class Query:
    """One input of `predict`. Exactly one of `scan`, `values` and `error` is set."""

    image: str
    file: Path
    scan: Scan | None = None
    values: list[float] | None = None
    error: str | None = None

    @property
    def place(self) -> str:
        """Its name in messages: the file, and the page or row if the file has several."""
        return str(self.file) if self.image == image_id(self.file) else f"{self.file} ({self.image})"


def pitch_for(oct: OctConfig, given: PitchSettings) -> PitchSettings:
    """The pitch from the command's settings, or else from the model's recipe."""
    return PitchSettings(given.axial_pitch or oct.axial_pitch, given.lateral_pitch or oct.lateral_pitch)


def list_queries(
    images: Sequence[str | Path],
    oct: OctConfig,
    config: OctPredictConfig,
    table: Path | None,
    passed_over: list[Path] | None = None,
) -> list[Query]:
    """Keeps the order of `images`, and sorts each folder's scans. `passed_over` is as in `find_images`."""
    paths, settings = [unpacked(absolute(path)) for path in images], config.data.for_reader()
    tables = {path: _rows(path, oct, settings) for path in paths if path.is_file() and is_table(path.name)}
    rest = [path for path in dict.fromkeys(paths) if path not in tables]
    if rest and oct.start == "features":
        raise UserError(
            f"This model learnt from a table; give one with the columns {some(list(oct.features), 8)}."
        )
    by_file = tables | (_scans(rest, oct, config, table) if rest else {})
    queries = [query for file in find_images(paths, passed_over) for query in by_file.get(file, ())]
    if not any(query.file.exists() or query.scan for query in queries):
        where = ", ".join(map(str, images)) or "the command"
        raise UserError(f"There are no scans in {where}; name their files or folder, or a table of features.")
    return queries


def _rows(path: Path, oct: OctConfig, settings: ReaderSettings) -> list[Query]:
    queries = []
    for table in named_tables(path, settings):
        if lacking := [name for name in oct.features if not table.find(name)]:
            raise UserError(
                f"{table.name} has no column {some(lacking, 8)}; add them, or give it as --metadata."
            )
        ids = row_ids(table, settings.id_column)
        rows = [{name: column[n] for name, column in table.columns.items()} for n in range(len(ids))]
        for n in sorted(matching(enumerate(rows), settings.where)[0]) if settings.where else range(len(ids)):
            queries.append(Query(ids[n], path, values=feature_values(ids[n], rows[n], oct)))
    return queries


def _scans(
    paths: list[Path], oct: OctConfig, config: OctPredictConfig, table: Path | None
) -> dict[Path, list[Query]]:
    """The queries for each scan file. Where there are only masks, the first mask stands for the scan."""
    scans, masks = sort_files([path for path in paths if path.is_dir()], oct)
    named = {path for path in paths if not path.is_dir()}
    if oct.start == "scans":
        found: dict[Path, dict[str, Path]] = {file: {} for file in sorted(scans | named)}
    elif scans and masks:
        masks |= {path for path in named if name_mask(path, oct.structures)[0]}
        found = find_masks(sorted(scans | named - masks), sorted(masks), oct)
    else:  # there are only masks, and those whose names differ only by structure belong to one scan
        scans, masks, found = set(), masks | scans | named, {}
        for mask in sorted(masks):
            structure, plain = name_mask(mask, oct.structures)
            found.setdefault(plain.with_stem(MASK_ENDING.sub("", plain.stem)), {})[structure] = mask
    if config.data.where and found:
        found = {file: found[file] for file in wanted_files(table, list(found), config.data)[0]}
    fields: dict[Path, dict[str, str]] = {file: {} for file in found}
    for source in [table] if table else _pitch_tables(paths, config.data.for_reader()):
        if files := [file for file in found if table or file.is_relative_to(source.parent)]:
            for file, row in zip(files, read_fields(source, files, None, config.data)[0], strict=True):
                fields[file] = fields[file] or row
    queries = {}
    for file, own in found.items():
        path = file if oct.start == "scans" or scans else None
        query = Query(image_id(file), path or next(iter(own.values())))
        try:
            pages = list_scans(query.image, path, own, fields[file], oct, pitch_for(oct, config.oct))
            queries[query.file] = [replace(query, image=scan.image, scan=scan) for scan in pages]
        except BadImage as error:
            queries[query.file] = [replace(query, error=str(error))]
    return queries


def _pitch_tables(paths: list[Path], settings: ReaderSettings) -> Iterator[Path]:
    """For each data folder that was named, its first table that gives pitches."""
    homes = [path for path in paths if path.is_dir()]
    homes += [path.parent for path in homes if is_container(path.name) or holds_masks(path.name)]
    for home in dict.fromkeys(homes):
        for file in sorted(file for file in home.glob("*") if is_table(file.name) and file.is_file()):
            with suppress(UserError):  # the user did not name this table, so skip it if it is unreadable
                headers = (name for table in named_tables(file, settings) for name in table.columns)
                if any(column_key(name).startswith(("axialpitch", "lateralpitch")) for name in headers):
                    yield file
                    break
