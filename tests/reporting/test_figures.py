"""The charts and tables that a report leaves for a paper."""

import io
import re
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from distlesion.core.files import read_csv
from distlesion.data.discover import find_images
from distlesion.data.titles import Titles
from distlesion.reporting import figures
from distlesion.reporting.charts import Ranking, confusion_chart, learning_chart, roc_chart
from distlesion.reporting.page_tables import latex_tables
from tests.support.browser import chromium, cut_off, visit
from tests.support.predictions import noisy
from tests.support.reports import epochs, report

ODD = r"[5%] R&D <b>$x^2_{#1}$</b> \input ~"
CLASSES = ["akiec", "bcc", "mel", "nv", ODD]


@pytest.fixture(scope="module")
def drawn(tmp_path_factory, undrawn_charts):
    folder, fields = tmp_path_factory.mktemp("drawn"), [{"sex": "f"}, {"sex": "m"}]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(figures, "draw", undrawn_charts)
        return folder, *report(classes=CLASSES, fields=fields, synthetic=True, folder=folder)


def test_each_chart_is_in_the_page_and_in_three_files_with_its_numbers(drawn):
    folder, _, page = drawn
    names = {"classes", "confusion", "roc", "leads", "calibration", "subgroups", "learning"}
    assert {path.stem for path in (folder / "figures").iterdir()} == names
    assert page.tags.count("svg") == len(names) and len(set(page.ids)) == len(page.ids)
    assert all((folder / link).is_file() for link in page.links if "/" in link)
    for name in names:
        svg, pdf, png = (folder / "figures" / f"{name}.{suffix}" for suffix in ("svg", "pdf", "png"))
        assert "Synthetic data" in "".join(ElementTree.parse(svg).getroot().itertext())
        assert b"/FontFile2" in pdf.read_bytes() and b"/Type3" not in pdf.read_bytes()
        assert round(Image.open(png).info["dpi"][0]) == 300 and Image.open(png).width > 1000
        assert read_csv(folder / "tables" / f"{name}.csv")
    legend = "".join(ElementTree.parse(folder / "figures/roc.svg").getroot().itertext())
    assert "Melanoma (mel), AUC" in legend and "<b>$x^2" in legend and "b" not in page.tags


def test_roc_csv_has_the_reported_areas(drawn):
    folder, metrics, _ = drawn
    rows = read_csv(folder / "tables/roc.csv")
    for name, own in metrics["test"]["per_class"].items():
        points = [
            (row["true_positive_rate"], row["false_positive_rate"]) for row in rows if row["class"] == name
        ]
        assert np.trapezoid(*np.array(points, float).T) == pytest.approx(own["roc_auc"], abs=1e-12)


def test_a_threshold_gives_its_point_of_the_curve():
    positive = np.arange(400) % 2 == 1
    scores = noisy(1, positive.astype(int), 2)[0][:, 1].round(2)
    rows = roc_chart("roc", "", [Ranking("", scores, positive, {})]).rows
    assert len(rows) > 10
    for row in rows:
        called = scores >= row["threshold"]
        assert row["true_positive_rate"] == pytest.approx(called[positive].mean())
        assert row["false_positive_rate"] == pytest.approx(called[~positive].mean())


def test_latex_has_the_pages_figures_and_users_text_as_text(drawn):
    folder, metrics, _ = drawn
    text, mel = (folder / "tables/classes.tex").read_text(), metrics["test"]["per_class"]["mel"]
    assert rf"Melanoma (mel) & {mel['correct']} of 40 & {100 * mel['recall']:.1f}\%" in text
    escaped = r"{[}5\%{]} R\&D \textless{}b\textgreater{}\$x\textasciicircum{}2 \{\#1\}\$"
    assert escaped in text and r"\textbackslash{}input \textasciitilde{}" in text and "Synthetic data" in text
    for table in (folder / "tables").glob("*.tex"):
        columns, body = re.search(r"tabular}{([lr]+)}(.*)bottomrule", table.read_text(), re.DOTALL).groups()
        for row in (line for line in body.splitlines() if line.endswith("\\\\")):
            spanned = sum(int(span) - 1 for span in re.findall(r"multicolumn{(\d+)}", row))
            assert row.count(" & ") + 1 + spanned == len(columns)
    page = '<table data-name="t" aria-label="a_b"><tr><th>c_d</th></tr></table>'
    assert re.search(r"caption{a\\_b\.}.*\nc\\_d", latex_tables(page, False)["t"], re.DOTALL)


def test_a_long_table_runs_over_several_pages():
    page = f'<table data-name="t" aria-label="">{"<tr><th>a</th></tr>" * 100}</table>'
    assert r"\begin{longtable}{l}" in latex_tables(page, False)["t"]


def test_nothing_is_cut_off_on_a_phone_or_on_paper(drawn):
    with chromium() as browser, visit(browser, (drawn[0] / "report.html").as_uri()) as page:
        assert (
            page.locator(".chart svg path").first.evaluate("own => getComputedStyle(own).fill")
            != "rgb(0, 0, 0)"
        )
        assert not cut_off(page)


def test_a_new_report_removes_only_the_files_of_the_old_one(tmp_path):
    report(2, fields=[{"sex": "f"}], folder=tmp_path)
    (tmp_path / "figures/mine.png").touch()
    assert len(list(tmp_path.glob("*/subgroups.*"))) == 3
    report(2, folder=tmp_path)
    assert not list(tmp_path.glob("*/subgroups.*")) and (tmp_path / "figures/mine.png").exists()
    assert not find_images([tmp_path])  # so results may lie in the data's folder


@pytest.mark.parametrize("losses", [[0.7], [0.0, 0.0], [1e9, 0.9, 0.01], [1.0, float("nan"), None, 0.5]])
@pytest.mark.parametrize("networks", [1, 20])
def test_learning_curves_take_any_history(losses, networks):
    chart = learning_chart({f"network {index}": epochs(losses) for index in range(networks)} | {"new": []})
    chart.paint(figure := Figure())
    assert [len(axes.lines) for axes in figure.axes] == [networks + (networks > 1)] * 3
    assert (figure.axes[0].get_yscale() == "log") == (losses[0] == 1e9)
    assert len(chart.rows) == networks * len(losses)


@pytest.mark.filterwarnings("error")
def test_a_chart_takes_any_name_and_ignores_the_users_matplotlib_settings(drawn_charts):
    chart = confusion_chart([[12345, 0], [0, 0]], ["\x07黒色腫", "long " * 60], Titles())
    with matplotlib.rc_context({"text.usetex": True, "savefig.dpi": 20}):
        files = figures.draw(chart, False)
        assert matplotlib.rcParams["text.usetex"]
    assert "黒色腫" in "".join(ElementTree.fromstring(files["svg"]).itertext())
    assert 1000 < Image.open(io.BytesIO(files["png"])).width < 2000
