"""The whole method on tiny phantoms."""

import json
import shutil

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image

import distlesion
from distlesion.core.errors import UserError
from distlesion.core.files import read_csv
from distlesion.data.preparation import UNANNOTATED
from distlesion.methods.oct import charts, phantoms
from distlesion.methods.oct.explain import explain_case
from distlesion.methods.oct.familiarity import ScanFeatures
from distlesion.methods.oct.saving import load_model
from distlesion.methods.oct.specs import list_segmenters
from distlesion.methods.oct.unet_task import random_crop
from distlesion.methods.registry import load_recipe
from distlesion.models.multitask_unet import MultitaskUNet
from distlesion.runs.folder import RunFolder
from tests.support.oct import NAME, TINY, trained_run, write

BRIEF = TINY | {"train.epoch_size": 8}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return trained_run(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def data(trained):
    return trained.path.parent / "data"


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained.path, tmp_path / "run")


def probabilities(path, **where):
    rows = (row for row in read_csv(path) if where.items() <= row.items())
    return {row["image"]: pytest.approx(float(row[NAME]), abs=1e-5) for row in rows}


def test_the_papers_unet_has_eight_outputs_and_takes_any_width():
    [spec] = list_segmenters(load_recipe("oct"))
    assert len(spec.decoder.outputs) == 8
    assert len(spec.create_network().up) == 5
    logits = MultitaskUNet(7, 1, 4, 5).eval()(torch.randint(255, (1, 21, 333, 1), dtype=torch.uint8))
    assert logits.shape == (1, 21, 333, 8)
    assert torch.equal(logits[0, :20:2, :332:2, 7], logits[0, 1::2, 1::2, 7])


def test_crops_keep_masks_on_their_pixels_and_do_not_learn_from_padding():
    config = load_recipe("demo-oct", ["augment.zoom=0.3", "augment.shear=15"])
    for seed in range(30):
        rng = np.random.default_rng(seed)
        scan = rng.integers(256, size=rng.integers(20, 200, 2), dtype=np.uint8)
        pixels, masks = random_crop(np.dstack([scan, scan > 128, 0 * scan + UNANNOTATED]), config, rng)
        known = masks[..., 0] != UNANNOTATED
        assert pixels.shape == (128, 32, 1)
        assert np.array_equal(masks[known, 0], pixels[known, 0] > 128)
        assert (masks[..., 1] == UNANNOTATED).all()
        assert 0 < known.sum() <= scan.size * 1.3**2 * 1.2


def test_a_run_learns_from_partial_annotation_and_says_that_it_is_synthetic(trained):
    metrics, page = trained.metrics, (trained.path / "report.html").read_text()
    assert metrics == json.loads((trained.path / "metrics.json").read_text())
    assert metrics["synthetic"] and "Synthetic data" in page and "not been validated on real skin OCT" in page
    assert metrics["segmentation"]["test"]["dice"]["stratum_corneum"]["value"] > 0.85
    assert metrics["test"]["balanced_accuracy"] > 0.8
    assert metrics["statistics"][NAME]["sc_thickness"]["mean"] == pytest.approx(22, rel=0.15)
    assert next(iter(metrics["versus_normal"][NAME]["shap"]["features"])) == "sc_thickness"
    assert NAME not in page and "&lt;b&gt;thick" in page
    rows = read_csv(trained.path / "splits.csv")
    assert len({(row["group"], row["split"]) for row in rows}) == 24


def test_test_patients_train_nothing(data, tmp_path):
    first = distlesion.train("demo-oct", data, tmp_path / "first", TINY | {"train.epoch_size": 80}).path
    changed = shutil.copytree(data, tmp_path / "data")
    for seed, row in enumerate(read_csv(first / "splits.csv")):
        for path in changed.rglob(f"{row['image']}.png") if row["split"] == "test" else ():
            Image.fromarray(np.random.default_rng(seed).integers(256, size=(64, 48), dtype=np.uint8)).save(
                path
            )
    second = distlesion.train("demo-oct", changed, tmp_path / "second", TINY | {"train.epoch_size": 80}).path
    for name in ("networks/segmenter/multitask/weights.safetensors", "boosters/all.json", "model.json"):
        assert (first / name).read_bytes() == (second / name).read_bytes()
    assert (first / "features.csv").read_bytes() != (second / "features.csv").read_bytes()


def test_later_stages_change_without_retraining_the_unet(data, run):
    def written():
        return [
            next(run.rglob(name)).stat().st_mtime_ns
            for name in ("*.safetensors", "features.arrow", "all.json")
        ]

    for settings, redone in [
        ({}, [False, False, False]),
        ({"oct.boost.depth": 2, "report.images": False}, [False, False, True]),
        ({"oct.features": {"sc": "stratum_corneum.thickness"}}, [False, True, True]),
    ]:
        before = written()
        metrics = distlesion.train("demo-oct", data, run, TINY | settings).metrics
        assert [old != new for old, new in zip(before, written(), strict=True)] == redone
        assert ("data:image" in (run / "cases.html").read_text()) == settings.get("report.images", True)
    assert list(metrics["shap"]["features"]) == ["sc"]
    with pytest.raises(UserError, match=r"oct\.unet\.width was 8 and is now 4"):
        distlesion.train("demo-oct", data, run, TINY | {"oct.unet.width": 4})


