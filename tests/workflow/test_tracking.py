"""Through the real W&B client: offline, or against a server on loopback."""

import json
import os
import socket
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from pyarrow.fs import LocalFileSystem, SubTreeFileSystem

from distlesion.core import storage
from distlesion.core.errors import UserError
from distlesion.ensemble.combine import fit_ensemble
from distlesion.ensemble.members import Member
from distlesion.methods.lesion.specs import list_classifiers
from distlesion.methods.lesion.summary import Rows, summarise
from distlesion.methods.registry import load_recipe
from distlesion.workflow.tracking import tracker as tracker_module
from distlesion.workflow.tracking.tracker import Tracker
from tests.support.cluster import wait_until
from tests.support.wandb import Server, offline_runs

PATIENT = "ISIC_0024306"  # planted wherever a patient's id could be
CLASSES = ["bcc", "mel", "nv"]


def isolate(patch, folder):
    """No key, setting or server of whoever runs the tests is used."""
    for key in [key for key in os.environ if key.startswith("WANDB_")]:
        patch.delenv(key)
    for key in ("HOME", "WANDB_DIR", "WANDB_CONFIG_DIR"):
        patch.setenv(key, str(folder))
    patch.setenv("NETRC", str(folder / "netrc"))
    patch.setenv("WANDB_MODE", "offline")
    patch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    patch.setenv("WANDB_ERROR_REPORTING", "false")
    (place := folder / PATIENT).mkdir()
    patch.chdir(place)


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)


def go_online(monkeypatch, url):
    monkeypatch.setenv("WANDB_MODE", "online")
    monkeypatch.setenv("WANDB_BASE_URL", url)
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def server(monkeypatch):
    with Server() as server:
        go_online(monkeypatch, server.url)
        yield server


def recipe(**wandb):
    texts = {"data.images": f"/{PATIENT}", "data.label_map": {PATIENT: "nv"}, "grid.weights": f"/{PATIENT}"}
    return load_recipe("regnet-chi2", texts | {"wandb": {"project": "lesions"} | wandb})


def folder_of(path, id="one"):
    """What the tracker reads of a RUN."""
    run = SimpleNamespace(id=id, path=path, report=path / "report.html", predictions=path / "predictions.csv")
    run.report.write_text(f"<img alt={PATIENT}>")
    run.predictions.write_text(f"image\n{PATIENT}\n")
    return run


def record(epoch):
    return {"epoch": epoch, "train_loss": np.float32(1 / epoch), "lr": 0.001, "worst": PATIENT}


def metrics():
    random, labels = np.random.default_rng(0), np.arange(30) % 3
    members = [Member("regnety_002", "se"), Member("regnetx_004", "plain")]
    validation, test = (random.dirichlet([1, 1, 1], (2, 30)) + np.eye(3)[labels] / 4 for _ in range(2))
    ensemble = fit_ensemble(members, validation, labels, "table", 0)
    facts = {"recipe": f"/{PATIENT}.yaml", "notes": [PATIENT], "failed": {"a/b": PATIENT}, "seconds": 3.0}
    scores = summarise(ensemble, CLASSES, Rows(validation, labels), Rows(test, labels))
    return scores | {"classes": CLASSES, "synthetic": True, "run": facts}


def epochs(rows):
    return [(json.loads(row) if isinstance(row, str) else row)["epoch"] for row in rows]


def helpers(folder):
    """The sender and the client's own process."""
    found = psutil.process_iter(["environ", "status"])
    mine = [p for p in found if (p.info["environ"] or {}).get("WANDB_DATA_DIR", "").startswith(str(folder))]
    return [process for process in mine if process.info["status"] != psutil.STATUS_ZOMBIE]


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    """Twelve members at once, of which the first fails and the last fails before its first epoch."""
    folder, config, said = tmp_path_factory.mktemp("grid"), recipe(), []
    specs = list_classifiers(config)[:12]
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, folder)
        patch.setattr(sys, "argv", ["distlesion", "--data", PATIENT])
        with Tracker(config, folder_of(folder), said.append, synthetic=True) as tracker:
            for epoch in (1, 2, 2, 3):
                print(PATIENT)
                for spec in specs[:-1]:
                    tracker.epoch(spec.name, spec.config, record(epoch))
            for spec in specs:
                tracker.end(spec.name, f"{PATIENT} is damaged" if spec in (specs[0], specs[-1]) else None)
            tracker.results(metrics())
    return SimpleNamespace(specs=specs, runs=offline_runs(folder), said=said, folder=folder)


