"""Reads, audits and splits photographs, and gathers their masks and patient fields."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from distlesion.auditing.audit import Audit
from distlesion.core.display import Display
from distlesion.core.errors import UserError
from distlesion.core.words import some
from distlesion.data.dataset import Dataset, File, Source
from distlesion.data.fields import absent_fields, patient_fields
from distlesion.data.images import BadImage, decode, read_file
from distlesion.data.lesions import lesions_of_samples
from distlesion.data.manifest import Problem, Sample
from distlesion.data.outlines import mask_for
from distlesion.data.reading.reader import read_manifest
from distlesion.data.splits import Split
from distlesion.ensemble.watching import watched_groups
from distlesion.methods.lesion.adapt.first import open_first
from distlesion.methods.lesion.segmenter import masked_rows
from distlesion.methods.lesion.settings import LesionConfig
from distlesion.methods.lesion.specs import LesionSegmenterSpec, list_classifiers
from distlesion.methods.lesion.study.stage import Study
from distlesion.settings.schema import Config
from distlesion.training.specs import NetworkSpec
from distlesion.workflow.command import Command
from distlesion.workflow.method import Paths, RunData
from distlesion.workflow.splitting import LISTED_PROBLEMS, audit_and_split, check_unpacked, preview


def read_photos(config: LesionConfig, paths: Paths) -> Callable[[Command[LesionConfig]], RunData]:
    study = Study(config, specs := list_classifiers(config))
    manifest = read_manifest(paths, config.data)
    lesions: dict[str, str] = {}
    if config.data.per == "lesion":
        lesions, notes = lesions_of_samples(manifest.samples)
        manifest.notes += notes

    def open_data(command: Command[LesionConfig]) -> RunData:
        if not command.dry_run:
            check_unpacked(manifest.samples, command.executor)
        if first := open_first(config, command.run, specs):
            for note in first.describe(sorted({sample.label for sample in manifest.samples})):
                command.display.say(note)
        split_data = partial(audit_and_split, first=first.folder if first else None)
        examine = preview if command.dry_run else split_data
        audit, split = examine(manifest, config, command.run, command.display)
        dataset = gather_dataset(audit, split, config, command.display, command.dry_run)
        return RunData(
            audit=audit, dataset=dataset, paths=paths, plan_text=study.describe(split), lesions=lesions
        )

    return open_data


def gather_dataset(
    audit: Audit, split: Split, config: Config, display: Display, dry_run: bool = False
) -> Dataset:
    """A dry run opens no mask."""
    watched_groups(config.refer.classes, split.classes)  # refuses an unknown class before training
    names = config.metadata.fields
    fields = patient_fields(audit.samples, names, audit.giveaways)
    if absent := absent_fields(fields.values(), names):
        result = "there is no metadata network" if absent == names else "the metadata network does without"
        display.say(f"The data gives no {' or '.join(absent)}, so {result}.")
    skipping = config.segment.enabled and config.data.skip_bad and not dry_run
    unfit = _unfit_masks(audit.samples, config, display) if skipping else set()
    sources = {}
    for sample, digest in zip(audit.samples, audit.digests, strict=True):
        masks = {}
        if config.segment.enabled and sample.mask and str(sample.mask) not in unfit:
            masks["lesion"] = File(sample.mask, "") if dry_run else File.at(sample.mask)
        sources[sample.image] = Source(File(sample.path, digest), masks, fields[sample.image])
    dataset = Dataset(split, sources)
    if config.segment.enabled:
        _check_masks(dataset, LesionSegmenterSpec.of(config), display if dry_run else None)
    return dataset


def _unfit_masks(samples: Sequence[Sample], config: Config, display: Display) -> set[str]:
    def problem(sample: Sample) -> Problem | None:
        try:
            if sample.mask:
                mask_for(decode(read_file(sample.path), config.segment.size), read_file(sample.mask))
        except BadImage as error:
            return Problem(str(sample.mask), str(error))
        return None

    with ThreadPoolExecutor(4) as pool:
        problems = list(filter(None, pool.map(problem, samples)))
    if problems:
        named = some([f"{each.file} ({each.reason})" for each in problems], LISTED_PROBLEMS)
        display.say(f"These masks cannot be used, so their images count as having none: {named}.")
    return {each.file for each in problems}


def _check_masks(dataset: Dataset, spec: NetworkSpec, warn: Display | None) -> None:
    train, validation = (len(masked_rows(dataset, part, spec)) for part in ("train", "validation"))
    if train and validation:
        return
    message = (
        f"The segmenter needs lesion masks, which {train} training and {validation} validation images have; "
        "set data.masks to their folder, or add segment.enabled=false to train on whole images."
    )
    if not warn:
        raise UserError(message)
    warn.say(message)
