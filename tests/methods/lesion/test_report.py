import re
from base64 import b64decode
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from distlesion.auditing.findings import Leak
from distlesion.core.files import read_csv
from distlesion.data.field_encoder import FieldEncoder
from distlesion.data.giveaways import Giveaway
from distlesion.data.manifest import Problem, Sample
from distlesion.data.origins import name_data
from distlesion.data.titles import Titles
from distlesion.ensemble.trust import Trust
from distlesion.methods.lesion.description import describe_methods
from distlesion.methods.lesion.report import chi2_verdict
from distlesion.methods.lesion.specs import list_classifiers
from distlesion.methods.registry import load_recipe
from distlesion.reporting.assessment import assess
from distlesion.reporting.cases import MAX_PER_SET, MAX_SETS
from distlesion.reporting.mistakes import list_mistakes, worst_mistakes
from distlesion.reporting.score_charts import score_charts
from distlesion.reporting.strata import stratify
from distlesion.reporting.tables import write_report_tables
from distlesion.reporting.wording import amount, lead_score, percent, signed
from distlesion.settings.fields import flatten
from tests.support.reports import report, scored


def top(page):
    return page.text.partition("Each class")[0]


@pytest.mark.parametrize("members", [2, 5])
def test_a_member_near_chance_is_named_as_failed(members):
    metrics, page = report(members, collapsed=[members - 1])
    (name,) = (name for name, own in metrics["members"].items() if own["failed"])
    assert metrics["members"][name]["weight"] == 0
    assert f"1 member failed by ending near chance, and is not in the ensemble: {name}" in top(page)
    assert "1 model failed and had no part in the results" in page.text


@pytest.mark.parametrize(("members", "classes", "present"), [(1, 2, 2), (2, 2, 1), (6, 7, 6), (96, 20, 20)])
def test_page_gives_the_verdict_first_and_needs_nothing_else(members, classes, present):
    metrics, page = report(members, [f"class {index}" for index in range(classes)], present=present)
    assert re.search(r"[\d.]+%", page.text)[0] == f"{lead_score(metrics['test']):.1%}"
    assert all(name in page.text for name in metrics["members"]) and len(metrics["members"]) == (members)
    assert ("Best single member" in page.text) == (members > 1 < present)
    assert ("The test set has no image of" in page.text) == (1 < present < classes)
    assert {"classes", "confusion", "learning"} <= set(page.charts)
    assert ("roc" in page.charts) == ("calibration" in page.charts) == (present > 1)
    assert page.text.count("not a medical device") == 1
    assert not re.search(r"\b(nan|None)\b", page.text)
    assert {link[1:] for link in page.links if link.startswith("#")} <= set(page.ids)
    assert all(link.startswith(("#", "data:,", "cases.html")) for link in page.links)
    assert "script" not in page.tags + page.cases.tags


def test_cautions_come_before_the_figures_and_only_when_they_apply():
    leak = Leak("a", {"train": ["a"], "test": ["b"]})
    cautions = ["Synthetic data", "1 member failed", "x/se", "not the paper's method"]
    cautions += ["mostly nevi", "No pretrained weights", "The supplied split leaks"]
    settings = {"protocol": "paper", "share_trunk": True, "pretrained": False}
    _, page = report(
        synthetic=True, failed={"x/se": "loss is not finite"}, audit={"leaks": [leak]}, **settings
    )
    _, clean = report()
    for caution in cautions:
        assert caution in top(page) and caution not in clean.text
    assert "Validation images chose the weights" in clean.text
    assert "Out-of-fold images chose the weights" in report(protocol="kfold", folds=5)[1].text


