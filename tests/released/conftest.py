"""What qitos 0.1 stored, with its runs pointed at this test's endpoint."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from qitos_orchestrator.history import default_home
from released.script import URL, reply


@pytest.fixture
def endpoint(scripted_endpoint):
    return scripted_endpoint({"*": reply})


@pytest.fixture
def recorded(endpoint):
    def read(name):
        text = gzip.decompress(Path(__file__).with_name(f"{name}.gz").read_bytes()).decode()
        return text.replace(URL, endpoint.url)

    return read


@pytest.fixture
def database(recorded):
    default_home().mkdir()
    with closing(sqlite3.connect(default_home() / "history.db", isolation_level=None)) as opened:
        opened.executescript(recorded("history.sql"))
        yield opened
