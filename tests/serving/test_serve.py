"""The API, on servers that the tests start on loopback."""

import base64
import gc
import io
import re
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import numpy as np
import psutil
import pytest
from PIL import Image

import distlesion
from distlesion.cli import main
from distlesion.data.image_kinds import name_kind
from distlesion.data.manifest import Sample
from distlesion.ensemble.lesions import by_lesion
from distlesion.inference.explainer import Explainer
from distlesion.runs.folder import read_json, write_json
from distlesion.serving import uploads
from distlesion.serving.access import TOKEN_VARIABLE
from tests.support.explain import CLASS
from tests.support.serving import PITCH, TOKEN, encoded, post, service_of, serving


@pytest.fixture(scope="module")
def client(run):
    with serving(run, max_images=2, max_megabytes=2, max_megapixels=1) as client:
        yield client


def test_the_api_answers_as_predict_does(client, run, photo, tmp_path):
    (table := tmp_path / "t.csv").write_text(f"image,age,sex\n{photo.stem},70,female\n")
    expected = distlesion.predict(run, photo, metadata=table)
    (answer,) = post(client, photo.read_bytes(), explain=True, age="70 years", sex="F").json()["answers"]
    assert answer["inputs"] == {"age": "70", "sex": "female"}
    assert answer["probabilities"] == pytest.approx(
        dict(zip(expected.classes, *expected.probabilities, strict=True))
    )
    assert [answer["referral"]] == expected.referrals
    assert Image.open(io.BytesIO(base64.b64decode(answer["heat_map"].partition(",")[2]))).size == (512, 384)

    (alone,) = post(client, photo.read_bytes(), age="", sex="unknown").json()["answers"]
    assert (
        alone["probabilities"] != answer["probabilities"] and alone["inputs"] == {} and not alone["picture"]
    )
    assert [own["choices"] for own in client.get("api/model").json()["inputs"]] == [None, ["female", "male"]]


def test_a_lesions_photos_get_one_answer_and_a_refusal_says_what_is_at_fault(client, run, photo):
    photos = [photo, photo.with_stem("synthetic_00040")]
    expected = by_lesion(distlesion.predict(run, photos), ["one", "one"])
    found = post(client, *map(Path.read_bytes, photos), per="lesion").json()
    lesion, (first, second) = found["lesion"], found["answers"]
    assert list(lesion["probabilities"].values()) == pytest.approx(expected.probabilities[0], abs=1e-5)
    assert [lesion["referral"]] == expected.referrals and first["probabilities"] != second["probabilities"]
    ((check,), threshold) = lesion["checks"], read_json(run / "model.json")["trust"]["threshold"]
    assert (check["probability"], check["threshold"]) == (lesion["probabilities"][CLASS], threshold)
    assert post(client, photo.read_bytes()).json()["lesion"] is None
    assert post(client, photo.read_bytes(), b"words").json()["image"] == 1
    assert post(client, photo.read_bytes(), age="200").json()["field"] == "age"


def test_the_model_says_what_it_learnt_from_and_how_well_it_did(client, run):
    about, metrics = client.get("api/model").json()["about"], read_json(run / "metrics.json")
    test, learnt = metrics["test"], metrics["run"]["counts"]["train"]
    assert (about["name"], about["learnt_from"]) == (run.name, f"{sum(learnt.values())} synthetic images")
    expected = [test["referral"]["sensitivity"], test["referral"]["specificity"], test["interval"]]
    assert [(own["value"], own["low"]) for own in about["scores"]] == [
        (s["value"], s["low"]) for s in expected
    ]
    own = test["per_class"][CLASS]
    assert about["classes"][CLASS] == {
        "learnt": learnt[CLASS],
        "tested": own["count"],
        "correct": own["correct"],
    }
    assert any("fewer than 20" in text for text in about["limitations"])


def test_released_models_describe_themselves_and_take_other_names(released):
    for name in ("lesion-run", "lesion-export", "oct-run", "oct-export"):
        about, test = (
            service_of(released / name).model.about,
            read_json(released / name / "metrics.json")["test"],
        )
        # Their referral was scored under a rule that has changed since.
        assert [own.value for own in about.scores] == [test["balanced_accuracy"]]
    titles = service_of(export := released / "lesion-export", titles={"nv": "Mole"}).model.titles
    assert [(titles[code].name, titles[code].code) for code in ("mel", "nv")] == [
        ("Melanoma", "mel"),
        ("Mole", "nv"),
    ]
    with pytest.raises(distlesion.UserError, match=r"titles: 'mell' is no class .* did you mean mel"):
        service_of(export, titles={"mell": "Melanoma"})
    metrics = read_json(export / "metrics.json") | {
        "synthetic": False,
        "adapted": {"first": {"data": "HAM10000"}},
    }
    write_json(export / "metrics.json", metrics)
    assert service_of(export).model.about.learnt_from == "HAM10000, and was then adapted to 52 images"
    for damage in (lambda file: write_json(file, {"run": {}}), Path.unlink):
        damage(export / "metrics.json")
        about = service_of(export).model.about
        assert not about.scores and "metrics.json is missing or damaged" in about.limitations[0]