def test_users_text_stays_text():
    def odd(name):
        return f'A {name} <b title="é">$x^2$</b> &amp; {{{{ 1 }}}}'

    audit = {
        "problems": [Problem(odd("file"), odd("reason"))],
        "duplicates": [[odd("image"), "b"]],
        "duplicate_kinds": ["copy"],
        "conflicts": [{odd("image"): odd("label"), "b": "nv"}],
        "leaks": [Leak("a", {"train": [odd("leak")], "test": ["b"]})],
        "giveaways": [Giveaway(odd("field"), odd("example"))],
        "notes": [odd("table")],
    }
    run = {"notes": [odd("note")], "failed": {odd("member"): odd("failure")}}
    run["fields"] = [{"site": odd("site")}]
    _, page = report(classes=[odd("class"), "values", "items"], present=2, audit=audit, **run)
    for name in "file reason image label leak field example table note member failure class site".split():  # noqa: SIM905
        assert odd(name)[1:] in page.text + page.cases.text  # a subgroup's value is in lower case
    assert "b" not in page.tags + page.cases.tags


def test_duplicates_are_pictured_within_bounds_and_conflicts_first(tmp_path):
    Image.new("RGB", (40, 30), "brown").save(tmp_path / "one.png")
    sets = [[f"set{index}-{copy}" for copy in range(6)] for index in range(30)]
    audit = {
        "duplicates": sets,
        "duplicate_kinds": ["copy"] * 30,
        "conflicts": [{"set29-0": "mel", "set29-1": "nv"}],
    }
    paths = {image: tmp_path / "one.png" for ids in sets for image in ids} | {"set0-0": tmp_path / "gone.png"}
    page = report(audit=audit, paths=paths)[1].cases
    assert page.tags.count("img") == MAX_SETS * MAX_PER_SET - 1
    assert re.search(r"labels differ.*set29-0.*set0-0", page.text)


def test_mistakes_are_pictured_unless_images_are_off(tmp_path):
    Image.new("RGB", (40, 30), "brown").save(path := tmp_path / "one.jpg", comment="Jane Doe")
    given = {"audit": {"duplicates": [["a", "b"]], "duplicate_kinds": ["copy"]}}
    given["paths"] = dict.fromkeys(["a", "b", "every"], path)
    page = report(**given, settings=["report.mistakes=4"])[1].cases
    assert page.tags.count("img") == 4 + 2
    assert not any(b"Jane" in b64decode(link.partition(",")[2]) for link in page.links)
    page = report(**given, settings=["report.images=false"])[1].cases
    assert "taken for" in page.text and "img" not in page.tags and "Patient data" in page.text


def test_worst_mistakes_lead_with_missed_melanomas_and_show_a_group_once():
    sure = [0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 0.99]
    probabilities = np.array([[1 - p, p] if row < 3 else [p, 1 - p] for row, p in enumerate(sure)])
    rows = replace(scored(probabilities, [0, 0, 0, 1, 1, 1, 0], ["mel", "nv"]), groups=list("abcdeef"))
    mistakes = list_mistakes(rows)
    assert [own.image[-1] for own in mistakes] == list("543210")
    assert [own.image[-1] for own in worst_mistakes(mistakes, 4)] == list("2153")


@pytest.mark.parametrize(
    ("average", "greedy", "best_member", "words"),
    [
        ((0, 0), (-0.01, 0.2), (1e-16, 0.2), "Chi2 did not measurably help."),
        ((0.01, 0.2), (-0.2, -0.01), (0.01, 0.2), "did not help: greedy selection did better"),
        ((-0.01, 0.2), (-0.01, 0.2), (0.01, 0.2), "not measurably better than plain averaging or greedy"),
        ((0.01, 0.2), (0.01, 0.2), (0.01, 0.2), "Chi2 helped"),
    ],
)
def test_verdict_claims_no_more_than_the_intervals(average, greedy, best_member, words):
    leads = {"average": average, "greedy": greedy, "best_member": best_member}
    assert words in chi2_verdict({name: {"low": low, "high": high} for name, (low, high) in leads.items()})


