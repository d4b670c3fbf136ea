"""DataFrames and pictures in memory, a model that stays loaded, and results as DataFrames."""

import io
import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import ExifTags, Image

import distlesion
from distlesion import UserError
from distlesion.data.arrays import as_bytes
from distlesion.data.images import decode
from distlesion.data.in_memory import data_files, image_files
from distlesion.data.profiles import rgb_profile
from distlesion.inference.prediction import Predictor
from distlesion.methods.oct.tables import read_rows
from distlesion.settings.sources import ReaderSettings

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
GREY = PIXELS[..., 0]


@pytest.fixture(autouse=True)
def nothing_is_left_behind(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert not list(folder.glob("distlesion*"))


@pytest.fixture
def table(released):
    return pd.read_csv(released / "lesions/metadata.csv")


def pictures(folder, ids):
    return [np.asarray(Image.open(folder / f"lesions/images/{image}.jpg")) for image in ids]


@pytest.mark.parametrize(
    "picture", [PIXELS, PIXELS / 255, PIXELS.astype(int), PIXELS.astype(np.float32), Image.fromarray(PIXELS)]
)
def test_colour_pixels_arrive_unchanged(picture):
    np.testing.assert_array_equal(decode(as_bytes(picture), 32), PIXELS)


@pytest.mark.parametrize("scan", [GREY, GREY[..., None], GREY * np.uint16(200), GREY / 2 - 60])
def test_a_scan_keeps_its_values(scan):
    np.testing.assert_array_equal(Image.open(io.BytesIO(as_bytes(scan))), scan.squeeze())


@pytest.mark.parametrize(("mode", "kind"), [("RGB", "JPEG"), ("CMYK", "JPEG"), ("P", "PNG"), ("RGB", "TIFF")])
def test_an_opened_file_is_turned_and_coloured_as_the_file_is(mode, kind):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    profile = rgb_profile(((0.6, 0.3, 0.0), (0.2, 0.6, 0.1), (0.15, 0.1, 0.7)), 1.5)
    more = {"PNG": {"transparency": 0}, "TIFF": {"compression": "tiff_lzw"}}.get(kind, {})
    Image.fromarray(PIXELS).convert(mode).save(
        file := io.BytesIO(), kind, exif=exif, icc_profile=profile, **more
    )
    expected = decode(file.getvalue(), 32)
    assert expected.size == (12, 16)
    np.testing.assert_array_equal(decode(as_bytes(Image.open(file)), 32), expected)


def test_pictures_in_memory_get_the_answers_of_their_files(released, table, monkeypatch):
    monkeypatch.chdir(released)
    rows = table[:3]
    files = [f"lesions/images/{image}.jpg" for image in rows["image_id"]]
    arrays, model = pictures(released, rows["image_id"]), distlesion.load("lesion-export")
    expected = distlesion.predict("lesion-export", files)
    mixed = [Image.open(files[0]), files[1], (released / files[2]).read_bytes()]
    for images, names in [
        (arrays, ["1", "2", "3"]),
        (np.stack(arrays), ["1", "2", "3"]),
        (arrays[0], ["1"]),
        (mixed, ["1", expected.images[1], "3"]),
        (pd.Series(files), expected.images),
        (rows.assign(path=files), expected.images),
        (rows.assign(photo=arrays), expected.images),
        (pd.DataFrame({"photo": arrays}, index=[7, 5, 9]), ["7", "5", "9"]),
    ]:
        found = model.predict(images)
        assert found.images == names
        np.testing.assert_allclose(found.probabilities, expected.probabilities[: len(names)], atol=1e-6)
    direct = Predictor.open("lesion-export").predict([arrays[0], files[1], Image.open(files[2])])
    np.testing.assert_allclose(direct.probabilities, expected.probabilities, atol=1e-6)

    frame = model.predict([*files, "gone.jpg"], "out.csv").to_pandas()
    written = pd.read_csv("out.csv").drop(columns=["file", "trained_on"])
    pd.testing.assert_frame_equal(frame, written, atol=1e-3, check_dtype=False)


def test_a_loaded_model_needs_its_files_no_more_and_gives_each_note_once(released, capsys):
    scans = pd.read_csv(released / "scans/scans.csv")[:2]
    arrays = [np.asarray(Image.open(file)) for file in sorted((released / "scans/images").iterdir())[:2]]
    photos = sorted((released / "lesions/images").iterdir())[:2]
    for method, images, metadata in (("lesion", photos, None), ("oct", arrays, scans)):
        model = distlesion.load(released / f"{method}-export")
        shutil.rmtree(model.path / "networks")
        expected = pd.read_csv(released / f"{method}-export.csv")[model.classes][:2]
        for _ in range(2):
            found = model.predict(images, metadata=metadata)
            np.testing.assert_allclose(found.probabilities, expected, atol=1e-4)
        assert capsys.readouterr().err.count("trained on synthetic") == 1
        np.testing.assert_array_equal(
            distlesion.predict(model, images, metadata=metadata).probabilities, found.probabilities
        )
        capsys.readouterr()


def test_a_loaded_model_lends_no_network_to_a_pruned_copy_of_itself(released):
    loaded = distlesion.load(released / "lesion-run")
    whole = Predictor(loaded.folder).model
    pruned = replace(whole, networks=[replace(own, views=1) for own in whole.networks])
    found = [Predictor(loaded.folder, model=own).predict([PIXELS]).probabilities for own in (pruned, None)]
    assert np.abs(found[0] - found[1]).max() > 1e-5


def test_the_package_imports_nothing_heavy_and_an_export_predicts_arrays_without_torch(released):
    script = f"""
import sys, distlesion
assert not {{"numpy", "PIL", "pandas", "yaml"}} & set(sys.modules)
import numpy
found = distlesion.load({str(released / "lesion-export")!r}).predict(numpy.ones((40, 40, 3), "uint8"))
assert found.errors == [None] and not {{"torch", "ray", "pandas"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("index", ["lesion_id", ["lesion_id", "place"]])
def test_a_dataframes_index_may_repeat_one_of_its_columns(index):
    rows = pd.DataFrame({"lesion_id": ["a", "b"], "place": [1, 2], "picture": [PIXELS, PIXELS]})
    with image_files(rows.set_index(index, drop=False).drop(columns="place")) as (files, table):
        assert len(files) == 2 and pd.read_csv(table)["lesion_id"].tolist() == ["a", "b"]


def test_a_dataframe_is_read_as_its_table_is(released, table, monkeypatch):
    monkeypatch.chdir(released)
    expected = distlesion.audit("lesions")
    paths = "lesions/images/" + table["image_id"] + ".jpg"
    for data, settings in [
        (table, {"data.images": "lesions/images"}),
        ([table.set_index("image_id"), "lesions/images"], {}),
        (table.drop(columns="image_id").assign(path=paths).sample(frac=1, random_state=0), {}),
        (expected.to_pandas(), {}),
    ]:
        found = distlesion.audit(data, settings)
        assert (found.digests, found.groups, found.synthetic) == (expected.digests, expected.groups, True)
        assert [own.label for own in found.samples] == [own.label for own in expected.samples]
        assert [own.fields.get("age") for own in found.samples] == [
            s.fields.get("age") for s in expected.samples
        ]


def test_pictures_in_a_dataframe_keep_their_ids_and_digests_from_call_to_call(released, table):
    frame = table[:20].assign(photo=pictures(released, table["image_id"][:20]))
    for data in (frame, frame.drop(columns="image_id")):
        first, again = distlesion.audit(data), distlesion.audit(data[::-1])
        assert (first.digests, first.groups) == (again.digests, again.groups)
        ids = data["image_id"] if "image_id" in data else map(str, data.index)
        assert {own.image: own.label for own in again.samples} == dict(zip(ids, data["dx"], strict=True))


def test_a_run_continues_from_a_dataframe_and_refuses_a_changed_one(released, table, capsys):
    run, settings = released / "lesion-started", json.loads((released / "lesion-settings.json").read_text())
    settings["data.images"] = released / "lesions/images"
    result = distlesion.train("demo", table, run, settings)
    progress = capsys.readouterr().err
    assert "epoch 6/6" in progress and "epoch 1/6" not in progress
    distlesion.train("demo", table[::-1], run, settings)
    assert "nothing left to train" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"other images \(1 gone"):
        distlesion.train("demo", table[1:], run, settings)

    scores = result.to_pandas().set_index("score")
    assert (
        scores.loc["balanced_accuracy"][["value", "low", "high"]].to_dict()
        == result.metrics["test"]["interval"]
    )
    assert len(result.to_pandas("splits")) == len(table)
    with pytest.raises(UserError, match="did you mean classes"):
        result.to_pandas("class")


def test_an_oct_model_takes_a_dataframe_of_features_and_its_figures_stay_a_dict(released):
    features = pd.read_csv(released / "oct-run/features.csv")
    model, rows = distlesion.load(released / "oct-export"), features[features["split"] == "test"]
    assert model.predict(rows).images == list(rows["image"])
    metrics = distlesion.evaluate(model, rows, released / "out")
    assert isinstance(metrics, dict) and metrics["test"]["images"] == len(rows)
    with data_files(rows) as paths:  # pandas has turned the mark `true` into True
        assert read_rows(paths, ReaderSettings()).synthetic
    assert yaml.safe_load(yaml.safe_dump(metrics)) == json.loads((released / "out/metrics.json").read_text())
    assert list(metrics.to_pandas("predictions")["label"]) == list(rows["label"])


@pytest.mark.parametrize(
    ("images", "metadata", "message"),
    [
        (PIXELS.transpose(2, 0, 1), None, r"shape \(3, 12, 16\) is no picture"),
        (PIXELS / 64 - 2, None, "without any normalisation"),
        (PIXELS * np.nan, None, "not numbers"),
        ([3], None, "cannot be of the type int"),
        ([PIXELS], pd.DataFrame({"age": [1, 2]}), "1 images but 2 rows"),
        ([PIXELS], {"age": 60}, "cannot be of the type dict"),
        (pd.DataFrame(), None, "is empty"),
        (pd.DataFrame({"a": [PIXELS], "b": [GREY]}), None, "both a and b"),
        (pd.DataFrame({"image": ["gone.jpg"]}), None, "No column of the DataFrame has pictures"),
    ],
)
def test_a_mistake_in_the_images_gets_a_sentence(released, images, metadata, message):
    with pytest.raises(UserError, match=message):
        distlesion.predict(released / "lesion-export", images, metadata=metadata)


def test_a_mistake_in_the_data_gets_a_sentence(released, table):
    with pytest.raises(UserError, match=r"No row of the DataFrame .* set data\.images"):
        distlesion.evaluate(released / "lesion-export", table, released / "out")
    with pytest.raises(UserError, match="a column of labels"):
        distlesion.audit([PIXELS])
    table.loc[3, "dx"] = None
    (problem,) = distlesion.audit(table, {"data.images": released / "lesions"}).problems
    assert problem.reason == "row 3 of DataFrame has no label"