def test_each_member_is_a_run_in_one_group(grid):
    assert set(grid.runs) == {"summary", *(spec.name for spec in grid.specs)}
    assert len({logged.run.run_id for logged in grid.runs.values()}) == len(grid.runs)
    places = {(logged.run.project, logged.run.run_group, *logged.run.tags) for logged in grid.runs.values()}
    assert places == {("lesions", "one", "synthetic")}
    for spec in grid.specs[:-1]:
        logged = grid.runs[spec.name]
        assert [(row["_step"], row["epoch"]) for row in logged.history] == [(1, 1), (2, 2), (3, 3)]
        assert logged.history[1]["train_loss"] == 0.5
        assert logged.config["grid.backbones"] == [spec.backbone]
        assert logged.config["grid.heads"] == spec.config.grid.heads
        assert (logged.config["train.lr"], logged.config["train.schedule"]) == (0.001, "plateau")
    assert [grid.runs[spec.name].exit_code for spec in grid.specs] == [1, *[0] * 10, 1]
    (remark,) = grid.said
    assert remark.endswith(f"wandb sync --include-online {grid.folder}/one/wandb")


def test_the_summary_run_has_the_ensembles_tables_and_plots(grid):
    logged, expected = grid.runs["summary"], metrics()
    assert logged.history[0]["test/balanced_accuracy"] == expected["test"]["balanced_accuracy"]
    assert logged.history[0]["run/failed"] == 1
    assert {row["member"]: row["weight"] for row in logged.table("members")} == {
        name: member["weight"] for name, member in expected["members"].items()
    }
    assert [row["combiner"] for row in logged.table("combiners")] == list(expected["combiners"])
    assert [row["node"] for row in logged.table("layers")] == list(expected["layers"])
    assert logged.table("classes")[1] == {"class": "mel", **expected["test"]["per_class"]["mel"]}
    cells = {(c["Actual"], c["Predicted"]): c["nPredictions"] for c in logged.table("plots/confusion_table")}
    assert [[cells[true, guess] for guess in CLASSES] for true in CLASSES] == expected["test"]["confusion"]
    panels = [
        item for update in logged.of("config") for item in update.update if "visualize" in item.nested_key
    ]
    assert len(panels) == 5


def test_nothing_names_a_patient_a_path_or_the_machine(grid):
    for logged in grid.runs.values():
        kinds = {record.WhichOneof("record_type") for record in logged.records}
        assert kinds <= {
            "header",
            "run",
            "telemetry",
            "config",
            "history",
            "summary",
            "files",
            "artifact",
            "exit",
        }
        assert logged.run.host == "distlesion" and not logged.run.HasField("git")
        assert all(name.endswith(".table.json") for name in logged.files)
        # A table's record says where its file waits in the client's own folder.
        text = str([logged.records, logged.files]).replace(str(grid.folder / "one"), "")
        for private in (PATIENT, str(grid.folder), sys.prefix, "sender.py"):
            assert private not in text


def test_the_report_goes_only_when_asked_for_and_other_pipelines_need_no_ensemble(tmp_path):
    plain = {key: metrics()[key] for key in ("test", "validation", "classes", "run", "synthetic")}
    said = []
    with Tracker(recipe(patient_data=True, group="mine"), folder_of(tmp_path), said.append) as tracker:
        tracker.results(plain)
    assert "with image ids, go to W&B" in said[0]
    logged = offline_runs(tmp_path)["summary"]
    assert PATIENT in logged.files["report.html"] and PATIENT in logged.files["predictions.csv"]
    assert {"report.html", "predictions.csv"} < {f.path for files in logged.of("files") for f in files.files}
    assert (logged.run.run_group, list(logged.run.tags), logged.exit_code) == ("mine", ["synthetic"], 0)
    assert len(logged.table("classes")) == 3


def test_unsent_records_of_a_run_in_a_bucket_outlive_the_machine(tmp_path, monkeypatch):
    (kept := tmp_path / "bucket/run/.wandb").mkdir(parents=True)
    monkeypatch.setattr(
        storage, "_filesystem", lambda *_: SubTreeFileSystem(str(tmp_path), LocalFileSystem())
    )
    monkeypatch.setenv("WANDB_DIR", str(tmp_path / "pod"))
    run, said = folder_of(tmp_path), []
    run.path = storage.locate("s3://bucket/run")
    with Tracker(recipe(), run, said.append) as tracker:
        tracker.results(metrics())
    (archive,) = kept.iterdir()
    assert f"s3://bucket/run/.wandb/{archive.name}" in said[-1] and said[-1].endswith("pod/one.")
    (tmp_path / "pod").rename(tmp_path / "gone")
    with zipfile.ZipFile(archive) as records:
        records.extractall(tmp_path / "pod/one")
    assert len(offline_runs(tmp_path / "pod")["summary"].table("classes")) == 3


