"""One trial: the runs, the schedule of faults, and the audit."""

import random
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import cycle, islice

from chaos.rig import FAULTS, Rig
from qitos import Client
from qitos.core.model import ModelSpec
from qitos.recipes.methods import METHODS
from qitos.testing import ScriptedModel
from support.any_method import reply
from support.processes import eventually

RQ_INDEXES = (b"rq:queues", b"rq:workers")
"""RQ's lists of queue and worker names, which belong to no run."""


@dataclass
class Report:
    runs: int
    faults: dict[str, int]
    calls: int
    calls_without_faults: int
    requests_refused_or_dropped: int
    calls_in_flight_sent_again: int
    different_answers: list[str]
    journaled_calls_sent_again: list[str]
    processes_left: list[str]
    unexpiring_keys: list[str]

    @property
    def passed(self):
        problems = [self.different_answers, self.journaled_calls_sent_again]
        left = [self.processes_left, self.unexpiring_keys]
        return not any(problems + left) and self.calls == self.calls_without_faults


def without_faults(method, task):
    model = ScriptedModel({"*": reply})
    model.spec = ModelSpec(model="scripted")  # So it is offered native tools, as the cluster's is.
    return METHODS[method](llm=model).run(task, return_state=True)


def run_trial(folder, runs, faults, seed, gap, say=lambda text: None):
    """`gap` is the mean number of seconds between faults. Runs start throughout."""
    dice = random.Random(seed)
    work = [(method, f"task {seed}-{n}") for n, method in enumerate(islice(cycle(METHODS), runs))]
    with ThreadPoolExecutor(4) as threads:
        expected = list(threads.map(without_faults, *zip(*work, strict=True)))
    schedule = dice.sample(list(islice(cycle(FAULTS), faults)), faults)
    with Rig(folder, seed) as rig, Client(rig.redis.url) as client:
        eventually(lambda: rig.serving() == 4)
        handles = []
        for number, fault in enumerate(schedule, 1):
            wait = dice.uniform(0.5, 1.5) * gap
            batch = work[len(handles) : runs * number // faults]
            for method, task in batch:
                handles.append(client.submit(task, method))
                time.sleep(wait / len(batch))
            say(f"{number}/{faults} {fault}")
            rig.inflict(fault)
        results = [handle.result(timeout=600) for handle in handles]
        left = rig.shut_down()
        journaled = {
            event.data["request_id"]: event.at
            for handle in handles
            for event in handle.events()
            if event.kind == "call"
        }
        redis = rig.redis.client
        keys = [key for key in redis.scan_iter(count=1000) if not key.startswith(RQ_INDEXES)]
        unexpiring = [key.decode() for key in keys if redis.ttl(key) == -1]

    log, wall_clock = rig.endpoint.log, time.time() - time.monotonic()
    accepted = defaultdict(list)
    for one in log:
        if one.status == 200 or one.hung_up:
            accepted[one.request_id].append(one.started)
    repeated = [starts for starts in accepted.values() if len(starts) > 1]
    return Report(
        runs=runs,
        faults=dict(Counter(schedule)),
        calls=len({one.request_id for one in log}),
        calls_without_faults=sum(one.usage.calls for one in expected),
        requests_refused_or_dropped=len(log) - sum(map(len, accepted.values())),
        calls_in_flight_sent_again=sum(len(starts) - 1 for starts in repeated),
        different_answers=[
            f"{got.run_id}: {got.status} {got.answer!r} {got.error or ''}, not {wanted.answer!r}"
            for got, wanted in zip(results, expected, strict=True)
            if (got.status, got.answer) != (wanted.status, wanted.answer)
        ],
        journaled_calls_sent_again=[
            one.request_id
            for one in log
            if one.started + wall_clock > journaled.get(one.request_id, float("inf"))
        ],
        processes_left=[repr(process) for process in left],
        unexpiring_keys=unexpiring,
    )
