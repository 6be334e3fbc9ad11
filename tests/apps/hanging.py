"""A user's code that does not return, in each way that code has of not returning."""

import asyncio
import ctypes
import os
import re
import sys
import threading
import time
from pathlib import Path

from qitos import Action, AgentModule, Decision, ToolRegistry, job, runtime, tool


def hang(how):
    with Path(os.environ["HANG_LOG"]).open("a") as log:
        print(os.getpid(), how, file=log)
    if how == "sleep":
        time.sleep(10**6)
    elif how == "slow":
        time.sleep(8)
    elif how == "regex":
        re.match(r"(a+)+$", "a" * 99 + "b")
    elif how == "exit":
        sys.exit(3)
    elif how == "segfault":
        ctypes.string_at(0)
    elif how == "in C":  # No signal ends this wait.
        libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
        libc.pthread_mutex_lock(mutex)
        libc.pthread_mutex_lock(mutex)
    while how == "retry":
        try:  # noqa: SIM105
            time.sleep(0.1)
        except Exception:
            pass
    while how == "spin":
        pass
    return f"returned on {threading.current_thread().name}"


@tool(timeout=0.5)
def limited(how: str):
    return hang(how)


@tool(timeout=0.5)
async def limited_async(how: str):
    await asyncio.sleep(10**6)


@tool
def unlimited(how: str):
    return hang(how)


TOOLS = ToolRegistry([limited, limited_async, unlimited])


def work(place, how):
    """One call before the hang, and one after it."""
    runtime().ask("work", "before")
    if place in ("decide", "job", "limited_job"):
        result = hang(how)
    else:
        result = runtime().call_tool(TOOLS, Action(place, {"how": how}))
    return runtime().ask("work", f"after: {result}")


@job
def in_job(place, how):
    return work(place, how)


@job(timeout=0.5)
def limited_job(place, how):
    return work(place, how)


class Hanger(AgentModule):
    """Its task is `WHERE/PLACE/HOW`. WHERE is `here` or `job`."""

    def decide(self, state, observation):
        where, place, how = observation["task"].split("/")
        if observation["action_results"]:
            return Decision.final(str(observation["action_results"][0]))
        if where == "here":
            return Decision.final(work(place, how))
        return Decision.act([(limited_job if place == "limited_job" else in_job)(place, how)])

    def best_answer(self, state):
        return "the best so far"
