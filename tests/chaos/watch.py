"""Follows open runs: when Redis stored each entry, and what each run came to."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass, field

import redis

from chaos import work
from chaos.audit import Stored
from qitos.engine import events

_RETENTION = 120
"""Seconds. It outlasts any fault, so a process that wakes late still finds its run."""
_OUTLINE = ("process", "request_id", "call", "failure", "message", "error")


@dataclass
class _Open:
    order: work.Order
    handle: object
    last: bytes = b"0-0"
    seen: dict = field(default_factory=dict)
    """By key, when it was first seen in Redis. An entry's own time is when it was made."""


class Watch:
    def __init__(self, rig, cluster):
        self._rig, self._cluster = rig, cluster
        self.open = {}
        self.outcomes = {}
        self.calls, self.tools = [], []
        self.last_end = time.monotonic()

    def add(self, order, handle):
        self.open[order.run_id] = _Open(order, handle)

    def look(self):
        """Note what is new. It asks Redis directly, so no fault of a link delays it."""
        runs = {f"qitos:run:{name}:events".encode(): run for name, run in self.open.copy().items()}
        with suppress(redis.RedisError):
            after = {stream: run.last for stream, run in runs.items()}
            found = self._rig.master.client.xread(after) if after else []
            now = time.monotonic()
            for stream, items in found:
                runs[stream].last = items[-1][0]
                runs[stream].seen.update((fields[b"key"].decode(), now) for _, fields in items)

    def collect(self):
        """Take in the runs that have ended, and cancel those that are due."""
        self._rig.read_logs()
        self._rig.read_names()
        runs = list(self.open.copy().values())
        pipeline = self._rig.master.client.pipeline(transaction=False)
        for run in runs:
            pipeline.hget(f"qitos:run:{run.order.run_id}", "status")
        try:
            statuses = pipeline.execute()
        except redis.RedisError:
            return
        for run, status in zip(runs, statuses, strict=True):
            if status not in (b"queued", b"running"):
                if not self._cluster.runs.is_driven(run.order.run_id):
                    self._close(run)
            elif run.order.ended_by == "cancel" and self._hangs(run):
                run.handle.cancel()

    def _hangs(self, run):
        return any(work.run_in(one["order"]) == run.order.run_id for one in self._rig.hangs())

    def _close(self, run):
        run_id, result = run.order.run_id, run.handle.result(timeout=0)
        places = {}
        entries = self._cluster.runs.journal(run_id).entries()
        for entry in entries:
            run.seen.setdefault(entry.key, time.monotonic())
            match entry.event:
                case events.Call(request_id=request_id, process=process):
                    into, gist = self.calls, self._rig.script.gists.get(request_id, "")
                case events.Tool(call=call, process=process) if work.orders_in(call):
                    into, gist, request_id = self.tools, work.orders_in(call)[0], ""
                case _:
                    continue
            place, pid = f"{run_id} {entry.path}", self._rig.pid_of(process)
            into.append(Stored(place, gist, request_id, pid, run.seen[entry.key]))
            places.setdefault(place, gist)
        files, calls = work.hash_of_files(run.handle.files()), sorted(places.values())
        outcome = work.Outcome(result.status, result.answer, files, calls, result.error or "")
        self.outcomes[run_id] = outcome
        self._write_down(run, entries)
        del self.open[run_id]
        self.last_end = time.monotonic()
        with suppress(redis.RedisError):  # Or Redis would grow, and each restart take longer.
            for part in ("", ":entries", ":events"):
                self._rig.master.client.expire(f"qitos:run:{run_id}{part}", _RETENTION, xx=True)

    def _write_down(self, run, entries):
        """The journal in outline, for whoever looks into a failure."""
        with (self._rig.folder / "journals.jsonl").open("a") as file:
            for entry in entries:
                row = {"run": run.order.run_id, "key": entry.key, "kind": entry.kind}
                row |= {name: entry.data[name] for name in _OUTLINE if name in entry.data}
                print(json.dumps(row | {"by": run.seen.get(entry.key)}), file=file)

    def left_open(self):
        for name, run in self.open.items():
            self._write_down(run, self._cluster.runs.journal(name).entries())
            yield f"{name} was left open, as {run.handle.status()}"
