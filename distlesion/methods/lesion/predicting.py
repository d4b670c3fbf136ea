"""`predict`: from files and folders to a table of probabilities."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from distlesion.core.display import Display
from distlesion.core.errors import UserError
from distlesion.core.words import some
from distlesion.data.discover import image_id, some_images
from distlesion.ensemble.lesions import Lesions, by_lesion, for_each_image
from distlesion.ensemble.predictions import Predictions
from distlesion.ensemble.prevalence import class_shares
from distlesion.inference.prediction import Predictor
from distlesion.inference.submission import MILK10K, check_image_names, submission_columns, write_submission
from distlesion.runs.folder import RunFolder
from distlesion.settings.verbs import PredictConfig
from distlesion.workflow.destination import check_destination, replacing
from distlesion.workflow.notes import skipped


def predict_images(
    run: RunFolder,
    images: Sequence[str | Path],
    out: Path | None,
    config: PredictConfig,
    table: Path | None,
    explain: bool = False,
) -> Predictions:
    passed_over: list[Path] = []
    model, files = Predictor(run, config), some_images(images, passed_over)
    notes = []
    if config.data.where:
        from distlesion.data.fields import wanted_files  # slow to import

        files, note = wanted_files(table, files, config.data)
        notes.append(note)
    if config.format != "table":
        submission_columns(model.classes, config.format)
    lesions, of_lesions = _lesions(model, files, table, config)
    if config.format != "table" and not lesions:
        check_image_names([image_id(file) for file in files])
    counts = run.read_counts()
    assumed = counts if config.format == MILK10K else {}  # F1 depends on how common each class is
    shares = class_shares(config.prevalence or assumed, model.classes, model.model.trust, counts)
    if out is not None:
        check_destination(out)
    pages: list[Path] = []
    if explain:
        from distlesion.methods.lesion import explaining

        pages = explaining.heat_pages(out, len(files))
    fields, of_fields = _patient_fields(model, files, table, config, read=bool(config.data.where or lesions))
    notes += of_lesions + of_fields + skipped(passed_over, "pictures", [table, out, *pages])
    if model.synthetic:
        notes.append(
            "This model was trained on synthetic pictures: its predictions mean nothing for real skin."
        )
    with Display() as display:
        for note in notes:
            display.say(note)
        by_image = model.predict(files, fields, partial(display.progress, "Predicting"))
        for file, error in zip(files, by_image.errors, strict=True):
            if error:
                display.say(f"{file}: {error}")
    predictions = (by_lesion(by_image, lesions) if lesions else by_image).reweighted(shares)
    if out is not None:
        with replacing(out):
            if config.format == "table":
                paths = list(map(str, files))
                predictions.write(
                    out, model.synthetic, file=Lesions(lesions).joined(paths) if lesions else paths
                )
            else:
                write_submission(out, predictions, config.format)
    if explain:
        shown = for_each_image(predictions, lesions, by_image) if lesions else predictions
        explaining.explain_files(model, files, fields, shown, pages)
    return predictions


def _lesions(
    model: Predictor, files: list[Path], table: Path | None, config: PredictConfig
) -> tuple[list[str], list[str]]:
    """Each file's lesion, or none if the answers are by image; and notes for the user."""
    trust, asked = model.model.trust, config.data.per
    if config.format != "table":
        rows = "lesion" if config.format == MILK10K else "image"
        if asked not in (None, rows):
            raise UserError(f"format={config.format} has a row for each {rows}; leave data.per={asked} out.")
        asked = rows
    if (asked or trust.per) == "image":
        return [], trust.describe_misfit("image")
    from distlesion.data.lesions import NoLesionIds, lesions_of_files  # slow to import

    try:
        if asked or table:
            lesions, notes = lesions_of_files(files, table, config.data)
            return lesions, notes + trust.describe_misfit("lesion")
    except NoLesionIds:
        if asked:
            raise
    return [], [
        "This model answers by lesion, but each image gets its own answer here. To combine them, give lesion "
        "ids in --metadata TABLE, or add data.per=lesion if each folder is one lesion."
    ]


def _patient_fields(
    model: Predictor, files: list[Path], table: Path | None, config: PredictConfig, read: bool
) -> tuple[list[dict[str, str]], list[str]]:
    """Each file's fields, and notes for the user. `read` says that the table has had another use."""
    empty: list[dict[str, str]] = [{}] * len(files)
    if not model.fields:
        table = None if read else table
        return empty, [f"This model uses no patient fields, so {table.name} is not read."] if table else []
    if not table:
        names = ", ".join(model.fields)
        return empty, [f"Predicting from the images alone; --metadata TABLE would add {names}."]
    from distlesion.data.fields import read_fields  # slow to import

    fields, notes = read_fields(table, files, model.fields, config.data)
    encoders, cells = (
        model.model.field_encoders,
        dict.fromkeys(cell for row in fields for cell in row.items()),
    )
    if unseen := [" ".join(cell) for cell in cells if not any(own.takes(*cell) for own in encoders)]:
        notes.append(f"Training had none of these values, so they count as missing: {some(unseen)}.")
    return fields, notes