def test_a_resumed_run_keeps_its_id_and_another_run_does_not(tmp_path, server):
    config, said = recipe(), []
    for id, sent in (("one", (1, 2)), ("one", (2, 3)), ("two", (1,))):
        with Tracker(config, folder_of(tmp_path, id), said.append) as tracker:
            for epoch in sent:
                tracker.epoch("a/b", config, record(epoch))
    ids = dict.fromkeys(path.split("/")[-2] for path, _ in server.requests if path.endswith("file_stream"))
    assert [epochs(server.history(id)) for id in ids] == [[1, 2, 3], [1]]
    assert said[0] == f"W&B: {server.url}/team/lesions, group one" and len(said) == 3
    for private in (PATIENT, str(tmp_path), sys.prefix, "wandb-metadata.json", "output.log"):
        assert private not in str(server.requests)


@pytest.mark.parametrize("fault", ["closed", "hanging", "no key"])
def test_an_outage_loses_nothing(tmp_path, monkeypatch, fault):
    config, said = recipe(timeout=1), []
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        go_online(monkeypatch, f"http://127.0.0.1:{port.getsockname()[1]}")
        if fault == "hanging":
            port.listen()
        if fault == "no key":
            monkeypatch.delenv("WANDB_API_KEY")
        with Tracker(config, folder_of(tmp_path), said.append) as tracker:
            for epoch in (1, 2):
                for name in "ab":
                    tracker.epoch(name, config, record(epoch))
    assert {name: epochs(run.history) for name, run in offline_runs(tmp_path).items()} == {
        "a": [1, 2],
        "b": [1, 2],
    }
    assert len(said) == 2 and "training goes on" in said[0] and "wandb sync" in said[1]


def test_a_server_that_stops_answering_does_not_keep_the_command(tmp_path, server):
    config, said = recipe(timeout=2), []
    with Tracker(config, folder_of(tmp_path), said.append) as tracker:
        tracker.epoch("a", config, record(1))
        wait_until(lambda: said)
        server.answering.clear()
        tracker.epoch("a", config, record(2))
        tracker.end("a")
    assert "did not get some records" in said[-1] and not helpers(tmp_path)


@pytest.mark.parametrize("fault", ["suspend", "kill"])
def test_training_never_waits_for_the_sender(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(tracker_module, "STOP_SECONDS", 0.1)
    config, said = recipe(), []
    with pytest.raises(KeyboardInterrupt), Tracker(config, folder_of(tmp_path), said.append) as tracker:
        tracker.epoch("a", config, record(1))
        wait_until(lambda: said)
        for process in helpers(tmp_path):
            getattr(process, fault)()
        for epoch in range(2, 500):  # far more than a pipe holds
            tracker.epoch("a", config, record(epoch))
        raise KeyboardInterrupt
    assert "may lack some records" in said[-1]
    wait_until(lambda: not helpers(tmp_path))


DRIVER = """
import os, sys, threading, types
from distlesion.methods.registry import load_recipe
from distlesion.workflow.tracking.tracker import Tracker
config, opened = load_recipe("quick", sys.argv[1:]), threading.Event()
with Tracker(config, types.SimpleNamespace(id="one"), lambda _: opened.set()) as tracker:
    tracker.epoch("a", config, {"epoch": 1})
    if config.wandb.project and opened.wait(60):
        os.kill(os.getpid(), 9)
    tracker.end("a")
    tracker.results({})
assert "wandb" not in sys.modules
"""


def test_it_is_off_unless_asked_for(tmp_path):
    subprocess.run([sys.executable, "-c", DRIVER], check=True, env=os.environ | {"WANDB_PROJECT": "lesions"})
    assert [path.name for path in tmp_path.iterdir()] == [PATIENT]


def test_a_killed_driver_leaves_a_closed_run_and_no_process(tmp_path):
    assert subprocess.run([sys.executable, "-c", DRIVER, "wandb.project=lesions"]).returncode == -9
    wait_until(lambda: not helpers(tmp_path))
    logged = offline_runs(tmp_path)["a"]
    assert (epochs(logged.history), logged.exit_code) == ([1], 1)


def test_a_project_that_wandb_would_refuse_is_refused_at_once(tmp_path):
    with pytest.raises(UserError, match=r"wandb\.entity"):
        Tracker(recipe(project="team/lesions"), folder_of(tmp_path), print)
