"""A Redis with a replica: behind an address that can move, or watched by sentinels."""

import socket
import threading
from contextlib import ExitStack, suppress

from redis.backoff import NoBackoff
from redis.retry import Retry

from support.processes import RedisServer, eventually


class Proxy:
    """New connections go to the port `target`, and open ones stay where they are."""

    def __init__(self, target):
        self.target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError), socket.socket() as server:
            server.connect(("127.0.0.1", self.target))
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._copy, args=(client, server), daemon=True).start()
            self._copy(server, client)

    @staticmethod
    def _copy(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)


class Replicated(ExitStack):
    """`url` leads to the primary, and is moved by each failover."""

    def __init__(self, folder, password=None):
        super().__init__()
        self._folder, self._password = folder, password
        options = ["--repl-diskless-sync-delay", 0]
        options += ["--masterauth", password] if password else []
        self.primary, self.replica = (self._start(name, *options) for name in "ab")
        self.replica.client.replicaof("127.0.0.1", self.primary.port)
        self.caught_up()
        self.proxy = self.enter_context(Proxy(self.primary.port))
        self.url = self.proxy.url

    def _start(self, name, *options):
        (self._folder / name).mkdir()
        server = RedisServer(self._folder / name, *options, password=self._password)
        server.client.set_retry(Retry(NoBackoff(), 1))  # Sentinel cuts off a server's clients.
        return self.enter_context(server)

    def caught_up(self):
        def offset(server, field):
            return server.client.info("replication").get(field, -1)

        eventually(lambda: self.replica.client.info().get("master_link_status") == "up")
        written = offset(self.primary, "master_repl_offset")
        eventually(lambda: offset(self.replica, "slave_repl_offset") >= written)

    def fail_over(self):
        """As planned, with nothing lost. The old primary stays, as a replica."""
        self.primary.client.execute_command("FAILOVER")
        eventually(lambda: self.replica.client.info()["role"] == "master")
        eventually(lambda: self.primary.client.info()["master_failover_state"] == "no-failover")
        self._swap()

    def cut_off_replica(self):
        """It keeps what has been written so far, and hears no more."""
        self.caught_up()
        self.replica.client.replicaof("NO", "ONE")

    def lose_primary(self):
        """The replica takes over with what it has."""
        self.primary.kill()
        self.replica.client.replicaof("NO", "ONE")
        self._swap()

    def _swap(self):
        self.primary, self.replica = self.replica, self.primary
        self.proxy.target = self.primary.port

    def sentinels(self, count, password=None):
        """Start them, for the service `main`, and wait until they could fail over."""
        started = []
        for number in range(count):
            (folder := self._folder / f"sentinel{number}").mkdir()
            (config := folder / "sentinel.conf").write_text(
                f"sentinel monitor main 127.0.0.1 {self.primary.port} {count // 2 + 1}\n"
                "sentinel down-after-milliseconds main 1500\n"
                "sentinel failover-timeout main 5000\n"
                + (f"sentinel auth-pass main {self._password}\n" if self._password else "")
            )
            server = RedisServer(folder, password=password, sentinel=config)
            started.append(self.enter_context(server))

        def is_ready(sentinel):
            peers = sentinel.client.sentinel_master("main")["num-other-sentinels"]
            replicas = sentinel.client.sentinel_slaves("main")
            return peers == count - 1 and [one["master-link-status"] for one in replicas] == ["ok"]

        eventually(lambda: all(map(is_ready, started)))
        return started
