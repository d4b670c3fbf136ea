"""Commands that need no Ray, and so must not start one."""

import errno
import json
import os
import re
import shutil
import subprocess
import sys
from unittest import mock

import pytest
import ray

from distlesion.cli import main
from distlesion.runs.folder import RunFolder
from distlesion.settings.recipes import RECIPES


@pytest.fixture(autouse=True)
def no_ray(monkeypatch, tmp_path):
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.chdir(tmp_path)


def test_help_imports_nothing_heavy():
    code = "import sys; sys.modules.update(numpy=None, yaml=None); import distlesion.cli as c; c.main()"
    done = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True, check=True)
    assert "predict" in done.stdout


def test_help_names_the_recipes(capsys, monkeypatch):
    """The command line keeps its own list, so that its help needs no import."""
    monkeypatch.setenv("COLUMNS", "300")
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    named = re.search(r"RECIPE +([\w, -]+), or a YAML file", capsys.readouterr().out)[1].split(", ")
    assert set(named) == {path.stem for path in RECIPES.glob("*.yaml") if not path.stem.startswith("demo")}


def test_a_command_cleans_up_and_ends_quietly_with_its_status(tmp_path):
    """An optimiser imports Triton, which reports at exit the objects that Python has not freed."""
    code = """if True:
        import atexit, sys, distlesion, distlesion.cli

        def doctor(*_):
            import torch

            torch.optim.SGD([torch.zeros(1)])
            atexit.register(print, "cleaned up")
            raise distlesion.UserError("No luck.")

        distlesion.doctor = doctor
        sys.exit(distlesion.cli.main())
    """
    done = subprocess.run([sys.executable, "-c", code, "doctor"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (2, "cleaned up\n", "Error: No luck.\n")


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (OSError(errno.ENOSPC, "No space left on device", "model"), "No space left on device: model"),
        (OSError(errno.EIO, "Input/output error"), "Input/output error"),
        (OSError("The bucket went away.\nDetail: 503"), "The bucket went away"),
        (TimeoutError(), "TimeoutError"),
    ],
)
def test_any_failure_of_the_system_gets_one_sentence(monkeypatch, capsys, error, cause):
    monkeypatch.setattr("distlesion.export", mock.Mock(side_effect=error))
    assert main(["export", "run", "--out", "model"]) == 2
    assert capsys.readouterr().err == f"Error: {cause}; mend that and run this again.\n"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_result_that_cannot_be_written_is_an_error(lesions):
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "distlesion", "audit", shutil.copy(lesions / "metadata.csv", ".")]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1] == "Error: No space left on device; mend that and run this again."


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    (tmp_path / "table.csv").write_text("image,label\na,n\u00e6vus\nb,mel\n", encoding="utf-8")
    command = [sys.executable, "-m", "distlesion", "audit", "table.csv"]
    assert b"n\\xe6vus" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})


def test_the_dry_run_lists_all_96_members_and_writes_nothing(lesions, tmp_path, capsys):
    assert main(["train", "regnet-chi2", "--data", str(lesions), "--out", "run", "--dry-run"]) == 0
    plan = capsys.readouterr().out
    assert len({word for word in plan.split() if word.startswith("regnet") and "/" in word}) == 96
    assert all(title in plan for title in ("Devices", "Time", "Disk"))
    assert not list(tmp_path.iterdir())


def test_the_dry_run_stops_where_the_run_would(lesions, tmp_path, capsys):
    data = shutil.copytree(lesions, tmp_path / "data")
    (data / "images" / "synthetic_00003.jpg").unlink()
    assert main(["train", "demo", "--data", "data", "--out", "run", "--dry-run"]) == 2
    assert "synthetic_00003" in capsys.readouterr().err


def test_a_table_is_audited_without_its_images(lesions, tmp_path, capsys):
    shutil.copy(lesions / "metadata.csv", tmp_path)
    assert main(["audit", "metadata.csv", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["groups"], len(found["classes"]), len(found["problems"])) == (60, 4, 1)


def test_audit_prints_json_alone_on_standard_output(lesions, capsys):
    assert main(["audit", str(lesions), "--json", "data.classes=[synthetic_red]"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["classes"] == {"synthetic_red": found["images"]} and found["problems"] == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required"),
        ("train demo --out run", "--data"),
        ("train quik --data DATA --out run", "did you mean quick"),
        ("train demo --data DATA --out run train.epoch=1", "did you mean train.epochs"),
        ("train demo --data DATA --out run epochs", "KEY=VALUE"),
        ("train demo --data DATA --out run --fast", "no option --fast"),
        ("train demo --data nowhere --out run", "nowhere"),
        ("train demo --data DATA --out DATA", "not a distlesion run"),
        ("train demo --data DATA --out DATA/metadata.csv/run", "Not a directory"),
        ("train demo --data DATA --out ftp://server/run", "Only s3:// and gs://"),
        ("train demo --data DATA --out run grid.backbones=[regnet]", "did you mean"),
        ("train demo --data DATA --out run train.workers=16 compute.cpus=2 compute.device=cpu", "do not fit"),
        ("train demo --data DATA --out run data.label_map={synthetic_red:~prediction}", "another column"),
        ("train quick --data DATA --out run grid.weights=DATA", "no weights for tf_efficientnet_b0"),
        ("predict DATA DATA --out p.csv", "not a distlesion run"),
        ("export DATA --out model tolerence=1", "did you mean tolerance"),
        ("audit nowhere", "nowhere"),
    ],
)
def test_a_mistake_gets_one_sentence_and_status_2(lesions, capsys, line, message):
    assert main([word.replace("DATA", str(lesions)).replace("~", " ") for word in line.split()]) == 2
    output = capsys.readouterr()
    assert output.out == "" and message in output.err.splitlines()[-1]


@pytest.mark.parametrize("model", ["lesion-export", "oct-export"])
def test_predict_checks_its_settings_for_the_models_method(released, capsys, model):
    assert main(["predict", str(released / model), "photos", "--out", "p.csv", "batch=3"]) == 2
    assert "did you mean batch_size" in capsys.readouterr().err


def test_weights_that_the_hub_cannot_give_are_an_error(lesions, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert main(["train", "quick", "--data", str(lesions), "--out", "run"]) == 2
    assert "grid.weights=FOLDER" in capsys.readouterr().err


def test_a_run_in_use_or_of_a_newer_format_is_refused(lesions, capsys):
    line, run = ["train", "demo", "--data", str(lesions), "--out", "run"], RunFolder("run")
    with run.locked():
        assert main(line) == 2
    assert main(["predict", "run", str(lesions), "--out", "p.csv"]) == 2
    run.stamp.write_text('{"format": 99}')
    assert main(line) == 2
    in_use, unfinished, newer = capsys.readouterr().err.splitlines()
    assert "Another command" in in_use and "not finished" in unfinished and "newer" in newer
