"""A real S3 server for tests: SeaweedFS, on loopback."""

import json
import os
import select
import shutil
import socket
import socketserver
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from obstore.exceptions import GenericError
from obstore.store import S3Store

from support.processes import eventually, free_port

KEY, SECRET = "qitos-test-key", "qitos-test-secret"
BUCKET = "runs"


class _Relay(socketserver.BaseRequestHandler):
    """Passes bytes on, and hangs up while the server is to be away."""

    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.target) as behind:
            for end in (self.request, behind):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            other = {self.request: behind, behind: self.request}
            while True:
                ready = select.select(list(other), [], [])[0][0]
                if not (data := ready.recv(1 << 20)) or self.server.is_away:
                    return
                other[ready].sendall(data)


class _Front(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size, is_away = True, 512, False


class S3Server:
    def __init__(self, folder):
        program = shutil.which("weed")
        assert program, "these tests need SeaweedFS on PATH, which `make test-slow` sees to"
        keys = [{"accessKey": KEY, "secretKey": SECRET}]
        user = {"name": "qitos", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "users.json").write_text(json.dumps({"identities": [user]}))
        self._folder = folder
        self._ports = {
            f"{part}.{kind}": free_port()
            for part in ("master", "volume", "filer", "s3")
            for kind in ("port", "port.grpc")
        }
        self._front = _Front(("127.0.0.1", 0), _Relay)
        self._front.target = ("127.0.0.1", self._ports["s3.port"])
        options = self._ports | {
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": ".",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 32,
            "volume.minFreeSpace": 0,
            "filer.localSocket": "filer.sock",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
            "s3.config": "users.json",
        }
        self._command = [program, "server", "-s3", *(f"-{k}={v}" for k, v in options.items())]

    def environment(self):
        """With keys and a region, a client asks no other address for them."""
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._front.server_address[1]}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
        }

    @contextmanager
    def away(self):
        self._front.is_away = True
        try:
            yield
        finally:
            self._front.is_away = False

    def _answers(self, part, path, method="GET"):
        url = f"http://127.0.0.1:{self._ports[f'{part}.port']}/{path}"
        request = urllib.request.Request(url, method=method)
        with suppress(OSError), urllib.request.urlopen(request):
            return True

    def _takes_writes(self):
        config = {name.lower(): value for name, value in self.environment().items()}
        with suppress(GenericError):
            client = S3Store(BUCKET, config=config, client_options={"allow_http": True})
            return client.put("ready", b"?")

    def __enter__(self):
        threading.Thread(target=self._front.serve_forever, daemon=True).start()
        # It would begin more volumes, and refuse writes for 15 s while it waits to make them.
        one_volume = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        with (self._folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                self._command, cwd=self._folder, env=one_volume, stdout=log, stderr=log
            )
        try:
            eventually(lambda: self._answers("filer", f"buckets/{BUCKET}/", "POST"), 90)
            eventually(lambda: self._answers("s3", "healthz"))
            time.sleep(20)  # Its master warms up, and stalls or fails all but the earliest writes.
            eventually(self._takes_writes, 60)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self._front.shutdown()
        self._front.server_close()
        self._process.kill()
        self._process.wait()
        for name, port in self._ports.items():  # No flag moves these.
            Path(f"/tmp/seaweedfs-{name.split('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)
