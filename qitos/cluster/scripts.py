"""A Lua script for each operation in the `lua` folder."""

import hashlib
import os
import re
from importlib.resources import files

RQ_PREFIX = os.environ.get("RQ_KEY_PREFIX", "rq")


def worker_key(name: str) -> str:
    return f"{RQ_PREFIX}:worker:{name}"


def _names_in(lua: str) -> set[str]:
    return set(re.findall(r"(?:ops\.)?\w+", re.sub(r"-- .*", "", lua)))


_SOURCE = "\n".join(
    (files("qitos.cluster") / "lua" / f"{part}.lua").read_text()
    for part in (
        "prelude",
        "files",
        "turns",
        "routing",
        "queues",
        "runs",
        "gate",
        "pools",
        "server",
    )
)
# Each top-level definition begins in the first column, and its name follows the keywords.
_DEFINITIONS = [
    (name, text, _names_in(text))
    for text, name in re.findall(
        r"^((?:local function|local|function) ([\w.]+).*(?:\n(?!local|function|--).*)*)",
        _SOURCE,
        re.M,
    )
]

_IF_RUN_EXISTS = "if call('EXISTS', run_key(ARGV[3])) == 1 then write_even_if_full() end"
_OPENINGS = {
    "create": _IF_RUN_EXISTS,
    "acquire": _IF_RUN_EXISTS,
    "put_chunk": "if room() == 'full' then write_even_if_full() end",
    "claim": "if room() == 'overfull' or call('EXISTS', RESTORING) == 1 then return {} end "
    "write_even_if_full()",
    "read_run": "if may_come_back(ARGV[3]) then return redis.error_reply('TRYAGAIN later') end",
    "probe": "",
    **dict.fromkeys(
        ("list_runs", "list_pools", "workers", "depth", "describe_queue"),
        "write_even_if_full() prune_only_if_allowed()",
    ),
}
"""A full Redis holds back what begins new work: a run, a file, a job. Every other operation only
records or ends work that is under way, and goes through. Just after a failover, jobs and
the answer that a run is unknown wait for drivers to restore. `lua/server.lua` has the terms."""


def _script(operation: str) -> str:
    """Only the definitions that it needs, since Redis makes each anew at every call."""
    body = f"{_OPENINGS.get(operation, 'write_even_if_full()')}\nreturn each(ops.{operation})"
    needed, kept = {"ops", *_names_in(body)}, []
    for name, text, uses in reversed(_DEFINITIONS):
        if name in needed:
            needed |= uses
            kept.append(text)
    return "\n".join([f"local RQ = {RQ_PREFIX!r}", *reversed(kept), body])


SCRIPTS = {name[4:]: _script(name[4:]) for name, _, _ in _DEFINITIONS if name.startswith("ops.")}
DIGESTS = {name: hashlib.sha1(script.encode()).hexdigest() for name, script in SCRIPTS.items()}
