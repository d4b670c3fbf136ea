"""The checks that data must pass before training, and the split that a run then uses."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from distlesion.auditing.audit import Audit, audit
from distlesion.auditing.findings import Leak, find_leaks
from distlesion.core.display import Display
from distlesion.core.errors import UserError
from distlesion.core.files import cache_folder
from distlesion.core.words import counted
from distlesion.data.groups import name_groups
from distlesion.data.manifest import Manifest, Problem, Sample
from distlesion.data.splits import LEFT_OUT, Split, make_split, split_seed
from distlesion.ensemble.predictions import COLUMNS
from distlesion.execution.executor import Executor
from distlesion.runs.folder import RunFolder
from distlesion.runs.regrouping import describe_left_out, regroup
from distlesion.settings.schema import Config
from distlesion.settings.sources import ReaderSettings
from distlesion.workflow.evaluation import find_seen
from distlesion.workflow.resume import check_same_data

LISTED_PROBLEMS = 20


def audit_and_split(
    manifest: Manifest, config: Config, run: RunFolder, display: Display, first: RunFolder | None = None
) -> tuple[Audit, Split]:
    """`first` is a model that the run starts from. What that has learned from is never held out."""
    for note in manifest.notes:
        display.say(note)
    found = audit(manifest, weights=config.grid.weights, progress=display.progress)
    learned: Collection[str] = ()
    if first:
        found, learned = _learned_by(first, found, config, display)
    split = split_audited(found, config, run, display, learned)
    if left_out := {row.image for row in split.part(LEFT_OUT)}:  # these rows can no longer leak
        kept = [n for n, sample in enumerate(found.samples) if sample.image not in left_out]
        leaks = find_leaks([found.samples[n] for n in kept], [found.groups[n] for n in kept])
        found = replace(found, leaks=leaks)
    return found, split


def _learned_by(first: RunFolder, found: Audit, config: Config, display: Display) -> tuple[Audit, set[str]]:
    """The images that `first` has learned from, and the audit with those as training rows of any split."""
    seen = find_seen(found, first, display, config.data.shared_ids)
    if len(seen.images) == len(found.samples):
        raise UserError(
            "The first model has learned from all of these images or their lesions, so none could test it; "
            "give other data or, if they are other lesions or patients, other ids."
        )
    if seen.images:
        images = counted(len(seen.images), "image")
        display.say(f"The first model has learned from {images} or their lesions. They only train.")
    samples = [replace(s, split="train") if s.split and s.image in seen.images else s for s in found.samples]
    return replace(found, samples=samples, skipped=found.skipped + seen.doubts), set(seen.images)


def split_audited(
    found: Audit, config: Config, run: RunFolder, display: Display, learned: Collection[str] = ()
) -> Split:
    """A run that has trained anything keeps the split that it saved."""
    check_files(found.problems, config.data, display)
    started = run.has_work
    # A doubt, such as ids that were filled down, may explain a leak that is refused.
    refused = found.leaks and not (started or config.split.allow_leaks)
    for warning in found.doubts if refused else found.warnings():
        display.say(warning)
    if not started:
        _check_leaks(found.leaks, config)
        return _split(found.samples, found.groups, found.digests, config, learned)
    saved = run.read_split()
    # Inferred ids, like duplicates, may link more than they did when the run began, in the same data.
    written = [
        replace(s, patient=None, lesion=None, original=None) if s.inferred else s for s in found.samples
    ]
    check_same_data(saved, written, found.digests)
    linked = found.sure_groups or found.groups  # a started run loses no rows to an unsure link
    groups = {sample.image: group for sample, group in zip(found.samples, linked, strict=True)}
    split = regroup(saved, groups, keep_leaks=bool(found.leaks) and config.split.allow_leaks)
    for note in describe_left_out(split):
        display.say(note)
    return split


def _check_leaks(leaks: Sequence[Leak], config: Config) -> None:
    if leaks and not config.split.allow_leaks:
        example = " and ".join(f"{images[0]} in {part}" for part, images in leaks[0].splits.items())
        raise UserError(
            f"The supplied split divides {counted(len(leaks), 'group')} of images that share a "
            f"patient, lesion or picture, such as {example}, which inflates the scores; add "
            "data.keep_split=false to split afresh, or split.allow_leaks=true to keep it as it is."
        )


def preview(manifest: Manifest, config: Config, run: RunFolder, display: Display) -> tuple[Audit, Split]:
    """The split for a dry run, which opens no image and so knows neither duplicates nor hashes."""
    for note in manifest.notes + manifest.doubts:
        display.say(note)
    check_files(manifest.problems, config.data, display)
    samples, groups = manifest.samples, name_groups(manifest.samples, [])
    if not run.has_work:
        _check_leaks(find_leaks(samples, groups), config)
    ids = [sample.image for sample in samples]
    split = run.read_split() if run.has_work else _split(samples, groups, ids, config)
    digests = {row.image: row.sha256 for row in split.rows}
    samples = [sample for sample in samples if sample.image in digests]
    found = Audit(samples, [digests[sample.image] for sample in samples], [], synthetic=manifest.synthetic)
    return found, split


def check_unpacked(samples: Sequence[Sample], executor: Executor) -> None:
    """Refuse pictures that were unpacked into a cache which a cluster's other nodes cannot see."""
    if not executor.spread:
        return
    cache = cache_folder("unpacked")
    if file := next((sample.path for sample in samples if sample.path.is_relative_to(cache)), None):
        executor.wait_for_worker()
        if False in executor.on_nodes(partial(os.path.exists, str(file))).values():
            folder = cache.joinpath(*file.relative_to(cache).parts[:2])
            raise UserError(
                f"The pictures were unpacked in {folder}, which other nodes cannot see; copy that folder to "
                "storage that all nodes share, and give the copy in place of the packed file."
            )


def check_files(problems: Sequence[Problem], settings: ReaderSettings, display: Display) -> None:
    for problem in problems[:LISTED_PROBLEMS]:
        display.say(f"{problem.file}: {problem.reason}")
    if len(problems) > LISTED_PROBLEMS:
        display.say(f"... and {len(problems) - LISTED_PROBLEMS:,} more; `distlesion audit --json` lists all.")
    if problems and not settings.skip_bad:
        first = problems[0]
        raise UserError(
            f"{counted(len(problems), 'file')} cannot be used, such as {first.file} ({first.reason}); "
            "mend them, or add data.skip_bad=true to go on without them."
        )


def _split(
    samples: Sequence[Sample],
    groups: Sequence[str],
    digests: Sequence[str],
    config: Config,
    learned: Collection[str] = (),
) -> Split:
    if clash := sorted({sample.label for sample in samples} & set(COLUMNS)):
        raise UserError(
            f"The class '{clash[0]}' has the name of another column of the predictions; "
            f"rename it with 'data.label_map={{{clash[0]}: NAME}}'."
        )
    return make_split(samples, groups, digests, config.split, split_seed(config), learned)
