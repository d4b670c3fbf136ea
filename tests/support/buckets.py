"""An emulator of Google Cloud Storage, and a relay that makes a storage server slow or unwilling."""

import http.client
import json
import socket
import subprocess
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support.cluster import free_ports, kill_tree, require, wait_until


@contextmanager
def gcs_server(folder):
    """Yields its address. It has the bucket `bucket`, and checks no credentials."""
    require("gcp-storage-emulator")
    (port,) = free_ports(1)
    command = ["gcp-storage-emulator", "start", "--host=127.0.0.1", f"--port={port}", "--in-memory"]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen([*command, "--default-bucket=bucket"], stdout=log, stderr=log, cwd=folder)

    def is_ready():
        assert server.poll() is None, (folder / "log").read_text()[-3000:]
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    try:
        wait_until(is_ready)
        yield f"http://127.0.0.1:{port}"
    finally:
        kill_tree(server)


def gcs_environment(address, folder):
    """Sends Google's client to a relay for its data and its token, so that it asks no other host."""
    user = {"type": "authorized_user", "client_id": "a", "client_secret": "hunter2", "refresh_token": "b"}
    (key := folder / "key.json").write_text(json.dumps(user | {"token_uri": f"{address}/token"}))
    return {
        "CLOUD_STORAGE_EMULATOR_ENDPOINT": address,
        "GOOGLE_APPLICATION_CREDENTIALS": str(key),
        "GCE_METADATA_ROOT": urlsplit(address).netloc,
    }


class Relay(ThreadingHTTPServer):
    """Passes each request to one server, whichever host it names, so it also serves as a proxy.

    `meddle` sees each request first. It may sleep, or return a status with which to refuse it.
    """

    request_queue_size = 64

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.address = urlsplit(target).netloc, f"http://127.0.0.1:{self.server_port}"
        self.meddle = lambda request: None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self._body()
        if status := self.server.meddle(self):
            headers, content = [], json.dumps({"error": {"code": status, "message": "refused"}}).encode()
        elif self.path == "/token":
            token = {"access_token": "c", "id_token": "d", "token_type": "Bearer", "expires_in": 3600}
            status, headers, content = 200, [], json.dumps(token).encode()
        else:
            path = urlsplit(self.path)._replace(scheme="", netloc="").geturl()
            with closing(http.client.HTTPConnection(self.server.target)) as connection:
                connection.request(self.command, path, body, dict(self.headers))
                reply = connection.getresponse()
                status, headers, content = reply.status, reply.getheaders(), reply.read()
        headers = {name.lower(): value for name, value in headers if name.lower() != "transfer-encoding"}
        with suppress(ConnectionError):  # the client may have given up
            self.send_response_only(status)
            for name, value in ({"content-length": len(content)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def _body(self):
        """As it was sent, with the sizes of any chunks."""
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        parts, size = [], 1
        while size:
            size = int(line := self.rfile.readline(), 16)
            parts += [line, self.rfile.read(size + 2)]
        return b"".join(parts)
