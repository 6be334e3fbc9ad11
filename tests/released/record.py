"""Writes the fixtures beside it. Run it with the Python of a checkout of the release:

PYTHONPATH=tests ../released/.venv/bin/python -P -m released.record
"""

import gzip
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from qitos.testing import ScriptedEndpoint
from released.script import FILES, RUNS, reply

HERE = Path(__file__).parent


def save(name, text, folder):
    host = "".join(filter(str.isalnum, socket.gethostname().partition(".")[0]))
    neutral = text.replace(folder, ".").replace(f"{host}-", "host-")
    (HERE / f"{name}.gz").write_bytes(gzip.compress(neutral.encode(), mtime=0))


def main():
    with tempfile.TemporaryDirectory() as folder, ScriptedEndpoint({"*": reply}) as endpoint:
        environment = os.environ | {"QITOS_MODEL": "m", "OPENAI_BASE_URL": endpoint.url}
        for name, text in FILES.items():
            Path(folder, name).write_text(text)
        for method, flags in RUNS.items():
            named = ["--run-id", method, "--method", method, "--file", *FILES, *flags]
            command = [sys.executable, "-P", "-m", "qitos", "orchestrate", "--task", "Make n 3."]
            subprocess.run([*command, *named], cwd=folder, env=environment, check=True)
        with closing(sqlite3.connect(Path(folder, ".qitos", "history.db"))) as database:
            settings = "PRAGMA journal_mode = WAL;\nPRAGMA user_version = 1;\n"
            save("history.sql", settings + "\n".join(database.iterdump()), folder)


if __name__ == "__main__":
    main()
