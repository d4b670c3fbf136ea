"""Reads folders and tables of any layout into a manifest. It opens no image.

The steps are: open the sources (sources.py), match their rows with image files (matching.py), merge the rows
into samples (merge.py), add the masks, and report what was not used.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from distlesion.core.errors import UserError
from distlesion.core.mirror import absolute
from distlesion.core.words import some
from distlesion.data.discover import find_images, unpacked
from distlesion.data.manifest import SYNTHETIC_MARKER, Manifest, Problem
from distlesion.data.reading.folders import LEVEL_SETTINGS, match_masks
from distlesion.data.reading.matching import Matcher
from distlesion.data.reading.merge import merge
from distlesion.data.reading.refusals import not_utf8
from distlesion.data.reading.sources import open_sources
from distlesion.data.reading.unread import remedies
from distlesion.settings.sources import ReaderSettings


def read_manifest(
    sources: Sequence[str | Path], settings: ReaderSettings, *, need_images: bool = True
) -> Manifest:
    """Read and merge folders and tables. A folder of unlabelled images serves the tables given with it.

    With `need_images` off, tables whose images are all absent are read as if the images were there.
    """
    if not sources:
        raise UserError("No data was given; name a folder of images or a table.")
    for setting in LEVEL_SETTINGS:
        if (level := getattr(settings, setting)) is not None and level < 1:
            raise UserError(f"data.{setting}={level} is no level of folders; 1 is the outermost.")
    opened = open_sources(sources, settings)
    matcher = Matcher(opened, settings, _setting_folder(settings, "images"))
    if not need_images:
        matcher.imagine_absent_images()
    rows = matcher.rows()
    unread = matcher.unread_labels()
    listed = {row.path for row in rows if row.label is not None}  # before `merge` changes the rows
    manifest = merge(rows, settings)
    _check_levels(manifest, matcher, settings)
    manifest.notes[:0] = dict.fromkeys(matcher.notes)
    manifest.doubts[:0] = dict.fromkeys(matcher.doubts)
    manifest.problems += unread
    manifest.tables_only = bool(matcher.imagined)
    manifest.synthetic = any(f.synthetic for f in matcher.folders) or any(s.synthetic for s in opened)
    homes = {sample.path.parent for sample in manifest.samples}  # a table may lie far from its images
    manifest.synthetic |= any((up / SYNTHETIC_MARKER).is_file() for own in homes for up in (own, own.parent))
    _report_unused_tables(manifest, matcher)
    _report_unused_files(manifest, matcher, listed)
    _add_masks(manifest, matcher, _setting_folder(settings, "masks"))
    return manifest


def _setting_folder(settings: ReaderSettings, name: str) -> Path | None:
    if not getattr(settings, name):
        return None
    if not unpacked(path := absolute(getattr(settings, name))).is_dir():
        raise UserError(f"data.{name}={path} is not a folder; give the folder that holds the {name}.")
    return path


def _check_levels(manifest: Manifest, matcher: Matcher, settings: ReaderSettings) -> None:
    if settings.class_level and not matcher.class_folders:
        raise UserError("data.class_level has no effect, as a table gives the labels; leave it unset.")
    if settings.patient_level and not any(sample.patient for sample in manifest.samples):
        raise UserError(
            f"data.patient_level={settings.patient_level} names no folder of patients; "
            "count from 1, without the folders of a split and those such as images."
        )


def _report_unused_tables(manifest: Manifest, matcher: Matcher) -> None:
    for source, folder in matcher.imagined.items():
        reason = f"{folder.root} holds none of its images; set data.images to their folder"
        reason = ". ".join([reason, *remedies(matcher.home(source).others)])
        manifest.problems += [Problem(table.location, reason) for table in source.labels]
    seen: set[str] = set()
    for source in matcher.sources:
        manifest.notes += source.hidden_notes
        seen.update(source.ignored, (table.location for table in source.tables))
        for file, error in source.unreadable.items():
            if source.folder:  # a problem, since the table may hold the patient ids
                manifest.problems.append(Problem(str(file), str(error)))
            else:
                manifest.notes.append(f"Not used: {error}")
    if unused := sorted(seen - {own.location for table in matcher.used for own in (table, *table.joined)}):
        manifest.notes.append(f"Tables not used: {some(unused, 10)}.")
    spare = [t for source in matcher.sources for t in source.tables if t.location in unused and t.split]
    if matcher.settings.keep_split and (lists := [t.name for t in spare if len(t.columns) == 1]):
        manifest.doubts.append(
            f"These tables look like a split, but fit no images or rows and are not used: {some(lists)}; "
            "list the images' names in them, or give their table a column called split."
        )


def _report_unused_files(manifest: Manifest, matcher: Matcher, listed: set[Path | None]) -> None:
    if copies := {path for index in matcher.indexes.values() for path in index.copies} - listed:
        manifest.notes.append(f"{len(copies):,} files are second copies of an image and are not used.")
    if runs := [str(run) for folder in matcher.folders for run in folder.runs]:
        manifest.notes.append(f"Earlier runs are not read as data: {some(runs)}.")
    for folder in matcher.folders:
        manifest.notes += [f"{file.name} is unpacked in {home}." for file, home in folder.unpacked.items()]
        manifest.notes += [f"Not used: {fault}" for fault in folder.faults]
    others = {path for folder in matcher.folders for path in folder.others}
    others -= {table.path for table in matcher.used}
    if names := sorted(path.name for path in others):
        manifest.notes.append(f"Other files, not read: {some(names, 3)}.")
    # An archive beside the folder that came out of it is common, so these are said only beside problems.
    manifest.notes += remedies(others) if manifest.problems and not matcher.imagined else []
    manifest.unlisted = sorted(matcher.images - listed - copies, key=str)
    if cause := not_utf8(manifest.unlisted):
        manifest.notes.append(cause)


def _add_masks(manifest: Manifest, matcher: Matcher, given: Path | None) -> None:
    masks = find_images([given]) if given else [mask for folder in matcher.folders for mask in folder.masks]
    if masks or given:
        images = matcher.images | {sample.path for sample in manifest.samples}
        matched = match_masks(images - set(masks), masks)
        manifest.samples = [replace(sample, mask=matched.get(sample.path)) for sample in manifest.samples]
        manifest.unlisted = sorted(set(manifest.unlisted) - set(masks), key=str)
        count = sum(sample.mask is not None for sample in manifest.samples)
        manifest.notes.append(f"{len(set(masks)):,} files are masks; {count:,} images have one.")
