"""Commands on a Ray of several nodes, which share only a real S3 server or one folder."""

import re
import tempfile
from collections import Counter
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file

import distlesion
from distlesion.runs.folder import RunFolder
from distlesion.training.checkpoints import load_tensors
from tests.support.cluster import BIN, Cluster, is_running, read_until, train_workers, upload, wait_until
from tests.support.pausing import AFTER_AN_EPOCH, pausing
from tests.support.training import TINY

pytestmark = pytest.mark.slow
SETTINGS = [*TINY, "train.epochs=4", "compute.threads=1", "report.explained=0"]


@pytest.fixture(scope="module")
def cluster(s3_environment):
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        cluster = Cluster(Path(folder), s3_environment)
        try:
            yield cluster
        finally:
            cluster.close()


@pytest.fixture
def workers(cluster):
    """Starts those that are not running."""
    return lambda *names: [cluster.add_worker(name) for name in names if name not in cluster.nodes]


def test_a_job_outlives_a_node_and_predicts_as_an_undisturbed_run(cluster, workers, s3, lesions, tmp_path):
    (tmp_path / "weights").mkdir()
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet").state_dict(), tmp_path / "weights" / "test_resnet.safetensors")
    data, weights = (
        upload(lesions, "s3://bucket/job/data"),
        upload(tmp_path / "weights", "s3://bucket/job/weights"),
    )
    run, settings = RunFolder("s3://bucket/job/run"), [*SETTINGS, "grid.pretrained=true"]
    words = ["train", "demo", "--data", data, "--out", str(run.path), *settings, f"grid.weights={weights}"]
    with cluster.submit(*pausing(tmp_path / "go", AFTER_AN_EPOCH), *words) as job:
        lines = read_until(job, "no worker node yet")
        workers("first")
        lines += read_until(job, "paused")
        workers("second")
        cluster.kill("first")
        (tmp_path / "go").touch()
        output = "".join(lines) + job.stdout.read()
    assert job.returncode == 0 and "lost its worker" in output and "failed" not in output, output
    epochs = Counter(re.findall(r"test_resnet/\w+ +epoch \d", output))
    assert max(epochs.values()) == 1 and sum(key.endswith("epoch 4") for key in epochs) == 2

    calm = [*settings, f"grid.weights={tmp_path}/weights", "compute.ray=false"]
    undisturbed = distlesion.train("demo", lesions, tmp_path / "run", calm).path
    assert run.predictions.read_bytes() == (undisturbed / "predictions.csv").read_bytes()
    cache = cluster.folder / "second" / "cache"
    assert len(list(cache.glob("arrays/*/*.arrow"))) == len(list(cache.glob("weights/*/*.safetensors"))) == 1
    assert not list(cache.glob("*mirror/s3")) and not list((cluster.folder / "head").glob("cache/arrays/*/*"))
    assert not list(run.path.glob(".*"))
    assert s3["AWS_SECRET_ACCESS_KEY"] not in output + run.log.read_bytes().decode()


def test_a_killed_driver_leaves_no_worker_writing(cluster, workers, lesions, tmp_path):
    workers("second")
    words = ["train", "demo", "--data", lesions, "--out", tmp_path / "run", *SETTINGS, "train.epochs=1000"]
    with cluster.run_on_head(*pausing(tmp_path / "go", AFTER_AN_EPOCH), *words) as driver:
        read_until(driver, "paused")
        (worker,) = train_workers(cluster.nodes["second"].pid)
        driver.kill()
    wait_until(lambda: not is_running(worker))
    epochs = [len(load_tensors(path)[1]) for path in tmp_path.rglob("checkpoint.safetensors")]
    assert len(epochs) == 2 and max(epochs) <= 2


def test_doctor_names_the_node_that_cannot_write_and_a_request_that_fits_none(cluster, workers):
    workers("second")
    cluster.add_worker("locked-out", AWS_SECRET_ACCESS_KEY="hunter2")
    with cluster.run_on_head(
        BIN / "distlesion",
        "doctor",
        "--out",
        "s3://bucket/doctor",
        "grid.pretrained=false",
        "compute.threads=2",
    ) as doctor:
        output = doctor.stdout.read()
    cluster.kill("locked-out")
    failed = [line.split(maxsplit=2)[1:] for line in output.splitlines() if line.startswith("FAILED")]
    assert doctor.returncode == 2 and [name for name, _ in failed] == ["request", "storage"], output
    assert "ask for fewer" in failed[0][1] and re.match(r"On \S+ \(\w+\): .*credentials", failed[1][1])
    assert f"{len(cluster.nodes) + 1} nodes answered" in output and "hunter2" not in output
