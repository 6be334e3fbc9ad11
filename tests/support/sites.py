"""A web site on loopback, which records what it is asked."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(
            SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=sent)
        )
        status, headers, body = self.server.routes.get(self.path.split("?")[0], (404, {}, b""))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(OSError):
            body(self) if callable(body) else self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *args):
        """Keep the test output clean."""


class Site(ThreadingHTTPServer):
    def __init__(self, host):
        super().__init__((host, 0), Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.routes, self.seen = {}, []

    def add(self, path, body=b"", kind="text/html", status=200, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        body = body.encode() if isinstance(body, str) else body
        self.routes[path] = (status, {"Content-Type": kind, **headers}, body)
        return self.url + path


@contextmanager
def serving(host):
    with Site(host) as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        yield site
        site.shutdown()
