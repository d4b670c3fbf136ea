import re
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from predictions import GRID, noisy

from distlesion.data.audit import Audit
from distlesion.data.findings import Giveaway, Leak
from distlesion.data.manifest import Problem
from distlesion.ensemble.combine import fit_ensemble
from distlesion.reporting.charts import learning_charts, roc_charts
from distlesion.reporting.duplicates import MAX_PER_SET, MAX_SETS
from distlesion.reporting.metrics import measure
from distlesion.reporting.report import render_report
from distlesion.reporting.summary import Rows, summarise
from distlesion.reporting.wording import chi2_verdict

RUN = {
    "recipe": "quick",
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
}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(re.sub("<style>.*?</style>", "", html, count=1, flags=re.DOTALL))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def epochs(losses):
    return [
        {"epoch": epoch, "train_loss": loss, "validation_loss": loss, "validation_balanced_accuracy": 0.5}
        for epoch, loss in enumerate(losses, 1)
    ]


def report(members=GRID[:6], classes=("mel", "nv", "bcc"), audit=(), paths=(), synthetic=False, **run):
    classes, present = list(classes), run.pop("present", len(classes))
    labels = np.arange(200) % len(classes), np.arange(200) % present
    validation, test = (Rows(noisy(len(members), y, len(classes), seed), y) for seed, y in enumerate(labels))
    ensemble = fit_ensemble(members, validation.probabilities, validation.labels, "table", 0)
    counts = {"validation": dict.fromkeys(classes, 7), "test": dict.fromkeys(classes[:present], 7)}
    metrics = summarise(ensemble, classes, validation, test)
    metrics |= {"synthetic": synthetic, "classes": classes, "run": RUN | {"counts": counts} | run}
    html = render_report(
        metrics,
        ensemble.predict(test.probabilities)["chi2"],
        test.labels,
        {member.name: epochs([1.5, 1.0]) for member in members},
        f"recipe: {metrics['run']['recipe']}",
        Audit([], [], [], **dict(audit)).to_json(),
        dict(paths),
    )
    return metrics, Page(html)


@pytest.mark.parametrize(("members", "classes", "present"), [(1, 2, 2), (2, 2, 1), (6, 7, 6), (96, 20, 20)])
def test_page_gives_the_verdict_first_and_needs_nothing_else(members, classes, present):
    metrics, page = report(GRID[:members], [f"class {index}" for index in range(classes)], present=present)
    assert re.search(r"[\d.]+%", page.text)[0] == f"{metrics['test']['balanced_accuracy']:.1%}"
    assert all(member.name in page.text for member in GRID[:members])
    assert ("Best single member" in page.text) == (members > 1)
    assert ("The test set has no image of" in page.text) == (present < classes)
    assert page.tags.count("svg") == 3 + (present if present > 1 else 0)
    assert page.text.count("not a medical device") == 1
    assert not re.search(r"\b(nan|None)\b", page.text)
    assert all(link.startswith(("#", "data:")) for link in page.links) and "script" not in page.tags


def test_cautions_come_before_the_figures_and_only_when_they_apply():
    leak = Leak("a", {"train": ["a"], "test": ["b"]})
    cautions = ["Synthetic data", "1 member failed", "x/se: loss is not finite", "not the paper's method"]
    cautions += ["mostly nevi", "No pretrained weights", "The supplied split leaks"]
    settings = {"protocol": "paper", "share_trunk": True, "pretrained": False}
    _, page = report(
        synthetic=True, failed={"x/se": "loss is not finite"}, audit={"leaks": [leak]}, **settings
    )
    _, clean = report()
    for caution in cautions:
        assert caution in page.text.partition("Metrics")[0] and caution not in clean.text
    assert "Validation images chose the weights" in clean.text
    assert "Out-of-fold images chose the weights" in report(protocol="kfold", folds=5)[1].text


def test_users_text_stays_text():
    def odd(name):
        return f'_{name} <b title="é">$x^2$</b> &amp; {{{{ 1 }}}}'

    audit = {
        "problems": [Problem(odd("file"), odd("reason"))],
        "duplicates": [[odd("image"), "b"]],
        "duplicate_kinds": ["copy"],
        "conflicts": [{odd("image"): odd("label"), "b": "nv"}],
        "leaks": [Leak("a", {"train": [odd("leak")], "test": ["b"]})],
        "giveaways": [Giveaway(odd("field"), odd("example"))],
        "notes": [odd("table")],
    }
    run = {"recipe": odd("recipe"), "notes": [odd("note")], "failed": {odd("member"): odd("failure")}}
    _, page = report(classes=[odd("class"), "values", "items"], present=2, audit=audit, **run)
    for name in "file reason image label leak field example table recipe note member failure class".split():  # noqa: SIM905
        assert odd(name) in page.text
    assert "b" not in page.tags


def test_duplicates_are_pictured_within_bounds_and_conflicts_first(tmp_path):
    Image.new("RGB", (40, 30), "brown").save(tmp_path / "one.png")
    sets = [[f"set{index}-{copy}" for copy in range(6)] for index in range(30)]
    audit = {
        "duplicates": sets,
        "duplicate_kinds": ["copy"] * 30,
        "conflicts": [{"set29-0": "mel", "set29-1": "nv"}],
    }
    paths = {image: tmp_path / "one.png" for ids in sets for image in ids} | {"set0-0": tmp_path / "gone.png"}
    _, page = report(audit=audit, paths=paths)
    assert page.tags.count("img") == MAX_SETS * MAX_PER_SET - 1
    assert re.search(r"labels differ.*set29-0.*set0-0", page.text)
    assert "holds patient images" in page.text.partition("Metrics")[0]

    _, page = report(audit=audit)
    assert "set0-0" in page.text and "img" not in page.tags and "patient images" not in page.text


@pytest.mark.parametrize(
    ("best_member", "average", "words"),
    [
        (0.0, 0.05, "ensemble did not help"),
        (-0.02, -0.01, "ensemble did not help"),
        (0.05, 1e-16, "weights did not help"),
        (0.05, 0.01, "one image could undo"),
        (0.05, 0.03, "beat averaging"),
    ],
)
def test_verdict_claims_no_more_than_the_figures(best_member, average, words):
    assert words in chi2_verdict({"best_member": best_member, "average": average}, one_image=0.01)


def test_drawn_roc_curves_have_the_reported_area_and_few_points():
    labels = np.arange(20_000) % 2
    probabilities = noisy(1, labels, 2)[0]
    figures = measure(probabilities, labels, ["a", "b"])["per_class"]
    charts = roc_charts(probabilities, labels, ["a", "b"])
    assert len(charts) == 2
    for chart in charts:
        curve = chart.lines[-1]
        assert np.trapezoid(curve.ys, curve.xs) == pytest.approx(figures[chart.title]["roc_auc"], abs=1e-3)
        assert len(curve.xs) < 1000


@pytest.mark.parametrize(
    "losses", [[0.7], [0.0, 0.0], [1e9, 0.9, 0.01], [1.0, float("nan"), None, 0.5], np.linspace(2, 0.1, 50)]
)
@pytest.mark.parametrize("networks", [1, 20])
def test_learning_curves_stay_inside_their_axes(losses, networks):
    charts = learning_charts({f"network {index}": epochs(losses) for index in range(networks)} | {"new": []})
    assert len(charts) == 3
    for chart in charts:
        assert len(chart.lines) == networks + (networks > 1)
        for line in chart.lines:
            points = np.array([point.split(",") for point in chart.points(line).split()], float)
            assert (points >= 0).all() and (points <= (chart.x.length, chart.y.length)).all()