def test_the_kind_of_image_comes_from_the_table_or_the_data_set():
    def kind(*rows):
        return name_kind([Sample(name, Path(name), "nv", fields=fields) for name, fields in rows])

    close, own = ("a.jpg", {"image_type": "clinical: close-up"}), ("b.jpg", {})
    assert kind(ham := ("ISIC_0024306.jpg", {})) == kind(*[ham] * 30, close) == "dermoscopy images"
    assert (
        kind(close, ("c.jpg", {"image_type": "dermoscopic"})) == "clinical photographs and dermoscopy images"
    )
    assert kind(("DME-1-2.jpeg", {})) == "retinal OCT scans" and kind(own, own, ham) == ""


def test_bad_uploads_get_a_sentence_and_a_4xx(client, photo):
    good, form = photo.read_bytes(), {"content-type": "multipart/form-data; boundary=b"}
    start = b'--b\r\nContent-Disposition: form-data; name="images"; filename="a.jpg"\r\n\r\n'
    for response, status, words in [
        (post(client, b"words"), 422, "a.jpg cannot be used: not a readable"),
        (post(client, good, good[:-400]), 422, "truncated or damaged; copy it again"),
        (post(client, good[:20]), 422, "truncated or damaged; copy it again"),
        (post(client, b"%PDF-1.7"), 422, "a PDF document; use the original"),
        (post(client, good, per="patient"), 422, "'image' or 'lesion'"),
        (post(client, b""), 422, "empty; check"),
        (post(client, good, name="a.heic"), 415, "convert it"),
        (post(client, encoded(Image.new("1", (1001, 1000)))), 413, "1 megapixels"),
        (post(client, bytes(2_100_000)), 413, "2 MB"),
        (client.post("api/predict", content=iter([start, bytes(2_100_000)]), headers=form), 413, "2 MB"),
        (post(client, good, good, good), 413, "at most 2"),
        (post(client, age="5"), 422, "no image"),
        (post(client, images="a.jpg"), 422, "must be a file"),
        (client.post("api/predict", files={"file": good}), 422, "'images'"),
        (post(client, good, age="200"), 422, "1 to 120"),
        (post(client, good, sex="femal"), 422, "did you mean female"),
        (post(client, good, agee="5"), 422, "did you mean age"),
        (post(client, good, age="5" * 2000), 400, "maximum size"),
        (client.post("api/predict", content=good), 415, "multipart"),
        (client.post("api/predict", content=b"nonsense", headers=form), 400, "cannot be read"),
        (client.post("api/predict", content=start + good, headers=form), 400, "cut short"),
    ]:
        assert (response.status_code, words in response.json()["detail"]) == (status, True), response.text


def test_a_fault_of_the_model_is_a_sentence_too(client, photo, monkeypatch):
    def fail(*_):
        raise distlesion.UserError("It has no map.")

    monkeypatch.setattr(Explainer, "__call__", fail)
    response = post(client, photo.read_bytes(), explain=True)
    assert (response.status_code, response.json()) == (500, {"detail": "It has no map."})


def test_a_stalled_upload_gives_up_its_place(client, monkeypatch):
    monkeypatch.setattr(uploads, "SECONDS", 0.05)
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall(
            b"POST /api/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n"
            b"Content-Type: multipart/form-data; boundary=b\r\n\r\n"
        )
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_a_stalled_upload_does_not_keep_the_server_from_stopping(run, monkeypatch, capfd):
    monkeypatch.setattr("distlesion.serving.server.GRACE", 0)
    monkeypatch.setattr(uploads, "SECONDS", 20)  # were the server to wait, this would end it with a 408
    with socket.socket() as connection:
        with serving(run) as client:
            connection.connect(("127.0.0.1", client.base_url.port))
            connection.sendall(
                b"POST /api/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n"
                b"Expect: 100-continue\r\nContent-Type: multipart/form-data; boundary=b\r\n\r\n"
            )
            assert connection.recv(100).startswith(b"HTTP/1.1 100")
        assert connection.recv(100) == b""
    assert "Traceback" not in capfd.readouterr().err


def test_a_picture_of_one_line_and_a_stack_are_refused(client):
    line = post(client, encoded(Image.new("1", (49_000_000, 1)), "PNG"))
    assert line.status_code == 413 and "limit of 30,000" in line.json()["detail"]
    page = Image.new("RGB", (64, 64))
    stack = post(client, encoded(page, "TIFF", save_all=True, append_images=[page]))
    assert stack.status_code == 422 and "holds 2 pages" in stack.json()["detail"]


def test_a_large_upload_never_reaches_the_disk(client, monkeypatch):
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "rollover", lambda self: 1 / 0)
    assert post(client, encoded(Image.new("RGB", (750, 750)), "BMP"), explain=True).status_code == 200


