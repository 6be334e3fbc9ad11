"""An evaluation as one whole command, for qitos and for each peer."""

import json
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.endpoint import Endpoint, Traffic
from benchmarks.processes import QITOS, ROOT, Finished, Watch, require, run
from benchmarks.repository import write_repository
from benchmarks.script import PROPOSERS, marking, question, reading

PEERS = {
    "autogen": "AutoGen",
    "agentframework": "Agent Framework",
    "pydanticai": "Pydantic AI",
    "langgraph": "LangGraph",
    "dbos": "DBOS",
    "inspect": "Inspect",
}
PEER_PYTHON = ROOT / ".tools" / "peers" / "bin" / "python"
_GUARD = ROOT / "tests" / "support" / "guard"


@dataclass(frozen=True)
class Work:
    title: str
    method: str
    """Ours. A peer's program for it is `peers/{peer}_{method}.py`."""
    task: Callable[[int], str]
    """Gives the task whose right answer is this number."""
    calls: Mapping[str, int]
    """Of one task, by kind."""
    flags: Sequence[object] = ()
    files: int = 0
    """Of a repository that all its tasks share."""


def marking_in(files: int) -> Work:
    calls = {"mark": 1, "answer": 1}
    return Work("code calls", "react", lambda number: marking(number, files), calls, files=files)


def react(turns: int) -> Work:
    return Work(
        f"agents of {turns} tool turns, prompts growing to 100 KB",
        "react",
        lambda number: reading(number, turns),
        {"read": turns, "answer": 1},
        ("--tool", "benchmarks.peers.library:read_book", "--max-steps", turns + 1),
    )


MOA = Work("MoA tasks", "moa", question, {"propose": PROPOSERS, "aggregate": 1})
REACT = react(30)


@dataclass(frozen=True)
class Outcome:
    command: Finished
    traffic: Traffic

    @property
    def rate(self) -> float:
        """Calls per second, from the command's start to its exit."""
        return self.traffic.calls / self.command.seconds


def peer_command(program: str, *arguments: object) -> list[object]:
    require(PEER_PYTHON.exists(), "The peers are not installed. Use `make bench`.")
    return [PEER_PYTHON, Path(__file__).parent / "peers" / f"{program}.py", *arguments]


def evaluate(
    who: str,
    endpoint: Endpoint,
    tasks: int,
    in_flight: int,
    latency: float = 0,
    flags: Sequence[str] = (),
    env: Mapping[str, str] = {},
    work: Work = MOA,
    watch: Watch | None = None,
) -> Outcome:
    """Every task must be answered rightly, with exactly its own calls."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = folder / "tasks.jsonl"
        rows = ({"id": f"t{n}", "input": work.task(n), "target": str(n)} for n in range(tasks))
        if work.files:
            write_repository(folder / "repository", work.files)
            rows = (row | {"files": "repository/."} for row in rows)
        data.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        if who == "qitos":
            command: list[object] = [*QITOS, "eval", data, "--method", work.method, *work.flags]
            command += ["--scorer", "exact", "--out", "out", *endpoint.flags]
            command += ["--max-in-flight", in_flight, "--json", *flags]
        else:
            command = peer_command(f"{who}_{work.method}", endpoint.url, data, in_flight)
        endpoint.reset(latency)
        finished = run(command, folder, env, watch)
    calls = {kind: count * tasks for kind, count in work.calls.items()}
    traffic = endpoint.expect(who, calls, in_flight)
    summary = json.loads(finished.stdout)
    summary = summary["methods"][work.method] if who == "qitos" else summary
    require(
        (summary["n"], summary["score"]) == (tasks, 1),
        f"{who} did not answer all {tasks} tasks rightly: {summary}",
    )
    return Outcome(finished, traffic)


def orchestrate(
    work: Work, endpoint: Endpoint, folder: Path, flags: Sequence[str] = ()
) -> Finished:
    """One task, which must be answered rightly and with exactly its calls."""
    command = [*QITOS, "orchestrate", "--task", work.task(7), "--method", work.method, *work.flags]
    endpoint.reset(latency=0)
    finished = run([*command, *endpoint.flags, *flags], folder)
    endpoint.expect("qitos", work.calls, PROPOSERS)
    require(finished.stdout.strip() == "7", f"qitos answered {finished.stdout!r}.")
    return finished


def rehearse(who: str, endpoint: Endpoint, work: Work = MOA) -> None:
    """One untimed task, which brings the code into the disk cache and may reach loopback only.

    The guard would slow a timed run, since it hears every audit event.
    """
    with tempfile.NamedTemporaryFile("r") as refused:
        path = os.pathsep.join(filter(None, [str(_GUARD), os.environ.get("PYTHONPATH")]))
        env = {"PYTHONPATH": path, "REFUSED_HOSTS_LOG": refused.name}
        evaluate(who, endpoint, 1, 4, env=env, work=work)
        hosts = refused.read().split()
    require(not hosts, f"{who} tried to reach {hosts}.")
