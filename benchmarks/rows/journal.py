"""What a long run stores, against the text that it exchanged with the endpoint.

It counts every key of Redis and every cell of history, so it knows nothing of their formats.
"""

import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.cluster import cluster
from benchmarks.contestants import orchestrate, react
from benchmarks.rows import Bench, Figures, Line, Report

TURNS, TARGET = 100, 2


def distinct_text(request: dict[str, Any]) -> int:
    """Bytes of a conversation's last request, without JSON's own, and with each text once."""
    texts = {json.dumps(request["tools"])}
    for message in request["messages"]:
        texts.add(message["content"])
        texts.update(call["function"]["arguments"] for call in message.get("tool_calls", ()))
    return len("".join(texts).encode())


def _in_history(path: Path) -> int:
    with closing(sqlite3.connect(path)) as history:
        tables = history.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        rows = (row for (name,) in tables for row in history.execute(f"SELECT * FROM {name}"))
        cells = (cell for row in rows for cell in row if cell is not None)
        return sum(len(one if isinstance(one, bytes) else str(one).encode()) for one in cells)


def measure(bench: Bench) -> Figures:
    with cluster(processes=1, slots=8) as pool, tempfile.TemporaryDirectory() as name:
        idle = pool.stored_bytes()
        orchestrate(react(TURNS), bench.endpoint, Path(name), ("--redis", pool.url))
        return {
            "text": distinct_text(bench.endpoint.longest_request()),
            "redis": pool.stored_bytes() - idle,
            "history": _in_history(Path(name, "home", "history.db")),
        }


def report(bench: Bench, figures: Figures) -> Report:
    redis, history = (figures[where] / figures["text"] for where in ("redis", "history"))
    line = Line(
        f"Stored for {TURNS} tool turns with {figures['text'] / 1e3:.0f} KB of distinct text",
        f"At most {TARGET}x its text",
        f"{redis:.2f}x in Redis, {history:.2f}x in history",
        max(redis, history) <= TARGET,
    )
    return Report([line])