def test_subgroups_have_counts_and_no_score_where_too_small():
    people = [{"Gender": "F", "age_approx": "29", "fitspatrick": "2.0"}] * 28
    people += [{"Gender": "m", "age_approx": "30.0", "fitspatrick": "Type VI"}] * 28
    people += [{"Gender": "unknown", "age_approx": "0", "fitspatrick": "-1"}] * 4
    labels = np.r_[np.arange(28) % 2, np.arange(32) % 3]
    answers = np.where((labels == 0) & (np.arange(60) >= 28), 1, labels)  # only women's melanomas are found
    test = assess(scored(np.eye(3)[answers], labels, ["mel", "nv", "bcc"], people))
    assert {field: list(values) for field, values in test["subgroups"].items()} == {
        "sex": ["female", "male", "unknown"],
        "age": ["under 30", "30 to 44", "unknown"],
        "site": [],
        "source": [],
        "skin type": ["II", "VI", "unknown"],
    }
    women, men, others = test["subgroups"]["sex"].values()
    assert women["counts"] == {"mel": 14, "nv": 14} and women["whole_set"] == pytest.approx((14 / 25 + 1) / 2)
    assert women["balanced_accuracy"]["value"] == 1 > women["balanced_accuracy"]["low"] and not women["below"]
    assert (men["sensitivity"]["count"], men["sensitivity"]["images"]) == (0, 10) and "sensitivity" in men[
        "below"
    ]
    assert others["images"] == 4 and others["balanced_accuracy"] is None and not others["below"]
    assert test["baseline"] == {"class": "mel", "accuracy": 25 / 60, "balanced_accuracy": 1 / 3}
    assert test["watched"]["sensitivity"]["value"] == 14 / 25


@pytest.mark.parametrize("column", ["skin_tone_class", "skin_tone", "skin_type"])
def test_a_skin_scale_is_not_fitzpatricks_unless_its_column_says_so(column):
    tones = ["5", "0", "1.0", "3", "10"]
    metrics, page = report(fields=[{column: tone} for tone in tones])
    assert list(metrics["test"]["subgroups"]["skin type"]) == [f"{column} {n}" for n in (0, 1, 3, 5, 10)]
    assert "data's own scale" in page.text and not re.search("Fitzpatrick [IV]", page.text)

    metrics, page = report(fields=[{column: "0", "Fitzpatrick Skin Type": tone} for tone in ("5", "1")])
    assert list(metrics["test"]["subgroups"]["skin type"]) == ["I", "V"]
    assert "Fitzpatrick V" in page.text and "data's own scale" not in page.text


def test_one_class_gets_its_recall_and_no_score_that_needs_two(tmp_path):
    metrics, page = report(present=1, fields=[{"sex": "f"}, {"sex": "m"}])
    test = metrics["test"]
    assert test["scope"]["classes"] == ["mel"] and test["scope"]["absent"] == ["nv", "bcc"]
    assert "balanced_accuracy" in test["scope"]["unscored"]
    assert all(test[key] is None for key in [*test["scope"]["unscored"], "interval", "macro_f1"])
    assert (
        test["accuracy"] == test["per_class"]["mel"]["recall"] and not test["per_class"]["mel"]["precision"]
    )
    others = [own["test"] for part in ("combiners", "members", "layers") for own in metrics[part].values()]
    assert {own["balanced_accuracy"] for own in [*others, *test["subgroups"]["sex"].values()]} == {None}
    assert "Recall of Melanoma (mel)" in top(page) and "only its recall can be scored" in top(page)
    assert "Balanced accuracy" not in top(page) and "Chi2 helped" not in page.text

    write_report_tables(tmp_path, metrics, scored(np.eye(3)[:1], [0], metrics["classes"]))
    scores = {row["score"]: row["value"] for row in read_csv(tmp_path / "tables" / "scores.csv")}
    assert scores["balanced_accuracy"] == "" and float(scores["accuracy"]) == test["accuracy"]


