"""Four independent subtasks of one call each: one round for us, four for AutoGen.

Each side answers an untimed task first, and then the timed one in the same process.
"""

import json
import tempfile
import time
from pathlib import Path

from benchmarks.cluster import cluster
from benchmarks.contestants import peer_command
from benchmarks.endpoint import Endpoint
from benchmarks.processes import require, run
from benchmarks.rows import Bench, Figures, Line, Report
from benchmarks.script import MAGENTIC_ANSWER, MAGENTIC_TASK, SUBTASKS, WARM_UP
from qitos.recipes.magentic_one import MagenticOneOrchestrator

LATENCY, TARGET = 1, 1.8
TASKS = (f"{MAGENTIC_TASK} {WARM_UP}", MAGENTIC_TASK)


def _check(who: str, endpoint: Endpoint, answer: str, rounds: int) -> None:
    require(answer == MAGENTIC_ANSWER, f"{who} answered {answer!r}.")
    calls = {"facts": 1, "plan": 1, "progress": rounds + 1, "specialist": len(SUBTASKS), "final": 1}
    endpoint.expect(who, calls, len(SUBTASKS))


def _ours(endpoint: Endpoint) -> float:
    with cluster(processes=1, slots=8) as warm:
        endpoint.reset(LATENCY)
        for task in TASKS:
            started = time.perf_counter()
            answer = warm.run(MagenticOneOrchestrator(endpoint.model, ["analyst"]), task)
            seconds = time.perf_counter() - started
    _check("qitos", endpoint, answer, rounds=1)
    return seconds


def _autogen(endpoint: Endpoint) -> float:
    endpoint.reset(LATENCY)
    with tempfile.TemporaryDirectory() as folder:
        finished = run(peer_command("autogen_magentic", endpoint.url, *TASKS), Path(folder))
    last = json.loads(finished.stdout.splitlines()[-1])
    _check("autogen", endpoint, last["answer"], rounds=len(SUBTASKS))
    return float(last["seconds"])


def measure(bench: Bench) -> Figures:
    return {"qitos": _ours(bench.endpoint), "autogen": _autogen(bench.endpoint)}


def report(bench: Bench, figures: Figures) -> Report:
    ours, theirs = figures["qitos"], figures["autogen"]
    line = Line(
        f"Magentic-One: {len(SUBTASKS)} independent subtasks, {LATENCY} s endpoint, warm",
        f"{TARGET}x AutoGen",
        f"{theirs / ours:.2f}x AutoGen: {ours:.2f} s against {theirs:.2f} s",
        theirs / ours >= TARGET,
    )
    return Report([line])
