"""Reading the RayCluster with Ray's own client, from a stand-in for the API server that speaks TLS."""

import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from ray.autoscaler._private.kuberay import node_provider

from distlesion.execution import nodes
from tests.support.kube import require

pytestmark = pytest.mark.slow
# The certificates of older EKS clusters have no key identifiers.
OLD = ["subjectKeyIdentifier=none", "authorityKeyIdentifier=none"]
NEW = ["subjectKeyIdentifier=hash", "authorityKeyIdentifier=keyid"]


def certify(path, extensions, *options):
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
    command += [
        "-config",
        "/dev/null",
        "-subj",
        f"/CN={path.name}",
        "-keyout",
        f"{path}.key",
        "-out",
        path,
        *options,
    ]
    command += [word for extension in extensions for word in ("-addext", extension)]
    subprocess.run(command, check=True, capture_output=True)
    return path


@pytest.mark.parametrize(
    ("extensions", "status", "note"),
    [(OLD, 200, "set `replicas`"), (NEW, 500, "present workers"), (NEW, 403, None)],
    ids=["old certificate", "server error", "a cluster that does not autoscale"],
)
def test_a_raycluster_that_cannot_be_read_is_reported(tmp_path, monkeypatch, extensions, status, note):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

    require("openssl")
    ca = certify(tmp_path / "ca", ["basicConstraints=critical,CA:true", "keyUsage=keyCertSign", *extensions])
    names = ["subjectAltName=IP:127.0.0.1", "basicConstraints=CA:false", *extensions]
    certificate = certify(tmp_path / "api", names, "-CA", ca, "-CAkey", f"{ca}.key")
    context, said = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    context.load_cert_chain(certificate, f"{certificate}.key")
    (tmp_path / "namespace").write_text("lesions")
    monkeypatch.setattr(nodes, "_NAMESPACE", tmp_path / "namespace")
    monkeypatch.setattr(node_provider, "load_k8s_secrets", lambda: ({}, str(ca), None))
    monkeypatch.setenv("RAY_CLUSTER_NAME", "distlesion")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        monkeypatch.setattr(
            node_provider, "url_from_resource", lambda **_: f"https://127.0.0.1:{server.server_port}"
        )
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert nodes.fullest_cluster(said.append) == []
    assert [note in text for text in said] == ([True] if note else [])
    assert ("Key Identifier" in "".join(said)) == (extensions == OLD)
