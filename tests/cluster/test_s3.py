"""Data and runs on a real S3 server, without Ray."""

import os
import shutil

import numpy as np
import pytest

import distlesion
from distlesion import UserError
from distlesion.cli import main
from distlesion.core import mirror, storage
from distlesion.core.files import atomic, read_csv, remove_folder, write_text
from distlesion.core.mirror import absolute
from distlesion.core.storage import Remote, locate
from distlesion.data.discover import find_images
from distlesion.data.store import Pixels, Store
from distlesion.data.synthetic import write_lesions
from distlesion.runs import lock
from distlesion.runs.folder import RunFolder, read_json
from tests.support.cluster import upload
from tests.support.training import TINY

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("s3")]


@pytest.fixture
def downloads(monkeypatch):
    names, download = [], Remote.download
    monkeypatch.setattr(Remote, "download", lambda self, to: names.append(self.name) or download(self, to))
    return names


@pytest.mark.parametrize("pattern", ["*", "a/*.json", "a/*/*/*.bin", "**/.*.partial", "none/*"])
def test_glob_finds_what_it_finds_on_a_disk(tmp_path, pattern):
    remote = locate("s3://bucket/glob")
    for root in (tmp_path, remote):
        for name in (
            "top é+%20.json",
            ".1.partial",
            "a/x.json",
            "a/b/y.json",
            "a/b/c/w.bin",
            "a/b/.2.partial",
        ):
            write_text(root / name, "")
    local, found = (
        {str(p).removeprefix(str(root)) for p in root.glob(pattern)} for root in (tmp_path, remote)
    )
    assert found == local


def test_an_interrupted_write_leaves_the_old_object(monkeypatch):
    def interrupt(source, stream, _):
        stream.write(source.read(2))
        raise KeyboardInterrupt

    run = RunFolder("s3://bucket/interrupted")
    write_text(run.config, "old")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt), atomic(run.config) as partial:
        partial.write_text("new text")
        patch.setattr(shutil, "copyfileobj", interrupt)
    assert run.config.read_bytes() == b"old" and list(run.path.glob(".*.partial"))
    with run.locked():
        assert not list(run.path.glob(".*.partial"))


def test_the_mirror_fetches_only_what_changed_and_other_nodes_read_the_original(
    downloads, monkeypatch, tmp_path
):
    def update():
        downloads.clear()
        mirror.update_mirror(str(remote), lambda *_: None)
        return sorted(downloads)

    remote = locate("s3://bucket/mirrored")
    for name in ("nv/1.jpg", "nv/2.jpg", "mel/3.jpg", "all.zip", ".hidden/4.jpg"):
        write_text(remote / name, name)
    assert update() == ["1.jpg", "2.jpg", "3.jpg"] and update() == []
    write_text(remote / "nv/2.jpg", "other content")
    remove_folder(remote / "mel")
    assert update() == ["2.jpg"] and os.listdir(absolute(str(remote))) == ["nv"]
    second = find_images([str(remote)])[1]
    assert mirror.read_original(second) is None
    monkeypatch.setenv("DISTLESION_CACHE", str(tmp_path))
    assert mirror.read_original(second) == second.read_bytes() == b"other content"


def test_a_node_fetches_each_shard_once_and_a_damaged_one_again(downloads, monkeypatch, tmp_path):
    store, arrays = (
        Store("shards", locate("s3://bucket/shards")),
        np.arange(24, dtype=np.uint8).reshape(2, 3, 4),
    )
    for key, array in zip("ab", arrays, strict=True):
        store.write([key], [array])
    monkeypatch.setenv("DISTLESION_CACHE", str(tmp_path))
    assert set(store.keys()) == {"a", "b"} and not downloads
    for _ in range(2):
        assert (Pixels(store, "ab").stack(range(2)) == arrays).all() and len(downloads) == 2
    next(store.folder.iterdir()).write_text("cut short")
    assert (Pixels(store, "ab").stack(range(2)) == arrays).all() and len(downloads) == 3


def test_a_live_lock_refuses_and_a_dead_one_is_taken_over(monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.4)
    first, said = RunFolder("s3://bucket/locked"), []
    with first.locked():
        with pytest.raises(UserError, match="Another command is writing"), RunFolder(first.path).locked():
            pass
        while first._lease._heart.is_alive():  # a beat may cross one such write
            write_text(first.path / ".lock", "a rival that is then killed")
            first._lease._heart.join(1)
        with pytest.raises(UserError, match="taken over"):
            first.write_seconds(1)
    with (second := RunFolder(first.path)).locked(said.append):
        second.log_file.write_text("a line\n")
    assert "waiting" in said[0] and second.id == first.id and second.log.read_bytes() == b"a line\n"
    assert not (first.path / ".lock").is_file()


def test_a_wrong_key_or_bucket_gets_one_sentence_without_the_key(monkeypatch, capsys):
    assert main(["audit", "s3://bucket/nothing"]) == 2
    assert "no files to read at s3://bucket/nothing" in capsys.readouterr().err
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    storage._filesystem.cache_clear()
    assert main(["train", "demo", "--data", "s3://bucket/data", "--out", "s3://bucket/run"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "credentials" in line and "hunter2" not in line


def test_a_run_in_a_bucket_trains_resumes_predicts_and_evaluates(lesions, tmp_path, s3, capsys):
    data, out, settings = (
        upload(lesions, "s3://bucket/whole/data"),
        "s3://bucket/whole/run",
        [*TINY, "compute.ray=false", "report.explained=4"],
    )
    local = distlesion.train("demo", lesions, tmp_path / "run", settings).path
    run = RunFolder(distlesion.train("demo", f"{data}/metadata.csv", out, settings).path)
    assert run.predictions.read_bytes() == (local / "predictions.csv").read_bytes()
    assert read_json(run.metrics)["heat"]["images"]
    for name in ("figures/roc.svg", "tables/roc.csv", "tables/classes.tex"):
        assert (run.path / name).read_bytes() == (local / name).read_bytes()
    assert main(["train", "demo", "--data", data, "--out", out, *settings]) == 0
    assert "nothing left to train" in capsys.readouterr().err

    row = next(row for row in read_csv(run.predictions) if row["split"] == "test")
    found = distlesion.predict(out, f"{data}/images/{row['image']}.jpg")
    np.testing.assert_allclose(
        found.probabilities[0], [float(row[name]) for name in found.classes], atol=1e-5
    )
    other = write_lesions(tmp_path / "other", lesions=24, width=48, seed=5)
    assert distlesion.evaluate(out, upload(other, "s3://bucket/whole/other"), tmp_path / "scores")["test"][
        "images"
    ]
    with pytest.raises(UserError, match="local or mounted"):
        distlesion.predict(out, data, "s3://bucket/whole/predictions.csv")
    for path in (path for path in run.path.glob("**/*") if path.is_file()):
        assert not any(
            s3[f"AWS_{name}"].encode() in path.read_bytes() for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY")
        )
