"""`embed`, on the released run and export. test_export.py has a new export, with a segmenter and fields."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from PIL import Image
from safetensors.numpy import load_file
from scipy.special import softmax

import distlesion
from distlesion import UserError
from distlesion.cli import main


@pytest.fixture
def files(released):
    return sorted((released / "lesions" / "images").iterdir())[:5]


def test_the_features_are_those_that_the_model_classifies(released, files):
    run = released / "lesion-run"
    found = distlesion.embed(run, files)
    model = json.loads((run / "model.json").read_text())
    model["networks"][0]["views"] = 1
    (run / "model.json").write_text(json.dumps(model))
    weights = load_file(run / "networks" / found.network / "weights.safetensors")
    logits = found.features @ weights["heads.0.weight"].T + weights["heads.0.bias"]
    expected = softmax(logits / model["trust"]["temperature"], 1)
    np.testing.assert_allclose(distlesion.predict(run, files).probabilities, expected, atol=1e-5)


def test_an_earlier_export_a_loaded_model_and_pictures_give_the_same(released, files):
    expected = distlesion.embed(released / "lesion-run", files).features
    model, pictures = distlesion.load(released / "lesion-run"), list(map(Image.open, files))
    for found in (distlesion.embed(released / "lesion-export", files), distlesion.embed(model, pictures)):
        np.testing.assert_allclose(found.features, expected, atol=1e-4)


def test_the_file_has_a_row_for_each_image_and_a_bad_one_its_error(released, files, capsys):
    run, out = released / "lesion-run", released / "new" / "features.parquet"
    files[1].write_bytes(b"no picture")
    for _ in range(2):  # it replaces its own file
        assert main(["embed", str(run), *map(str, files), "--out", str(out)]) == 2
    assert "Embedded 4 of 5 images" in capsys.readouterr().out
    table, found = pd.read_parquet(out), distlesion.embed(run, files)
    pd.testing.assert_frame_equal(table, found.to_pandas())
    assert table.image.tolist() == [file.stem for file in files]
    assert (
        table.error.notna().tolist() == table.features.isna().tolist() == [False, True, False, False, False]
    )
    np.testing.assert_array_equal(np.stack(table.features.dropna()), found.features[[0, 2, 3, 4]])
    assert json.loads(pq.read_schema(out).metadata[b"distlesion"])["network"] == "test_efficientnet/linear"

    table.assign(cluster=1).to_parquet(out)
    with pytest.raises(UserError, match="has been edited"):
        distlesion.embed(run, files, out)


def test_mistakes_get_one_sentence(released, files):
    run = released / "lesion-run"
    for arguments, message in [
        ((run, files, released / "features.csv"), "such as features.parquet"),
        ((run, files, None, {"network": "resnet18"}), "choose from test_efficientnet/linear"),
        ((run, run / "tables"), "There are no images"),
        ((released / "oct-run", files), "`predict` writes what it measures"),
    ]:
        with pytest.raises(UserError, match=message):
            distlesion.embed(*arguments)
