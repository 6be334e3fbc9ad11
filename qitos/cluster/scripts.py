"""A Lua script for each operation in the `lua` folder."""

import hashlib
import os
import re
from importlib.resources import files

RQ_PREFIX = os.environ.get("RQ_KEY_PREFIX", "rq")


def worker_key(name: str) -> str:
    return f"{RQ_PREFIX}:worker:{name}"


_SOURCE = "\n".join(
    (files("qitos.cluster") / "lua" / f"{part}.lua").read_text()
    for part in ("prelude", "files", "turns", "queues", "runs", "gate", "pools")
)
# Each top-level definition begins in the first column, and its name follows the keywords.
_DEFINITIONS = [
    (name, text, set(re.findall(r"(?:ops\.)?\w+", text)))
    for text, name in re.findall(
        r"^((?:local function|local|function) ([\w.]+).*(?:\n(?!local|function|--).*)*)",
        _SOURCE,
        re.M,
    )
]


def _script(operation: str) -> str:
    """Only the definitions that it needs, since Redis makes each anew at every call."""
    needed, kept = {f"ops.{operation}", "ops", "each"}, []
    for name, text, uses in reversed(_DEFINITIONS):
        if name in needed:
            needed |= uses
            kept.append(text)
    return "\n".join(
        [f"local RQ = {RQ_PREFIX!r}", *reversed(kept), f"return each(ops.{operation})"]
    )


SCRIPTS = {name[4:]: _script(name[4:]) for name, _, _ in _DEFINITIONS if name.startswith("ops.")}
DIGESTS = {name: hashlib.sha1(script.encode()).hexdigest() for name, script in SCRIPTS.items()}