def test_changed_masks_are_not_mixed_into_a_run(data, run, tmp_path):
    changed = shutil.copytree(data, tmp_path / "data")
    shutil.rmtree(changed / "masks/air")
    with pytest.raises(UserError, match="have changed since"):
        distlesion.train("demo-oct", changed, run, TINY)


def test_predict_reproduces_the_run_and_explains_each_scan(data, trained, tmp_path):
    out, expected = tmp_path / "out.csv", probabilities(trained.path / "predictions.csv", split="test")
    for images in (data / "images", trained.path / "features.csv"):
        distlesion.predict(trained.path, images, out)
        found = {row["image"]: float(row[NAME]) for row in read_csv(out) if row["image"] in expected}
        assert found == expected
        page = (tmp_path / "out.html").read_text()
        assert page.count("<th>Usual in Normal") == page.count("Log-odds of") == 36
        assert page.count("data:image/jpeg") == (36 if images.is_dir() else 0)


def test_single_scans_are_explained_in_the_cases_alone(trained):
    report, cases = ((trained.path / name).read_text() for name in ("report.html", "cases.html"))
    assert cases.partition('id="scans"')[2].count('<table class="waterfall">') == 2
    assert "Before any measurement" not in report and "A test scan" not in report
    assert not list(trained.path.rglob("waterfall*"))


def test_the_order_of_a_charts_dots_does_not_link_a_scans_measurements():
    values, axes = np.random.default_rng(0).normal(size=(40, 2)), Figure().subplots()
    charts._beeswarm(axes, values, values)
    assert sum(len(line.get_xdata()) for line in axes.lines[1:]) == 80
    assert all(list(line.get_xdata()) == sorted(line.get_xdata()) for line in axes.lines)


def test_a_waterfall_ends_at_the_log_odds(trained):
    model = load_model(RunFolder(trained.path))
    case = explain_case(model, "scan", ScanFeatures([14, np.nan, 0.7, 100, 30, 1, 35, 1.1]), None)
    assert case.total == pytest.approx(
        np.log(case.probabilities[NAME] / case.probabilities["Normal"]), abs=1e-4
    )
    assert (case.steps[0].feature, case.steps[0].verdict) == ("sc_thickness", "high")


def test_predict_needs_a_pitch_follows_it_and_goes_on_after_a_bad_file(data, trained, tmp_path):
    scan, out = Image.open(data / "images/phantom_0001.png"), tmp_path / "out.csv"
    scan.save(tmp_path / "plain.png")
    scan.resize((96, 192), Image.Resampling.NEAREST).save(tmp_path / "fine.png")
    (tmp_path / "broken.png").write_text("no picture")
    (tmp_path / "table.tsv").write_text("image\taxial_pitch\tlateral_pitch\nfine\t0.5\t1\n")
    files = sorted(tmp_path.glob("*.png"))
    with pytest.raises(UserError, match="has no axial_pitch"):
        distlesion.predict(trained.path, files, out)
    pitch = {"oct.axial_pitch": 1.5, "oct.lateral_pitch": 2}
    distlesion.predict(trained.path, files, out, pitch, metadata=tmp_path / "table.tsv")
    broken, fine, plain = read_csv(out)
    assert broken["error"] and not broken["prediction"]
    assert float(fine["sc_thickness"]) == pytest.approx(float(plain["sc_thickness"]), rel=0.03)
    (tmp_path / "out.html").write_text("mine")
    with pytest.raises(UserError, match="was not written by"):
        distlesion.predict(trained.path, files, out, pitch)


def test_evaluate_scores_new_patients_and_leaves_out_those_it_learnt_from(data, trained, tmp_path):
    metrics = distlesion.evaluate(trained.path, write(tmp_path / "new", 1, 4), tmp_path / "new-out")
    assert (metrics["test"]["images"], metrics["left_out"], metrics["synthetic"]) == (12, {}, True)
    assert metrics["versus_normal"][NAME]["test"]["balanced_accuracy"] > 0.8
    for own in (data, trained.path / "features.csv"):
        again = distlesion.evaluate(trained.path, own, tmp_path / "again")
        assert again["test"]["confusion"] == trained.metrics["test"]["confusion"]


def test_a_run_may_start_from_masks_or_from_features(trained, tmp_path):
    again = distlesion.train("oct", trained.path / "features.csv", tmp_path / "table", {"compute.ray": False})
    assert again.metrics["synthetic"]
    assert again.metrics["test"] | {"referral": None} == trained.metrics["test"] | {"referral": None}
    data = write(tmp_path / "data", subsets=phantoms.SUBSETS[:1])
    shutil.rmtree(data / "images")
    drawn = distlesion.train("oct", data, tmp_path / "masks", {"compute.ray": False, "oct.start": "masks"})
    distlesion.predict(drawn.path, data, tmp_path / "out.csv")
    found = {row["image"]: float(row[NAME]) for row in read_csv(tmp_path / "out.csv")}
    expected = probabilities(drawn.path / "predictions.csv", split="test")
    assert {image: found[image] for image in expected} == expected
    with pytest.raises(UserError, match="start was masks"):
        distlesion.train("oct", trained.path / "features.csv", drawn.path, {"compute.ray": False})


