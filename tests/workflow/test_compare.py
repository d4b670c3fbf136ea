"""`compare`, on the released runs and on copies of them with other answers, names and settings."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

import distlesion
from distlesion import UserError, cli


@pytest.fixture
def run(released):
    return released / "lesion-run"


def edit(file, change):
    change(pd.read_csv(file, dtype=str)).to_csv(file, index=False)


def variant(run, name, wrong=0, **settings):
    """A copy that has other names for its images, and is right on all its test rows but the first few."""
    copy = shutil.copytree(run, run.with_name(name))
    config = yaml.safe_load((copy / "config.yaml").read_text())
    for key, value in settings.items():
        config[key] = config.get(key, {}) | value if isinstance(value, dict) else value
    (copy / "config.yaml").write_text(yaml.safe_dump(config))

    def answer(rows):
        rows = rows[rows["split"] == "test"]
        others = rows["label"].where(rows["label"] != "nv", "mel").where(rows["label"] == "nv", "nv")
        return rows.assign(prediction=np.where(np.arange(len(rows)) < wrong, others, rows["label"]))[::-1]

    edit(copy / "predictions.csv", answer)
    for file in ("predictions.csv", "splits.csv"):
        edit(copy / file, lambda rows: rows.assign(image=[f"{name}; {own[::-1]}" for own in rows["image"]]))
    return copy


def rows_of(run):
    return pd.read_csv(run / "predictions.csv").query("split == 'test'")


def test_two_runs_are_paired_by_content_and_the_report_names_no_path(run, tmp_path, capsys, drawn_charts):
    out = tmp_path / "out"
    longer = {"test_efficientnet": {"train.epochs": 9}}
    better = variant(run, "Jones", per_backbone=longer, data={"images": "/home/Jones"})
    assert cli.main(["compare", str(run), str(better), "--out", str(out)]) == 0
    metrics, own = (json.loads((folder / "metrics.json").read_text()) for folder in (out, run))
    first, second, rows = *metrics["results"].values(), rows_of(run)
    assert (metrics["shared_rows"], metrics["notes"], metrics["seeds"]) == (len(rows), [], [])
    assert first["scores"]["balanced_accuracy"] == pytest.approx(own["test"]["interval"])
    lead = second["differences"]["balanced_accuracy"]
    assert lead["low"] < lead["value"] == pytest.approx(1 - own["test"]["balanced_accuracy"])
    assert second["differences"]["malignancy_auc"] == {"value": 0, "low": 0, "high": 0}
    malignant = rows[rows["label"].isin(["mel", "bcc"])]
    assert first["scores"]["referral_sensitivity"]["value"] == (malignant["referral"] != "no").mean()
    assert metrics["settings"] == {
        "data.images": {"A": None, "B": "/home/Jones"},
        "train.epochs": {"A": 6, "B": 9},
    }

    page, printed = (out / "report.html").read_text(), capsys.readouterr().out
    assert all(f"B is {100 * lead['value']:.1f} points above A" in text for text in (page, printed))
    assert str(better) in printed and "Melanoma (mel)" in page and "Synthetic data" in page
    for text in (page, *(file.read_text() for file in out.glob("*/*") if file.suffix in (".svg", ".tex"))):
        assert not any(word in text for word in ("Jones", "synthetic_0", str(tmp_path)))
    for chart in ("balanced_accuracy", "differences", "roc"):
        assert all((out / f"figures/{chart}.{kind}").stat().st_size > 1000 for kind in ("svg", "pdf", "png"))
        assert set(pd.read_csv(out / f"tables/{chart}.csv")["result"]) >= {"B"}
    assert r"\begin{tabular}" in (out / "tables/scores.tex").read_text()


def test_results_that_differ_only_in_seed_get_a_mean_and_a_spread(run, tmp_path):
    results = [
        variant(run, "a", 4, seed=1),
        variant(
            run, "b", 2, seed=2, compute={"threads": 3}, report={"explained": 5}, prevalence={"mel": 0.1}
        ),
        variant(run, "again", 3, seed=2),
        variant(run, "c", 1, seed=1, train={"epochs": 9}),
        variant(run, "d", 0, seed=2, train={"epochs": 9}),
        variant(run, "e", 0, seed=3, data={"size": 64}),
    ]
    found = distlesion.compare(results, tmp_path / "out", {"names": [own.name for own in results]})
    (first, second), count = found["seeds"], found["shared_rows"]
    assert (first["results"], second["results"], second["against"]) == (["a", "b"], ["c", "d"], ["a", "b"])
    spread = {"mean": 1 - 3 / count, "sd": 2**0.5 / count, "min": 1 - 4 / count, "max": 1 - 2 / count}
    assert first["scores"]["accuracy"] == pytest.approx(spread)
    assert second["differences"]["accuracy"]["value"] == pytest.approx(2.5 / count)
    scores = found.to_pandas().set_index(["result", "score"])
    assert scores.loc[("d", "accuracy"), "difference"] == pytest.approx(4 / count)

    distlesion.compare(results[:1] + results[-1:], tmp_path / "out")
    assert not list((tmp_path / "out/tables").glob("seeds.*"))


def test_one_that_has_learned_from_the_others_test_images_is_refused(run, tmp_path):
    other, moved = variant(run, "other"), rows_of(run)["image"].iloc[0]
    name = f"other; {moved[::-1]}"
    edit(
        other / "splits.csv",
        lambda rows: rows.assign(split=rows["split"].mask(rows["image"] == name, "train")),
    )
    edit(other / "predictions.csv", lambda rows: rows[rows["image"] != name])
    for results in ([run, other], [other, run]):
        with pytest.raises(UserError, match=rf"other has learned from 1 of the \d+ test images .* {moved};"):
            distlesion.compare(results, tmp_path / "out")
    assert not (tmp_path / "out").exists()

    adapted = variant(run, "adapted")  # from a model that had learned from it
    shutil.copytree(other, adapted / "first")
    edit(adapted / "first/splits.csv", lambda rows: rows[rows["split"] != "test"])
    (adapted / "first/origin.json").write_text("{}")
    with pytest.raises(UserError, match="adapted has learned from 1 of"):
        distlesion.compare([run, adapted], tmp_path / "out")


def test_an_evaluation_knows_what_its_model_learned_even_in_resized_copies(released, run):
    table, images = pd.read_csv(run / "splits.csv"), released / "lesions/images"
    learned = table.query("split == 'train'")[:1]
    with Image.open(images / f"{learned['image'].item()}.jpg") as picture:
        picture.resize((2 * picture.width, 2 * picture.height)).save(images / "larger.png")
    rows = table.query("split == 'test'")
    (released / "lesion-export/digests.txt").unlink()

    def evaluate(model, out, *more):
        data = pd.concat([rows, *more])[["image", "label"]]
        return distlesion.evaluate(released / model, data, released / out, {"data.images": images})

    ours = evaluate("lesion-run", "ours")
    with pytest.raises(UserError, match=r"lesion-run/splits\.csv data\.images=FOLDER"):
        distlesion.compare([evaluate("lesion-export", "theirs", learned), run], released / "out")
    shutil.rmtree(run)
    for more, example in ((learned, learned["image"].item()), (learned.assign(image="larger"), "larger")):
        with pytest.raises(UserError, match=f"ours has learned from 1 of .* such as {example};"):
            distlesion.compare([ours, evaluate("lesion-export", "theirs", more)], released / "out")


def test_an_evaluation_by_lesion_pairs_with_one_by_image_and_with_one_of_fewer_images(released, run):
    table = pd.read_csv(released / "lesions/metadata.csv")
    rows = table[table["image_id"].isin(rows_of(run)["image"])]
    lesions = rows["lesion_id"].nunique()
    assert lesions < len(rows)

    def evaluate(out, data):
        settings = {"data.images": released / "lesions/images", "data.per": "lesion"}
        return distlesion.evaluate(released / "lesion-export", data, released / out, settings)

    both, single = evaluate("both", rows), evaluate("single", rows.drop_duplicates("lesion_id")[1:])
    found = distlesion.compare([both, single], released / "out")
    assert (found["per"], found["shared_rows"]) == ("lesion", lesions - 1)
    assert any(note.startswith("A has 1 test lesion more") for note in found["notes"])
    assert found["results"]["B"]["scores"]["accuracy"]["value"] == pytest.approx(single["test"]["accuracy"])

    found = distlesion.compare([run, both], released / "out")
    assert (found["per"], found["shared_rows"], found["groups"]) == ("image", len(rows), lesions)
    answers = rows.merge(both.to_pandas("predictions"), on="lesion_id")
    right = (answers["prediction"] == answers["dx"]).mean()
    assert found["results"]["B"]["scores"]["accuracy"]["value"] == pytest.approx(right)

    (released / "both/provenance.json").write_bytes((released / "single/provenance.json").read_bytes())
    with pytest.raises(UserError, match="run its `evaluate` command again"):
        distlesion.compare([run, both], released / "out")


def test_an_oct_run_pairs_with_an_evaluation_of_its_measurements(released):
    run = released / "oct-run"
    evaluation = distlesion.evaluate(run, run / "features.csv", released / "evaluation")
    found = distlesion.compare([run, evaluation], released / "out")
    assert found["shared_rows"] == len(rows_of(run)) and "by id and patient" in found["notes"][0]
    assert found["results"]["B"]["differences"]["accuracy"] == {"value": 0, "low": 0, "high": 0}


def test_classes_may_have_other_names_but_not_other_members(run, tmp_path):
    other = variant(run, "other")
    for file in ("predictions.csv", "metrics.json"):
        text = (other / file).read_text()
        (other / file).write_text(text.replace(",mel,", ",melanoma,").replace('"mel"', '"melanoma"'))
    found = distlesion.compare([run, other], tmp_path / "out")
    assert found["results"]["B"]["scores"]["recall:mel"]["value"] == 1
    assert "melanoma as mel" in found["notes"][0]
    edit(other / "predictions.csv", lambda rows: rows.replace({"label": {"bkl": "nv"}}))
    with pytest.raises(UserError, match=r"is bkl in .* but nv in .*different questions"):
        distlesion.compare([run, other], tmp_path / "out")


def test_each_mistake_gets_a_sentence(released, run, monkeypatch):
    monkeypatch.chdir(released)
    edit(variant(run, "edited") / "predictions.csv", lambda rows: rows[1:])
    for results, out, settings, message in [
        (run, "out", [], "two or more"),
        ([run, "lesion-run"], "out", [], "given twice"),
        ([run, "lesion-export"], "out", [], "is an export"),
        ([run, "lesion-started"], "out", [], "has not finished"),
        ([run, "lesions"], "out", [], "neither a run nor an evaluation"),
        ([run, "oct-run"], "out", [], "No file is a test image of all"),
        ([run, "edited"], "out", [], "missing or edited"),
        ([run, "oct-run"], "out", ["names=[a,a]"], "2 different names"),
        ([run, "oct-run"], "lesion-run", [], "not written by `compare`"),
    ]:
        with pytest.raises(UserError, match=message):
            distlesion.compare(results, out, settings)
