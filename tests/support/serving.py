"""A server in this process, on loopback."""

import io
import threading
from contextlib import contextmanager

import httpx2

from distlesion.methods.lesion.serving import Photos
from distlesion.methods.oct.serving import Scans
from distlesion.methods.oct.settings import OctServeConfig
from distlesion.methods.registry import method_of
from distlesion.runs.exports import model_folder
from distlesion.serving.app import create_app
from distlesion.serving.server import create_server, limits_of, listen

TOKEN = "a-token-for-these-tests"
PITCH = {"axial_pitch": "1.5", "lateral_pitch": "2"}


def service_of(model, **settings):
    folder, config = model_folder(model), OctServeConfig(**settings)
    return (Scans if method_of(folder).name == "oct" else Photos)(folder, config, limits_of(config))


@contextmanager
def running(service, token=None, port=0):
    """Yields a client."""
    server = create_server(create_app(service, token))
    with listen("127.0.0.1", port) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            with httpx2.Client(base_url=url, trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def serving(model, token=None, **settings):
    return running(service_of(model, **settings), token)


def post(client, *images, explain=False, per="image", name="a.jpg", headers=None, **fields):
    parts = [("images", (name, image)) for image in images] + [(k, (None, v)) for k, v in fields.items()]
    return client.post("api/predict", params={"explain": explain, "per": per}, files=parts, headers=headers)


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()