def test_single_task_unets_on_folds_each_learn_one_structure(data, tmp_path):
    settings = BRIEF | {"oct.unet.multitask": False, "split.protocol": "kfold", "split.folds": 2}
    settings |= {"oct.structures": {"nuclei": "cells", "air": "layer"}, "oct.unions": {}}
    settings |= {"oct.features": {"count": "nuclei.count"}}
    metrics = distlesion.train("demo-oct", data, tmp_path / "run", settings).metrics
    assert set(metrics["run"]["networks"]) == {
        f"segmenter/{n}.fold{f}" for n in ("air", "nuclei") for f in (1, 2)
    }
    assert metrics["validation"]["images"] + metrics["test"]["images"] == 36


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"oct.normal": "healthy"}, "No class is called 'healthy'"),
        (
            {
                "oct.unions": {},
                "oct.unet.half_size": [],
                "oct.structures": {"hair": "region"},
                "oct.features": {"a": "hair.area"},
            },
            "hair",
        ),
    ],
)
def test_mistakes_are_refused_before_training(data, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        distlesion.train("demo-oct", data, tmp_path / "run", BRIEF | settings)
    assert not (tmp_path / "run/networks").exists()


def test_ray_gives_the_run_of_one_process(data, trained, tmp_path, shared_ray):
    result = distlesion.train("demo-oct", data, tmp_path / "run", TINY | {"compute.ray": True})
    found = {row["image"]: float(row[NAME]) for row in read_csv(result.path / "predictions.csv")}
    assert found == probabilities(trained.path / "predictions.csv")


def test_the_report_says_what_ran(trained):
    page = (trained.path / "report.html").read_text()
    for words in (
        "Stratum corneum thickness (\N{MICRO SIGN}m)",
        "36 synthetic scans of 2 classes, grouped by patient.",
        "1 epoch in batches of 8 random crops of 48x16 px, in fp32",
        "<code>oct.unet.depth</code>",
        "Test patients trained neither",
    ):
        assert words in page
    assert "xgboost-ray" not in page


def test_scores_have_intervals_and_mistakes_show_their_scans(trained, tmp_path):
    own = trained.metrics["versus_normal"][NAME]["test"]["interval"]
    assert (
        f"({100 * own['low']:.1f} to {100 * own['high']:.1f})"
        in (trained.path / "tables/versus.tex").read_text()
    )
    swapped = {"data.label_map": {"Normal": NAME, NAME: "Normal"}, "report.mistakes": 2}
    distlesion.evaluate(
        trained.path, write(tmp_path / "other", seed=3, patients=2), tmp_path / "out", swapped
    )
    mistakes = (tmp_path / "out/cases.html").read_text().partition('id="scans"')[0]
    assert mistakes.count('alt="The scan"') == mistakes.count("Log-odds of") == 2


def test_a_small_table_claims_no_more_than_it_shows(tmp_path, capsys, request):
    labels = ["normal"] * 10 + ["eczema"] * 10 + ["rare"]
    rows = "".join(f"{n},{label},{n},{'FM'[n % 2]}\n" for n, label in enumerate(labels))
    (table := tmp_path / "table.csv").write_text(f"id,diagnosis,depth,sex\n{rows}")
    settings = {"compute.ray": False, "oct.start": "features", "oct.features": {"depth": None}}
    result = distlesion.train("oct", table, tmp_path / "run", settings)
    assert result.metrics["versus_normal"]["rare"]["test"] is None  # it has no test scan
    assert result.metrics["test"]["subgroups"]["sex"]
    page = (result.path / "report.html").read_text()
    assert "A table gave 1 feature: Depth." in page and "Training ran" not in page
    assert "Test patients trained" not in page and "may be on both sides of the split" in page
    saved = (features := result.path / "features.csv").read_bytes()
    features.unlink()
    request.getfixturevalue("drawn_charts")
    distlesion.train("oct", table, result.path, settings)
    assert "Depth" in (result.path / "figures/shap_versus_1_eczema.svg").read_text()
    assert {path.stem for path in result.path.glob("figures/shap_*")} == {"shap_versus_1_eczema"}
    assert "rare" not in {row["label"] for row in read_csv(result.path / "tables/shap_versus_1_eczema.csv")}
    measurements = page.partition('data-name="measurements"')[2].partition("</table>")[0].lower()
    assert "eczema" in measurements and "rare" not in measurements  # its mean is its one patient's value
    assert features.read_bytes() == saved
    table.write_text("id,depth\nfull,1\nempty,\n")
    distlesion.predict(result.path, table, tmp_path / "out.csv")
    assert "(empty): has nothing to measure" in " ".join("".join(capsys.readouterr()).split())
