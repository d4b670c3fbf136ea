"""Renders the OCT method's HTML pages."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from markupsafe import Markup

from distlesion.auditing.audit import Audit
from distlesion.data.splits import SplitRow
from distlesion.data.titles import Titles
from distlesion.methods.oct import plots
from distlesion.methods.oct.charts import importance_chart, shap_chart
from distlesion.methods.oct.classifier import LabelledFeatures
from distlesion.methods.oct.description import describe_methods, find_deviations
from distlesion.methods.oct.explain import Case, explain_case
from distlesion.methods.oct.measuring import FeatureExtractor, FeatureTable, MeasuredScan
from distlesion.methods.oct.model import OctModel
from distlesion.methods.oct.reading import ScanData
from distlesion.methods.oct.scans import Scan
from distlesion.reporting.cases import Evidence
from distlesion.reporting.mistakes import Mistake
from distlesion.reporting.pages import render_page
from distlesion.reporting.sharing import FEWEST_GROUPS
from distlesion.reporting.wording import amount

OVERFIT = 0.1  # the report warns if balanced accuracy is this much higher on training than on held-out rows
MAX_EXAMPLES = 8
OUTLINED = "The structures that were measured"


def render(template: str, model: OctModel, values: dict[str, Any]) -> str:
    """Fills in one of this method's templates. `values` include the `titles`."""
    shared = {
        "model": model,
        "synthetic": model.synthetic,
        "colours": plots.colours(model.config.oct),
        "units": model.config.oct.units,
        "amount": amount,
    }
    return render_page(template, shared | values | {"noun": "scan"}, package="distlesion.methods.oct")


def render_report(model: OctModel, labelled: LabelledFeatures, audit: Audit, values: dict[str, Any]) -> str:
    """report.html. `values` are from `report_values`."""
    known = labelled.part("train", "validation")
    patients = Counter(label for label, _ in {(row.label, row.group) for row in known.rows})
    rare = [name for name in model.classes if patients[name] < FEWEST_GROUPS]
    known = known.where([row.label not in rare for row in known.rows])
    scores = {part: values[part]["balanced_accuracy"] for part in ("training", "test", "cross_validation")}
    held = min((scores[part] for part in ("test", "cross_validation") if scores[part] is not None), default=1)
    by_patient = all(sample.patient for sample in audit.samples) and not audit.leaks
    titles, units, normal = values["titles"], model.config.oct.units, model.normal
    numbers = {name: number for number, name in enumerate(model.classes, 1)}
    # A class has one chart, against normal if it can. Without that, two classes would mirror each other.
    drawn = [] if model.versus else model.classes[len(numbers) == 2 :]
    own = {
        "members": [],
        "rare": rare,
        "statistics": {name: own for name, own in values["statistics"].items() if name not in rare},
        "by_patient": by_patient,
        "methods": describe_methods(model, values, by_patient),
        "deviations": find_deviations(model),
        "overfit": (scores["training"] or 0) - held > OVERFIT,
        "importance": importance_chart(values["shap"], titles),
        "class_charts": [
            shap_chart(numbers[name], model.booster, known, name, units, titles)
            for name in drawn
            if name not in rare
        ],
        "versus_charts": {
            name: shap_chart(
                numbers[name], booster, known.among([str(normal), name]), name, units, titles, normal
            )
            for name, booster in model.versus.items()
            if name not in rare
        },
    }
    return render("oct_report.html", model, values | own)


@dataclass
class SingleScans:
    """What cases.html shows of single test scans."""

    model: OctModel
    extractor: FeatureExtractor
    scan_data: ScanData
    features: FeatureTable
    images: bool
    titles: Titles

    def examples(self) -> str:
        """The section that explains the first test scan of each class."""
        rows = _examples(self.features.labelled).rows
        cases = [self._explain(row, self._pictures(row).get(OUTLINED)) for row in rows]
        return render("oct_examples.html", self.model, {"cases": cases, "titles": self.titles})

    def mistakes(self, mistakes: Sequence[Mistake]) -> list[Evidence]:
        rows, found = {row.image: row for row in self.features.rows}, []
        for row in (rows[own.image] for own in mistakes):
            pictures = self._pictures(row)
            values = {"case": self._explain(row, None), "outlined": bool(pictures), "titles": self.titles}
            found.append(Evidence(pictures, Markup(render("oct_mistake.html", self.model, values))))
        return found

    @cached_property
    def _measure(self) -> Callable[[Scan, None], MeasuredScan]:
        return self.extractor.load()

    def _pictures(self, row: SplitRow) -> dict[str, str]:
        if not (self.images and self.scan_data.scans):
            return {}
        scan, oct = self.scan_data.scans[row.image].scan, self.model.config.oct
        own = self._measure(scan, None)
        plain = {} if own.pixels is None else {"The scan": plots.overlay(own.pixels, {}, scan.pitch, oct)}
        return plain | {OUTLINED: plots.overlay(own.pixels, own.masks, scan.pitch, oct)}

    def _explain(self, row: SplitRow, picture: str | None) -> Case:
        return explain_case(self.model, row.image, self.features.of([row])[0], picture, row.label)


def _examples(labelled: LabelledFeatures) -> LabelledFeatures:
    """The first test scan of each class."""
    test = labelled.part("test")
    firsts = np.unique(test.labels, return_index=True)[1][:MAX_EXAMPLES]
    return replace(test, rows=[test.rows[n] for n in firsts], values=test.values[firsts])
