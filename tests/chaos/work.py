"""The runs of a trial, the script that answers them, and how they end without faults."""

import hashlib
import json
import random
import re
from dataclasses import dataclass, replace
from itertools import cycle, islice

from chaos.app import Bookkeeper, Clerk
from qitos.core.model import Reply
from qitos.core.usage import Usage
from qitos.engine.budget import RuntimeBudget
from qitos.recipes.methods import METHODS
from support import any_method
from support.magentic import DONE, ledger
from support.native import specified

EDITION = re.compile(r"\(edition \d+\)")
_AGENTS = {"clerk": Clerk, "bookkeeper": Bookkeeper}
_TEAMS = {"magentic-one": ["coder", "analyst"], "team": ["clerk"]}


@dataclass(frozen=True)
class Outcome:
    status: str
    answer: object = None
    files: str | None = None
    """A hash of their names and contents."""
    calls: list[str] | None = None
    """The gists of its model and tool calls, sorted."""
    error: str = ""


@dataclass(frozen=True)
class Order:
    """A run to submit."""

    run_id: str
    kind: str
    """A method, an agent of the app, or `team`: Magentic-One with the clerk as its specialist."""
    hangs: str = ""
    """`sleep` or `spin`."""
    ended_by: str = ""
    """What ends the hang: `limit`, `cancel` or `budget`."""
    long: bool = False
    """Its clerk makes 25 slow refunds, and so works through a whole deploy."""

    @property
    def task(self):
        tool = "hang" if self.ended_by == "limit" else "hang_on"
        hang = f" [{tool} {self.hangs}]" if self.hangs else ""
        return f"task {self.run_id}{hang}{' [long]' if self.long else ''}"

    @property
    def files(self):
        """Half of the runs have some: its own, one that all share, and at times one of 3 chunks."""
        dice = random.Random(self.run_id)
        if dice.random() < 0.5:
            return {}
        files = {"books.txt": f"books of {self.run_id}\n".encode(), "terms.txt": b"30 days\n"}
        if dice.random() < 0.04:
            files["scan.bin"] = random.Random(dice.randrange(20)).randbytes(600_000)
        return files

    def submit(self, client):
        if self.kind in _AGENTS:
            how = {"agent": self.kind}
        elif self.kind in _TEAMS:
            how = {"method": "magentic-one", "settings": {"specialists": _TEAMS[self.kind]}}
        else:
            how = {"method": self.kind}
        if self.ended_by == "budget":
            how["budget"] = RuntimeBudget(max_seconds=5)
        return client.submit(self.task, files=self.files, run_id=self.run_id, **how)

    def without_faults(self):
        if status := {"cancel": "cancelled", "budget": "incomplete"}.get(self.ended_by):
            return Outcome(status)  # How far it gets is a matter of timing.
        calls = []

        def counting(request):
            answer = reply(request)
            calls.extend([gist_of(request), *orders_in(getattr(answer, "tool_calls", ""))])
            return answer

        model = specified({"*": counting})
        if self.kind in _TEAMS:
            team = [_AGENTS.get(name, name) for name in _TEAMS[self.kind]]
            agent = METHODS["magentic-one"](model, team)
        else:
            agent = (_AGENTS.get(self.kind) or METHODS[self.kind])(llm=model)
        result = agent.run(self.task, files=self.files, return_state=True)
        files = {path: result.files.read(path) for path in result.files.paths()}
        return Outcome(result.status, result.answer, hash_of_files(files), sorted(calls))


def orders(count, seed):
    kinds = islice(cycle([*METHODS, "clerk", "team", "bookkeeper"]), count)
    return [Order(f"run{seed}n{number}", kind) for number, kind in enumerate(kinds)]


def orders_in(calls):
    return re.findall(r"order-\w+", str(calls))


def hash_of_files(files):
    return _hash(repr(sorted((path, _hash(content)) for path, content in files.items())).encode())


def _hash(content):
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def _unworded(request):
    """Without what a deploy rewords, or the exact words for a tool that passed its limit."""
    messages = []
    for message in request.messages:
        text = EDITION.sub("", message.get("content") or "")
        late = message["role"] == "tool" and "time limit" in text
        messages.append({"role": message["role"], "content": "time limit" if late else text})
    return replace(request, messages=messages)


def gist_of(request):
    """The same for a call before and after a deploy, whatever its request id."""
    text = _unworded(request).text
    return f"{run_in(text)}_{_hash(f'{request.role} {text}'.encode())}"


def run_in(text):
    found = re.search(r"run\d+n\d+[a-z]*", text)
    return found[0] if found else ""


def reply(request):
    """Like every reply of `any_method`, these depend on all that the request says."""
    gist, request = gist_of(request), _unworded(request)
    hangs = re.search(r"\[(hang\w*) (\w+)\]", request.text)
    if request.role == "magentic.progress" and "Refunds orders." in request.text:
        shares = [("clerk", f"{gist} {part}") for part in (["all"] if hangs else ["one", "two"])]
        return DONE if "To clerk:" in request.text else ledger(*shares)
    if request.role != "clerk":
        return any_method.reply(request)
    order = {"order": f"order-{gist}"}
    middle = "refund", order
    if hangs:
        middle = hangs[1], order | {"how": hangs[2]}
    elif "run_shell" in str(request.tools):
        middle = "run_shell", {"command": "sort -r -o books.txt books.txt; cksum *.* | tee sums"}
    steps = [("refund", order), middle]
    if "[long]" in request.text:
        steps = [("refund", order | {"seconds": 1})] * 25
    turn = sum(message["role"] == "assistant" for message in request.messages)
    if turn == len(steps):
        return f"Final Answer: {gist}"
    name, arguments = steps[turn]
    call = {"id": f"call_{gist}", "name": name, "arguments": json.dumps(arguments)}
    return Reply("", Usage(1, 1, 1), tool_calls=[call])