def test_a_subgroup_of_one_class_is_compared_by_its_recall():
    labels, answers = np.r_[np.arange(60) % 2, [1] * 20], np.r_[np.arange(60) % 2, [0] * 20]
    people = [{"sex": "f"}] * 60 + [{"sex": "m"}] * 20
    men = assess(scored(np.eye(2)[answers], labels, ["mel", "nv"], people))["subgroups"]["sex"]["male"]
    assert men["balanced_accuracy"] is None and men["whole_set"] == 30 / 50
    assert men["accuracy"]["value"] == 0 and men["below"] == ["accuracy"]


def test_each_data_folder_is_a_source(tmp_path):
    samples = [Sample(str(n), tmp_path / name / "images" / f"{n}.jpg", "nv") for n, name in enumerate("abb")]
    assert stratify(samples, [tmp_path / "a", tmp_path / "b"])["source"] == {
        str(tmp_path / "b"): [1, 2],
        str(tmp_path / "a"): [0],
    }
    assert stratify(samples, [tmp_path, tmp_path / "elsewhere"])["source"] == {}


def test_tables_repeat_the_figures_and_run_no_formula(tmp_path):
    fields = [{"sex": "f"}, {"sex": "m"}, {}, {}]
    test = report(2, ["mel", "=1+1"], fields=fields, folder=tmp_path)[0]["test"]
    tables = {path.stem: read_csv(path) for path in (tmp_path / "tables").glob("*.csv")}
    assert set(tables) >= {"scores", "classes", "confusion", "roc", "calibration", "subgroups", "mistakes"}
    scores = {row["score"]: row for row in tables["scores"]}
    assert {key: float(scores["balanced_accuracy"][key]) for key in test["interval"]} == test["interval"]
    assert float(scores["watched_sensitivity"]["low"]) == float(tables["classes"][0]["recall_low"])
    assert len(tables["mistakes"]) == 200 - np.trace(test["confusion"])
    assert [row["images"] for row in tables["subgroups"]] == ["50", "50", "100"]
    assert "'=1+1" in (tmp_path / "tables" / "classes.csv").read_text()


def test_a_subgroup_whose_cases_are_not_referred_is_flagged():
    labels, men = np.arange(240) % 3, np.arange(240) >= 180
    probabilities = np.tile([0.2, 0.6, 0.2], (240, 1))  # every answer is nv, so only the referrals differ
    probabilities[men] = [0.01, 0.98, 0.01]
    rule = Trust(watched=["mel"], threshold=0.1, others=["bcc"], others_threshold=0.1)
    people = [{"sex": "m" if own else "f"} for own in men]
    test = assess(rows := scored(probabilities, labels, ["mel", "nv", "bcc"], people, rule))
    found = test["subgroups"]["sex"]
    assert found["male"]["below"] == ["referred", "others_referred"] and not found["female"]["below"]
    score_charts(rows, test, Titles())["subgroups"].paint(figure := Figure())
    assert [[line.get_marker() for line in axes.lines].count("v") for axes in figure.axes] == [0, 1, 1]


def test_classes_are_shown_by_name_with_their_code():
    _, page = report(settings=["titles={nv: Mole}"])
    for text in (top(page), page.text.partition("Methods")[2], page.cases.text):
        assert "Melanoma (mel)" in text
    assert "Mole (nv)" in page.text and "Mole (nv)" in page.cases.text and "Melanocytic" not in page.text
    prose = page.text.partition("Every setting")[0] + page.cases.text
    assert not re.findall(r".{20}(?<!\()\b(?:mel|nv|bcc)\b", prose)


def test_one_figure_is_always_shown_alike():
    assert all(percent(n / 80) == percent(1 - (80 - n) / 80) for n in range(81))
    assert [signed(own) for own in (1e-17, 0.0003, -0.012)] == ["0.0", "+0.03", "\N{MINUS SIGN}1.2"]
    assert list(map(amount, (59.04, 0.75, 1.06, 99.97, 3.0))) == ["59.0", "0.750", "1.060", "100", "3"]
    metrics, page = report(settings=["refer.sensitivity=0.955"])
    error = f"{100 * metrics['test']['calibration']['error']:.1f} points"
    assert f"off by {error}" in top(page) and f"Error after{error}" in page.text
    assert "at least 95.5%" in page.text and "sensitivity of 95.5%" in page.text


