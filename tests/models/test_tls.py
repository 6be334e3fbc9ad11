"""Certificates, against a loopback server that speaks TLS."""

import json
import os
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme

ASK = """
import sys
from qitos.models import OpenAICompatibleModel

print(OpenAICompatibleModel("m", sys.argv[1], retry_for=0)([{"role": "user", "content": "Hi"}]))
"""


class Answering(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        body = json.dumps({"choices": [{"message": {"content": self.headers["User-Agent"]}}]})
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.mark.parametrize(
    ("name", "trusted", "said"),
    [
        ("127.0.0.1", True, "qitos/"),
        ("127.0.0.1", False, "failed the TLS handshake"),
        ("other.invalid", True, "failed the TLS handshake"),
    ],
)
def test_a_server_needs_a_trusted_certificate_in_its_own_name(tmp_path, name, trusted, said):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "trusted.pem")
    with HTTPServer(("127.0.0.1", 0), Answering) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        done = subprocess.run(
            [sys.executable, "-c", ASK, f"https://127.0.0.1:{server.server_port}/v1"],
            env=os.environ | {"SSL_CERT_FILE": str(tmp_path / "trusted.pem")},
            capture_output=True,
            text=True,
        )
        server.shutdown()
    assert said in (done.stdout or done.stderr.splitlines()[-1])
