"""Reports of made-up runs, which train nothing."""

import re
from dataclasses import asdict
from functools import partial
from html.parser import HTMLParser
from pathlib import Path

import numpy as np

from distlesion.auditing.audit import Audit
from distlesion.data.field_encoder import FieldEncoder
from distlesion.data.manifest import Sample
from distlesion.ensemble.combine import fit_ensemble
from distlesion.ensemble.predictions import Predictions
from distlesion.ensemble.trust import Trust, fit_trust
from distlesion.methods.lesion.report import render_report
from distlesion.methods.lesion.specs import list_classifiers
from distlesion.methods.lesion.summary import Rows, summarise
from distlesion.methods.registry import load_recipe
from distlesion.reporting.assessment import assess
from distlesion.reporting.cases import render_cases
from distlesion.reporting.files import write_report
from distlesion.reporting.scored import Scored
from distlesion.reporting.tables import write_report_tables
from distlesion.workflow.results import report_values
from tests.support.predictions import noisy

RUN = {
    "recipe": "quick",
    "data": "",
    "protocol": "grouped",
    "folds": 1,
    "share_trunk": False,
    "pretrained": True,
    "statistic": "table",
    "groups": {"validation": 150, "test": 150},
    "devices": "2 CPU cores",
    "seconds": 900.0,
    "version": "0.1.0",
    "notes": [],
    "failed": {},
    "diverged": [],
}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.ids, self.text = [], [], [], ""
        self.feed(re.sub("<style>.*?</style>", "", html, count=1, flags=re.DOTALL))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.ids += [value for key, value in attributes if key == "id"]
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def epochs(losses):
    return [
        {"epoch": epoch, "train_loss": loss, "validation_loss": loss, "validation_balanced_accuracy": 0.5}
        for epoch, loss in enumerate(losses, 1)
    ]


def scored(probabilities, labels, classes, fields=(), trust=None, path=Path("none.jpg")):
    samples = [
        Sample(f"image{row}", path, classes[label], fields=dict(fields[row % len(fields)]) if fields else {})
        for row, label in enumerate(labels)
    ]
    images = [sample.image for sample in samples]
    found = Predictions(images, list(classes), probabilities, [None] * len(images), trust or Trust())
    return Scored(samples, images, found)


def report(
    members=6,
    classes=("mel", "nv", "bcc"),
    audit=(),
    paths=(),
    synthetic=False,
    settings=(),
    like="regnet-chi2",
    collapsed=(),
    folder=None,
    **run,
):
    """The metrics and the page of a made-up run. Only with a `folder` are its files written."""
    config = load_recipe(like, settings)
    specs = list_classifiers(config)[:members]
    members = list(dict.fromkeys(member for spec in specs for member in spec.members))
    classes, present = list(classes), run.pop("present", len(classes))
    labels = np.arange(200) % len(classes), np.arange(200) % present
    validation, test = (Rows(noisy(len(members), y, len(classes), seed), y) for seed, y in enumerate(labels))
    validation.probabilities[list(collapsed)] = np.eye(len(classes))[0]
    ensemble = fit_ensemble(members, validation.probabilities, validation.labels, "table", 0)
    held, final = (ensemble.predict(rows.probabilities)["chi2"] for rows in (validation, test))
    trust = fit_trust(held, validation.labels, classes, None, config.refer)
    path = dict(paths).get("every", Path("none.jpg"))
    rows = scored(trust.calibrate(final), test.labels, classes, run.pop("fields", ()), trust, path)
    counts = {part: dict.fromkeys(classes, 7) for part in ("train", "validation", "test")}
    metrics = summarise(ensemble, classes, validation, test) | {"test": assess(rows), "trust": asdict(trust)}
    metrics |= {"synthetic": synthetic, "classes": classes, "run": RUN | {"counts": counts} | run}
    results = {spec.name: {"history": epochs([1.5, 1.0]), "tuning": {"precision": "fp32"}} for spec in specs}
    if config.metadata.fields:  # the data has no site
        results[specs[0].name]["encoder"] = asdict(
            FieldEncoder.fit([{"age": "30", "sex": "male"}, {"age": "50"}])
        )
    pictured = [Sample(image, path, classes[0]) for image, path in dict(paths).items()]
    found = Audit(pictured, [], [], **dict(audit))
    values = report_values(
        metrics, rows, config, {name: own["history"] for name, own in results.items()}, found
    )
    render, charts = partial(render_report, config, specs, results), []
    if folder:
        write_report_tables(folder, metrics, rows)
        write_report(folder / "report.html", render, values)
        page = Page((folder / "report.html").read_text())
    else:
        page = Page(render(values | {"figure": lambda chart: charts.append(chart) or ""}))
    page.charts = {chart.name: chart for chart in charts if chart}
    failed = metrics["run"]["failed"]
    page.cases = Page(
        render_cases(
            rows, config.report, synthetic=synthetic, audit=found, failed=failed, titles=values["titles"]
        )
    )
    return metrics, page
