"""The checks that data must pass before training, and the split that a run then uses."""

from collections.abc import Sequence

from distlesion.data.audit import Audit, audit
from distlesion.data.groups import name_groups
from distlesion.data.manifest import Manifest, Problem, Sample
from distlesion.data.splits import Split, make_split
from distlesion.display import Display
from distlesion.errors import UserError
from distlesion.inference.table import COLUMNS
from distlesion.reporting.wording import counted
from distlesion.runs.folder import RunFolder
from distlesion.runs.resume import check_same_data
from distlesion.schema import Config


def audit_and_split(
    manifest: Manifest, config: Config, run: RunFolder, display: Display
) -> tuple[Audit, Split]:
    """A run that has trained anything keeps the split that it saved."""
    for note in manifest.notes:
        display.say(note)
    found = audit(
        manifest, weights=config.grid.weights, download=config.grid.pretrained, progress=display.progress
    )
    _check_files(found.problems, config, display)
    if found.leaks and not config.split.allow_leaks:
        example = " and ".join(f"{images[0]} in {part}" for part, images in found.leaks[0].splits.items())
        raise UserError(
            f"The supplied split divides {counted(len(found.leaks), 'group')} of images that share a "
            f"patient, lesion or picture, such as {example}, which inflates the scores; add "
            "data.keep_split=false to split afresh, or split.allow_leaks=true to keep it as it is."
        )
    for warning in found.warnings():
        display.say(warning)
    if not run.has_work:
        return found, _split(found.samples, found.groups, found.digests, config)
    saved = run.read_split()
    check_same_data(saved, found.samples, found.digests, found.groups)
    return found, saved


def preview_split(manifest: Manifest, config: Config, run: RunFolder, display: Display) -> Split:
    """A split for a dry run, which opens no image and so knows neither duplicates nor hashes."""
    for note in manifest.notes + manifest.doubts:
        display.say(note)
    _check_files(manifest.problems, config, display)
    if run.has_work:
        return run.read_split()
    samples = manifest.samples
    return _split(samples, name_groups(samples, []), [sample.image for sample in samples], config)


def _check_files(problems: Sequence[Problem], config: Config, display: Display) -> None:
    for problem in problems:
        display.say(f"{problem.file}: {problem.reason}")
    if problems and not config.data.skip_bad:
        first = problems[0]
        raise UserError(
            f"{counted(len(problems), 'file')} cannot be used, such as {first.file} ({first.reason}); "
            "mend them, or add data.skip_bad=true to train without them."
        )


def _split(samples: Sequence[Sample], groups: Sequence[str], digests: Sequence[str], config: Config) -> Split:
    if clash := sorted({sample.label for sample in samples} & set(COLUMNS)):
        raise UserError(
            f"The class '{clash[0]}' has the name of another column of the predictions; "
            f"rename it with 'data.label_map={{{clash[0]}: NAME}}'."
        )
    seed = config.seed if config.split.seed is None else config.split.seed
    return make_split(samples, groups, digests, config.split, seed)
