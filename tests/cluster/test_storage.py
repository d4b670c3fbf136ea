"""Where GCS differs from S3, and both behind a relay that is slow, throttles or refuses. Without Ray."""

import os
import socket
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import pytest
import torch

import distlesion
from distlesion import UserError
from distlesion.cli import main
from distlesion.core import storage
from distlesion.core.files import remove_folder, write_text
from distlesion.core.storage import StorageError, locate
from distlesion.runs.folder import RunFolder
from distlesion.training.checkpoints import load_tensors, save_tensors
from distlesion.workflow.command import Command
from tests.support.buckets import Relay, gcs_environment, gcs_server
from tests.support.training import TINY

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    with gcs_server(tmp_path_factory.mktemp("gcs")) as address:
        yield address


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    storage._filesystem.cache_clear()


@pytest.fixture
def gcs(emulator, monkeypatch, tmp_path):
    with Relay(emulator) as relay:
        for name, value in gcs_environment(relay.address, tmp_path).items():
            monkeypatch.setenv(name, value)
        yield relay


@pytest.fixture
def s3_relay(s3):
    with Relay(s3["AWS_ENDPOINT_URL"]) as relay:
        yield relay


def test_a_run_on_gcs_leaves_no_pixels_and_seldom_rewrites_its_time(gcs, lesions, monkeypatch):
    run, requests, save, writes = RunFolder("gs://bucket/run"), [], Command.save_time, []
    write_text(run.exchange / "arrays/v3/shard.arrow", "pixels, as a cluster's nodes leave them")

    def after_many_epochs_at_once(command):
        requests.clear()
        for _ in range(20):
            save(command)
        writes.append(sum(unquote(path).endswith("/b/bucket/o/run/run.json") for path in requests))

    gcs.meddle = lambda request: requests.append(request.path) if "rewriteTo" in request.path else None
    monkeypatch.setattr(Command, "save_time", after_many_epochs_at_once)
    distlesion.train("demo", lesions, str(run.path), [*TINY, "compute.ray=false", "report.explained=0"])
    assert run.read_model() and run.has_weights and max(writes) == 1
    assert not [name for name in run.path.listing() if "/." in f"/{name}"]


def test_a_prefix_on_gcs_is_a_folder(gcs, tmp_path):
    remote = locate("gs://bucket/folders")
    for root in (local := tmp_path / "folders", remote):
        for name in ("a/x é+%20.json", "a/b/y.json", "ab/c/w.bin", "ab/c/.1.partial"):
            write_text(root / name, name)
    for pattern in ("*", "*/*", "a/*.json", "ab/*/*.bin", "**/.*.partial", "none/*"):
        here, there = (
            {str(p).removeprefix(str(root)) for p in root.glob(pattern)} for root in (local, remote)
        )
        assert there == here
    with pytest.raises(UserError, match="is not empty"):
        RunFolder(remote).check_format()
    for name in ("a", "none"):
        remove_folder(remote / name)
    assert set(remote.listing()) == {"ab/c/w.bin", "ab/c/.1.partial"}


def test_a_large_checkpoint_is_saved_though_the_servers_copy_it_slowly(gcs, s3_relay, monkeypatch):
    def be_slow(request):
        if "x-amz-copy-source" in request.headers or "rewriteTo" in request.path:
            copies.append(request.path)
            time.sleep(8)  # by default pyarrow gives S3 about seven seconds

    def save_and_load(scheme):
        save_tensors(path := locate(f"{scheme}://bucket/slow/checkpoint.safetensors"), {"weights": weights})
        return torch.equal(load_tensors(path)[0]["weights"], weights), list(path.parent.listing())

    copies, weights = [], torch.arange(2**24, dtype=torch.int32)  # 64 MiB
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_relay.address)
    gcs.meddle = s3_relay.meddle = be_slow
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(save_and_load, ["s3", "gs"])) == [(True, ["checkpoint.safetensors"])] * 2
    assert len(copies) == 2


def test_a_write_that_gcs_throttles_is_repeated(gcs):
    refusals = [429]
    gcs.meddle = lambda request: refusals.pop() if refusals and "rewriteTo" in request.path else None
    write_text(path := locate("gs://bucket/throttled/.lock"), "beat")
    assert path.read_bytes() == b"beat" and not refusals


@pytest.mark.parametrize("status", [400, 503])
def test_no_token_from_google_gets_one_sentence_soon(gcs, monkeypatch, capsys, status):
    """A revoked key is refused with 400. 503 is retried, like a token server that cannot be reached."""
    monkeypatch.setattr(storage, "GCS_RETRY_SECONDS", 0.2)
    deadline = time.monotonic() + 10
    gcs.meddle = lambda request: status if time.monotonic() < deadline else 400
    assert main(["audit", "gs://bucket/data"]) == 2 and time.monotonic() < deadline
    (line,) = capsys.readouterr().err.splitlines()
    assert "credentials" in line and "hunter2" not in line and "error_info" not in line


def test_a_missing_bucket_on_gcs_is_not_taken_for_a_missing_file(gcs):
    with pytest.raises(StorageError, match="check the bucket"):
        write_text(locate("gs://absent/run.json"), "")
    with pytest.raises(FileNotFoundError):
        locate("gs://bucket/absent").read_bytes()


def test_s3_is_reached_through_the_environments_proxy_unless_it_is_exempt(s3, s3_relay, monkeypatch):
    logins, path = set(), locate("s3://bucket/proxied")
    s3_relay.meddle = lambda request: logins.add(request.headers["Proxy-Authorization"])
    monkeypatch.setenv("HTTP_PROXY", s3_relay.address.replace("://", "://me:a%40b@"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        write_text(path, "through")
    assert logins == {f"Basic {b64encode(b'me:a@b').decode()}"}

    logins.clear()
    storage._filesystem.cache_clear()
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3["AWS_ENDPOINT_URL"])
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert path.read_bytes() == b"through" and not logins


def test_a_proxy_that_cannot_be_read_is_refused_without_its_password(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://me:hunter2/@127.0.0.1:1")
    with pytest.raises(StorageError, match=r"^Write HTTPS_PROXY as http://HOST:PORT\.$"):
        storage._proxy_for("127.0.0.1")
