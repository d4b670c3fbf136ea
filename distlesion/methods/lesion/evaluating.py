"""`evaluate`: a finished run's score on other labelled images."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from distlesion.auditing.audit import audit
from distlesion.core.display import Display
from distlesion.core.errors import UserError
from distlesion.data.fields import absent_fields, patient_fields
from distlesion.data.images import read_file
from distlesion.data.lesions import NoLesionIds, lesions_of_samples
from distlesion.data.manifest import Sample
from distlesion.data.reading.reader import read_manifest
from distlesion.ensemble.prevalence import class_shares
from distlesion.ensemble.trust import Trust
from distlesion.inference.explainer import Explainer, Question
from distlesion.inference.prediction import Predictor
from distlesion.methods.lesion.mistake_maps import map_mistakes
from distlesion.methods.lesion.settings import LesionConfig
from distlesion.reporting.mistakes import Mistake
from distlesion.runs.folder import RunFolder
from distlesion.settings.verbs import EvaluateConfig
from distlesion.workflow.evaluation import check_folder, leave_out_seen, match_classes, save_evaluation
from distlesion.workflow.method import Metrics, Paths
from distlesion.workflow.provenance import save_provenance
from distlesion.workflow.splitting import check_files


def evaluate_images(run: RunFolder, data: Paths, out: Path, config: EvaluateConfig) -> Metrics:
    model = Predictor(run, config)
    titles = run.read_titles().with_setting(config.titles, model.classes)
    check_folder(out)
    shares = class_shares(config.prevalence, model.classes, model.model.trust, run.read_counts())
    manifest = read_manifest(data, replace(config.data, keep_split=False))
    manifest.samples = match_classes(manifest.samples, model.classes)
    lesions, of_lesions = _lesions(manifest.samples, config.data.per, model.model.trust)
    with Display() as display:
        for note in manifest.notes + of_lesions:
            display.say(note)
        found = audit(manifest, progress=display.progress)
        check_files(found.problems, config.data, display)
        outside = leave_out_seen(found, run, display, config.data.shared_ids)
        outside = replace(outside, notes=outside.notes + of_lesions, lesions=lesions)
        fields = list(patient_fields(outside.samples, model.fields, []).values())
        if absent := absent_fields(fields, model.fields):
            outside.notes.append(f"The data gives no {' or '.join(absent)}, which the model could use.")
            display.say(outside.notes[-1])
        files, progress = [sample.path for sample in outside.samples], partial(display.progress, "Predicting")
        predictions = model.predict(files, fields, progress)
    for file, error in zip(files, predictions.errors, strict=True):
        if error:
            raise UserError(
                f"{file} could not be predicted ({error}); mend or remove it, and run this again."
            )
    rows = {sample.image: row for row, sample in enumerate(outside.samples)}

    def question(mistake: Mistake) -> Question:
        row, target = rows[mistake.image], model.classes.index(mistake.prediction)
        return Question(partial(read_file, files[row]), target, fields[row], predictions.outlines.get(row))

    mapped = config.report.images and config.report.explained
    illustrate = partial(map_mistakes, question, Explainer(model)) if mapped else None
    metrics = save_evaluation(
        out,
        run,
        outside,
        predictions,
        model.synthetic,
        config.report,
        data,
        titles=titles,
        illustrate=illustrate,
        shares=shares,
    )
    save_provenance(out, run, LesionConfig, outside, config)
    return metrics


def _lesions(samples: list[Sample], asked: str | None, trust: Trust) -> tuple[dict[str, str], list[str]]:
    """Each image's lesion, or none if the scores are by image; and notes for the user."""
    if (asked or trust.per) == "image":
        return {}, trust.describe_misfit("image")
    try:
        lesions, notes = lesions_of_samples(samples)
    except NoLesionIds:
        if asked:
            raise
        return {}, ["The model answers by lesion, but this data has no lesion ids, so it is scored by image."]
    return lesions, notes + trust.describe_misfit("lesion")
