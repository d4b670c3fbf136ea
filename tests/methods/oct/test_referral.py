"""What an OCT model refers: input unlike its training scans, and classes that must not be missed."""

import numpy as np
import pytest
from PIL import Image
from skimage import data as pictures

import distlesion
from distlesion.core.files import read_csv, write_csv
from distlesion.ensemble.trust import UNFAMILIAR, reasons_in
from distlesion.methods.oct.familiarity import MISSING, OTHER_PITCH, OUT_OF_RANGE, FeatureRanges
from distlesion.methods.oct.saving import load_model
from distlesion.methods.oct.serving import Scans
from distlesion.methods.oct.settings import OctServeConfig
from distlesion.runs.folder import RunFolder
from distlesion.serving.messages import Limits
from distlesion.serving.uploads import Upload
from tests.support.oct import PITCH, TINY, trained_run, write

TABLE = {"compute.ray": False, "oct.start": "features", "oct.features": {"depth": None}}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained_run(tmp_path_factory.getbasetemp()).path


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return write(tmp_path_factory.mktemp("new") / "data", seed=1, patients=20)


@pytest.fixture(scope="module")
def strangers(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("strangers"), np.random.default_rng(0)
    found = {name: getattr(pictures, name)()[::4, ::4] for name in ("coffee", "camera", "astronaut", "grass")}
    for name, pixels in (found | {"noise": rng.integers(256, size=(64, 48), dtype=np.uint8)}).items():
        Image.fromarray(pixels).save(folder / f"{name}.png")
    return folder


def reasons(model, images, settings=PITCH):
    return [reasons_in(referral) for referral in distlesion.predict(model, images, None, settings).referrals]


def scaled(factor):
    return {name: size * factor for name, size in PITCH.items()}


def test_new_scans_pass_and_classes_that_say_nothing_of_malignancy_never_get_a_no(run, new, tmp_path):
    # The shared run's U-Net is so rough that it misses nuclei on some CPUs, which is flagged too.
    better = distlesion.train("demo-oct", run.parent / "data", tmp_path, TINY | {"train.epoch_size": 1400})
    referrals = distlesion.predict(better.path, new / "images").referrals
    assert "no" not in referrals
    assert referrals.count("") >= 0.9 * len(referrals)  # the limit comes from only 27 scans


def test_other_pictures_are_flagged_by_the_run_and_its_export(run, strangers, lesions, tmp_path):
    images = [strangers, *sorted((lesions / "images").iterdir())[:5]]
    distlesion.export(run, tmp_path / "export")
    for model in (run, tmp_path / "export"):
        distlesion.predict(model, images, tmp_path / "out.csv", PITCH)
        rows = read_csv(tmp_path / "out.csv")
        assert [UNFAMILIAR in reasons_in(row["referral"]) for row in rows] == [True] * 10
        assert (tmp_path / "out.html").read_text().count("do not rely on its answer") == 10


def test_real_retinal_scans_and_dermoscopy_are_flagged(run, real_data):
    for folder in ("retinal_oct", "ham10000"):
        images = sorted((real_data / folder / "images").iterdir())[:300:60]
        assert all(UNFAMILIAR in own for own in reasons(run, images))


@pytest.mark.parametrize("factor", [0.1, 10])
def test_a_wrong_pitch_is_flagged_and_enlarges_no_scan(run, new, factor):
    images = sorted((new / "images").iterdir())[:5]
    assert all(OTHER_PITCH in own for own in reasons(run, images, scaled(factor)))
    extractor = load_model(RunFolder(run)).extractor(RunFolder(run), "cpu")
    assert max(extractor.zoom(tuple(scaled(factor).values()))) == min(factor, 1)


def test_a_table_is_flagged_for_gaps_and_for_another_unit(run, tmp_path):
    features, rng = list(load_model(RunFolder(run)).config.oct.features), np.random.default_rng(0)
    rows = [[row[name] for name in features] for row in read_csv(run / "features.csv")]
    half = [np.where(rng.permutation(8) < 4, "", row) for row in rows]
    millimetres = [[float(cell) / 1000 if cell else "" for cell in row] for row in rows]
    for reason, changed in ((MISSING, half), (OUT_OF_RANGE, millimetres)):
        write_csv(tmp_path / "table.csv", features, changed)
        assert [reason in own for own in reasons(run, tmp_path / "table.csv")] == [True] * len(rows)


def test_a_gap_that_training_scans_often_had_is_ordinary():
    own = {name: {"count": count, "low": 1, "high": 2} for name, count in (("a", 100), ("b", 60))}
    usual = FeatureRanges({"only": own}, ["a", "b"])
    assert not usual.too_many_missing(np.array([1, np.nan]))
    assert usual.too_many_missing(np.array([np.nan, 1]))


def test_evaluate_counts_what_it_flags(run, tmp_path):
    data = write(tmp_path / "data", seed=2, patients=2)
    (table := data / "scans.csv").write_text(table.read_text().replace(",1.5,2", ",15,20"))
    referral = distlesion.evaluate(run, data, tmp_path / "out")["test"]["referral"]
    assert referral["unfamiliar"]["value"] == 1
    assert all(OTHER_PITCH in row["referral"] for row in read_csv(tmp_path / "out/predictions.csv"))


def test_the_server_gives_the_same_reasons(run, strangers):
    service = Scans(RunFolder(run), OctServeConfig(), Limits(images=4, megabytes=1, megapixels=1))
    cells = {name.removeprefix("oct."): str(size) for name, size in PITCH.items()}
    [answer] = service([Upload("cup.png", (strangers / "coffee.png").read_bytes())], cells, False)
    assert [reasons_in(answer.referral)] == reasons(run, strangers / "coffee.png")
    assert UNFAMILIAR in answer.referral and set(reasons_in(answer.referral)) <= set(service.model.refers)


def test_a_released_model_flags_what_its_files_can_tell(released):
    images = sorted((released / "scans/images").iterdir())[:3]
    [row, *_] = read_csv(released / "scans/scans.csv")
    wrong = {f"oct.{name}": 10 * float(row[name]) for name in ("axial_pitch", "lateral_pitch")}
    (table := released / "gaps.csv").write_text(
        ",".join(load_model(RunFolder(released / "oct-run")).config.oct.features) + "\n,,,,12,1,40,1\n"
    )
    for model in (released / "oct-run", released / "oct-export"):
        assert all(OTHER_PITCH in own for own in reasons(model, images, wrong))
        assert MISSING in reasons(model, table)[0]


def test_malignant_classes_are_referred_at_their_sensitivity(tmp_path):
    def table(name, seed, count):
        labels = ["normal", "bcc", "melanoma"] * count
        depths = np.random.default_rng(seed).normal(np.tile([0, 1.8, -1.8], count))
        rows = (
            [f"{name}{n}", label, depth] for n, (label, depth) in enumerate(zip(labels, depths, strict=True))
        )
        write_csv(tmp_path / f"{name}.csv", ["id", "diagnosis", "depth"], rows)
        return tmp_path / f"{name}.csv", np.array(labels)

    run = distlesion.train("oct", table("old", 0, 300)[0], tmp_path / "run", TABLE).path
    data, labels = table("new", 1, 300)
    found = distlesion.predict(run, data)
    referred, answers = np.array(found.referrals) != "no", np.array(found.predictions)
    assert referred[answers != "normal"].all() and not referred.all()
    for name in ("bcc", "melanoma"):
        assert referred[labels == name].mean() > max(0.85, (answers == name)[labels == name].mean())
    assert 'id="referral"' in (run / "report.html").read_text()