def test_without_a_token_other_names_and_other_sites_are_refused(client, photo):
    port = client.base_url.port
    for headers, status in [
        ({"host": f"localhost:{port}", "origin": f"http://localhost:{port}"}, 200),
        ({"host": f"[::1]:{port}"}, 200),
        ({"host": "localhost.example", "origin": "http://localhost.example"}, 403),
        ({"origin": "https://site.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
    ]:
        assert post(client, photo.read_bytes(), headers=headers).status_code == status


def test_twenty_clients_get_their_own_answers_in_steady_memory(client, lesions):
    images = [file.read_bytes() for file in sorted(lesions.glob("images/*"))[:20]]
    padded = [image + bytes(1_500_000) for image in images]  # keeping a round's uploads would take 30 MB

    def ask(image, explain):
        return post(client, image, explain=explain).raise_for_status().json()

    explained = [n % 5 == 0 for n in range(20)]
    expected, memory = list(map(ask, images, explained)), []
    with ThreadPoolExecutor(20) as pool:
        for _ in range(3):
            assert list(pool.map(ask, padded, explained)) == expected
            gc.collect()
            memory.append(psutil.Process().memory_info().rss)
    assert memory[-1] - memory[0] < 45e6


def test_the_command_refuses_an_open_address_a_weak_token_and_a_busy_port(run, client, capsys, monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    for setting, words in [
        ("host=0.0.0.0", "needs a token"),
        ("token=weak", "16 or more"),
        (f"port={client.base_url.port}", "is in use"),
    ]:
        assert main(["serve", str(run), setting]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert words in line and "weak" not in line


def test_an_export_is_served_without_torch_or_a_log_and_stops_cleanly(
    run, client, photo, tmp_path, monkeypatch
):
    distlesion.export(run, tmp_path / "model", ["prune=false"])
    expected = post(client, photo.read_bytes(), explain=True).json()["answers"][0]
    with serving(tmp_path / "model") as exported:
        (answer,) = post(exported, photo.read_bytes(), explain=True).json()["answers"]
    assert answer["heat_map"] == expected["heat_map"]

    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    code = "import sys, distlesion.cli as c; sys.exit(c.main() or len({'torch', 'ray'} & {*sys.modules}))"
    command = [sys.executable, "-c", code, "serve", tmp_path / "model", "port=0", "heat_maps=false"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            url = next(found[0] for line in server.stdout if (found := re.search(r"http://\S+", line)))
            with httpx2.Client(base_url=url, trust_env=False, timeout=60) as own:
                assert own.get("api/model").status_code == 401
                assert post(own, b"x", headers={"authorization": f"Bearer {TOKEN}x"}).status_code == 401
                own.headers["authorization"] = f"Bearer {TOKEN}"
                assert post(own, b"x").status_code == 422
                (answer,) = post(own, photo.read_bytes(), explain=True).json()["answers"]
        finally:
            server.send_signal(signal.SIGINT)
        assert (server.stdout.read(), server.wait()) == ("", 0)
    assert answer["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-3)
    assert answer["picture"] and not answer["heat_map"]


def test_oct_scans_get_the_overlay_and_shap(oct_run, tmp_path, monkeypatch):
    run, scan = oct_run
    (table := tmp_path / "t.csv").write_text(f"image,axial_pitch,lateral_pitch\n{scan.stem},1.5,2\n")
    expected = distlesion.predict(run, scan, metadata=table)
    stack = encoded(Image.open(scan), "TIFF", save_all=True, append_images=[Image.open(scan)])
    with serving(run, max_images=3) as client:
        first, second = post(client, stack, **PITCH).json()["answers"]
        assert (first["page"], second["page"]) == (1, 2)
        assert list(first["probabilities"].values()) == pytest.approx(expected.probabilities[0].tolist())
        shap, shares = first["shap"], first["probabilities"]
        odds = np.log(shares[first["prediction"]] / shares[shap["rival"]])
        assert shap["base"] + sum(effect["shap"] for effect in shap["effects"]) == pytest.approx(
            odds, abs=1e-4
        )
        coarse = dict.fromkeys(PITCH, "900")
        for response, status, words in [
            (post(client, stack), 422, "Give axial_pitch"),
            (post(client, stack, axial_pitch="x", lateral_pitch="1"), 422, "plain number"),
            (post(client, stack, **coarse), 200, "unfamiliar pitch"),
            (post(client, stack, stack, **PITCH), 413, "at most 3"),
            (post(client, encoded(Image.new("L", (9, 9))), **PITCH), 422, "blank"),
            (post(client, b"words", **PITCH), 422, "not a readable"),
            (post(client, stack, per="lesion", **PITCH), 422, "each scan alone"),
        ]:
            assert (response.status_code, words in response.text) == (status, True), response.text
        with monkeypatch.context() as patch:
            patch.setattr("distlesion.methods.oct.serving.MEGAPIXELS", 0.001)
            assert "check the pitch" in post(client, stack, **coarse).json()["detail"]
