"""Starts the endpoint in a process of its own, and reads its counts."""

import json
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any

from benchmarks.processes import ROOT, require
from qitos.models import OpenAICompatibleModel


@dataclass(frozen=True)
class Traffic:
    kinds: dict[str, int]
    in_flight: int
    peak: int
    seconds: float
    """From the first request to the last reply."""
    cpu_seconds: float

    @property
    def calls(self) -> int:
        return sum(self.kinds.values())

    @property
    def steady_rate(self) -> float:
        return self.calls / self.seconds


class Endpoint:
    def __init__(self, port: int) -> None:
        self.port = port
        self.url = f"http://127.0.0.1:{port}/v1"
        self.model = OpenAICompatibleModel("scripted", self.url)
        self.flags = ("--model", "scripted", "--base-url", self.url)

    def _ask(self, path: str, **fields: Any) -> Any:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("POST", path, json.dumps(fields))
            return json.load(connection.getresponse())

    def reset(self, latency: float | None) -> None:
        """Count from zero. With a `latency` of None, requests wait for `release`."""
        self._ask("/reset", latency=latency)

    def release(self) -> None:
        self._ask("/release")

    def read(self) -> Traffic:
        return Traffic(**self._ask("/read"))

    def longest_request(self) -> Any:
        return self._ask("/longest")

    def expect(self, who: str, kinds: Mapping[str, int], most_in_flight: int) -> Traffic:
        """The traffic since `reset`, which must be exactly these calls."""
        traffic = self.read()
        require(traffic.kinds == kinds, f"{who} made the calls {traffic.kinds}, not {kinds}.")
        require(
            traffic.peak <= most_in_flight,
            f"{who} had {traffic.peak} calls open, over the limit of {most_in_flight}.",
        )
        return traffic


@contextmanager
def scripted_endpoint() -> Iterator[Endpoint]:
    command = [sys.executable, "-m", "benchmarks.server"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as own:
        assert own.stdout
        yield Endpoint(int(own.stdout.readline()))
