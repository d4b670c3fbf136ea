from pathlib import Path

import pytest
from pyarrow.fs import LocalFileSystem, SubTreeFileSystem

from distlesion import UserError, storage
from distlesion.data.synthetic import write_lesions
from distlesion.files import atomic, read_csv, write_csv
from distlesion.pipelines.fetching import write_beside
from distlesion.storage import locate

FORMULAS = ["=1+1", "+cmd|' /C calc'!A0", "-2+3", "@SUM(A1)", "\t=1", "'=1"]
PLAIN = ["-1", "+1.5", "-abc_1", "'quoted", "a,b\n", "é", ""]


@pytest.mark.parametrize("text", FORMULAS + PLAIN)
def test_text_comes_back_as_it_was_and_never_runs(tmp_path, text):
    path = tmp_path / "table.csv"
    write_csv(path, [text, "x"], [[text, "1"]])
    assert read_csv(path) == [{text: text, "x": "1"}]
    assert path.read_text().lstrip('"').startswith(f"'{text}") == (text in FORMULAS)


def test_a_failed_write_leaves_the_old_file_alone(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), atomic(path) as partial:
        partial.write_text("half")
        raise OSError("full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "uri",
    [
        "s3://key:hunter2@bucket/run",
        "s3://key:hun/ter2@bucket/run",
        "s3://bucket/run?key=hunter2",
        "ftp://a:hunter2@b/c",
        "s3://",
        "gs://bucket/../x",
    ],
)
def test_a_uri_with_more_than_a_place_is_refused_and_not_repeated(uri):
    with pytest.raises(UserError) as refusal:
        locate(uri)
    assert "ter2" not in str(refusal.value)


def test_a_uri_keeps_its_spelling():
    assert str(locate("gs://bucket//my run/") / "run.json") == "gs://bucket/my run/run.json"


def test_a_uri_that_went_through_path_is_no_local_folder():
    assert locate(Path("s3://bucket/run")) == locate("s3://bucket/run")


def test_the_demo_overwrites_no_data_in_a_bucket(tmp_path, monkeypatch):
    def write(run):
        write_beside(locate(f"s3://bucket/{run}"), lambda folder: write_lesions(folder, 4, 32))

    monkeypatch.setattr(
        storage, "_filesystem", lambda *_: SubTreeFileSystem(str(tmp_path), LocalFileSystem())
    )
    (tmp_path / "bucket/ham-data").mkdir(parents=True)
    (own := tmp_path / "bucket/ham-data/metadata.csv").write_text("mine")
    with pytest.raises(UserError, match="holds other files"):
        write("ham")
    assert list(own.parent.iterdir()) == [own] and own.read_text() == "mine"
