"""`evaluate`: an OCT model's scores on other labelled scans."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from distlesion.core.display import Display
from distlesion.data.splits import SplitRow
from distlesion.ensemble.prevalence import class_shares
from distlesion.methods.oct.measuring import FeatureTable, agreement, measure_rows
from distlesion.methods.oct.pages import SingleScans, render
from distlesion.methods.oct.queries import pitch_for
from distlesion.methods.oct.reading import ScanData, read_data
from distlesion.methods.oct.saving import load_model
from distlesion.methods.oct.scoring import score_booster
from distlesion.methods.oct.settings import OctEvaluateConfig, OctRecipe, check_by_scan
from distlesion.methods.oct.tables import holds_features
from distlesion.reporting.files import write_report
from distlesion.runs.folder import RunFolder
from distlesion.workflow.evaluation import check_folder, leave_out_seen, match_classes, save_evaluation
from distlesion.workflow.method import Metrics, Paths
from distlesion.workflow.provenance import save_provenance
from distlesion.workflow.splitting import check_files


def evaluate_scans(run: RunFolder, data: Paths, out: Path, config: OctEvaluateConfig) -> Metrics:
    model = load_model(run)
    titles = run.read_titles().with_setting(config.titles, [*model.classes, *model.config.columns])
    check_folder(out, model.config.columns)
    check_by_scan(config.data.per)
    shares = class_shares(config.prevalence, model.classes, model.trust, run.read_counts())
    oct, settings = model.config.oct, replace(config.data, keep_split=False)
    if holds_features(data, settings, oct):
        oct = replace(oct, start="features")
    extractor = model.extractor(run, config.device)
    with Display() as display:
        scan_data = read_data(data, settings, oct, pitch_for(oct, config.oct), display)
        check_files(scan_data.audit.problems, settings, display)
        samples = match_classes(scan_data.audit.samples, model.classes)
        audit = replace(scan_data.audit, samples=samples, digests=_digests(scan_data, run))
        outside = leave_out_seen(audit, run, display, settings.shared_ids)
        rows = [
            SplitRow(sample.image, sample.label, group, "test", None, "")
            for sample, group in zip(outside.samples, outside.groups, strict=True)
        ]
        table = measure_rows(extractor, scan_data, rows, map, display)

    features = FeatureTable(table, rows, model.classes, oct)
    test = features.labelled
    more = {
        "versus_normal": {
            name: {"test": score_booster(booster, test.among([str(model.normal), name]))}
            for name, booster in model.versus.items()
        },
        "segmentation": {"test": agreement(table, oct)} if model.working_pitch and scan_data.scans else {},
        "statistics": test.statistics(),
    }
    predictions = model.predict([row.image for row in rows], features.of(rows))
    scans = SingleScans(model, extractor, scan_data, features, config.report.images, titles)
    report = replace(config.report, images=False)  # thumbnails are for photos
    metrics = save_evaluation(
        out,
        run,
        outside,
        predictions,
        model.synthetic,
        report,
        data,
        scans.examples(),
        more,
        titles,
        scans.mistakes,
        shares,
    )
    save_provenance(out, run, OctRecipe, outside, config)
    features.write(out / "features.csv", audit.synthetic)
    page = partial(render, "oct_evaluation.html", model)
    write_report(out / "explanations.html", page, metrics | {"titles": titles})
    return metrics


def _digests(scan_data: ScanData, run: RunFolder) -> list[str]:
    """Each sample's digest. Masks and table rows take that of the run's row with the same id and patient."""
    audit = scan_data.audit
    if any(checked.scan.page for checked in scan_data.scans.values()):
        return audit.digests
    known = {(row.image, row.group): row.sha256 for row in run.read_split().rows}
    rows = zip(audit.samples, audit.groups, audit.digests, strict=True)
    return [known.get((sample.image, group), digest) for sample, group, digest in rows]