@pytest.mark.parametrize(
    ("files", "name"),
    [
        (["ISIC_0024306", "ISIC_0034320"], "HAM10000"),
        (
            ["ISIC_0024306", "ISIC_0000001", "ISIC_0000002", "7"],
            "the ISIC Archive (2), HAM10000 (1) and other sources (1)",
        ),
        (["PAT_1_2_3"], "PAD-UFES-20"),
        (["Jane Doe"], ""),
    ],
)
def test_published_data_is_named_by_its_ids(files, name):
    assert name_data([Sample(file, Path(f"HAM10000/{file}.jpg"), "nv") for file in files]) == name


def test_the_methods_give_each_setting_that_shapes_the_networks():
    metrics, page = report(like="isic2019-small", data="HAM10000")
    assert "63 images of 3 classes from HAM10000" in page.text
    base = flatten(load_recipe("isic2019-small"))
    encoder = {
        "encoder": asdict(FieldEncoder.fit([{"age": "30"}, {"age": "50"}])),
        "tuning": {"precision": "fp32"},
    }

    def methods(changes):
        config = load_recipe("isic2019-small", {"train.schedule": "step", "augment.tint": 0.1} | changes)
        specs = list_classifiers(config)
        results = {spec.name: encoder for spec in specs}
        return describe_methods(config, specs, results, metrics | {"titles": Titles()})

    changes = {"data.fit": "crop" if base["data.fit"] == "squash" else "squash", "data.crop": 0.77}
    for key, value in base.items():
        if key.startswith(
            ("augment.", "train.", "segment.", "metadata.", "data.crop_", "data.shades", "data.size")
        ):
            if isinstance(value, bool):
                changes[key] = not value
            elif isinstance(value, int | float):
                changes[key] = value + 1 if isinstance(value, int) else 0.9 * value or 0.07
    # These have a note of their own, or no effect beside the other settings here.
    idle = {"train.workers", "train.patience", "train.min_epoch_size", "train.l2", "train.weight_decay"}
    usual = methods({})
    assert not [key for key in changes.keys() - idle if methods({key: changes[key]}) == usual]


def test_the_methods_say_which_backbone_had_which_value():
    own = "per_backbone={regnetx_002: {train.lr: 0.003, train.epochs: 7, train.freeze: 2}}"
    text = report(8, settings=[own])[1].text
    for words in ("7 epochs in batches of 16", "0.003", "its first 2 stages"):
        assert f"{words} (regnetx_002); " in text


def test_methods_and_deviations_follow_the_settings():
    paper = report(96, protocol="paper", settings=["split.protocol=paper"])[1].text
    for words in ("96 networks", "50 epochs in batches of 16", "equally often", "do not differ from it"):
        assert words in paper
    assert "not comparable" not in paper and "logit adjustment" not in paper

    changes = ["train.epochs=1", "train.logit_adjust=0.5", "augment.rotate=0", "grid.pretrained=false"]
    changed = report(4, settings=changes)[1].text
    for words in (
        "1 epoch in",
        "logit adjustment of 0.5",
        "from random weights",
        "train.epochs150",
        "not comparable",
    ):
        assert words in changed
    assert "rotation" not in changed and "train.lr" not in changed.partition("Every setting")[0]

    isic = report(like="isic2019-small", protocol="kfold", folds=3)[1].text
    for words in (
        "formed 3 folds",
        "R2U-Net outlined at 48 px",
        "patient's age and sex.",
        "ISIC 2019",
        "split.folds35",
    ):
        assert words in isic
    light = report(8, like="light-cnn")[1].text
    assert "light CNN study" in light and "Augmentation, where used, was flips." in light
