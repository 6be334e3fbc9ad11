"""One trial: the runs without faults, the same runs with them, and the audit."""

import json
import multiprocessing
import random
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass

from chaos import audit, work
from chaos.faults import KINDS, schedule
from chaos.rig import Rig
from chaos.watch import Watch
from qitos import Client
from qitos.cluster import Cluster
from qitos.cluster.address import Address

_MOST_OPEN = 300
_PATIENCE = 75
"""Seconds in which no run ends, after which those that are open count as left open."""


@dataclass
class Report:
    runs: int
    runs_as_without_faults: int
    runs_left_open: int
    faults: dict[str, int]
    hangs: int
    requests_refused_or_dropped: int
    model_calls: audit.Findings
    tool_calls: audit.Findings
    other_problems: list[str]
    seconds: int

    @property
    def problems(self):
        return self.other_problems + self.model_calls.problems + self.tool_calls.problems


class _Trial:
    def __init__(self, rig, client, cluster, say):
        self._rig, self._client, self._say = rig, client, say
        self.watch = Watch(rig, cluster)
        self.problems = []
        self.inflicted = []
        self._over = threading.Event()

    def _in_background(self, name, function, *arguments):
        def guarded():
            try:
                function(*arguments)
            except Exception:
                self.problems.append(f"{name} failed: {traceback.format_exc()}")
                self._say(self.problems[-1])

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _every(self, seconds, function):
        while not self._over.wait(seconds):
            function()

    def _wait_until(self, condition):
        """False if the cluster is stuck, or the rig is broken."""
        since = time.monotonic()
        while not condition():
            if self.problems or time.monotonic() - max(since, self.watch.last_end) > _PATIENCE:
                return False
            time.sleep(0.05)
        return not self.problems

    def run(self, orders, strikes, gaps):
        watch = self.watch
        watchers = [
            self._in_background("Watching", self._every, 0.05, watch.look),
            self._in_background("Collecting", self._every, 0.5, watch.collect),
        ]
        striking = []
        try:
            for strike in self._submit(orders, strikes, gaps):
                self.inflicted.append(strike)
                striking.append(self._in_background(strike.kind, strike.inflict, self._rig))
                state = f"{sum(one.is_alive() for one in striking)} under way; "
                state += f"{len(watch.outcomes)} runs ended, {len(watch.open)} open"
                self._say(f"{len(striking)}/{len(strikes)} {strike.kind}; {state}")
        except Exception:
            self.problems.append(f"Submitting failed: {traceback.format_exc()}")
        for thread in striking:
            thread.join()
        if len(striking) == len(strikes):
            self._wait_until(lambda: not watch.open)
        self._over.set()
        for thread in watchers:
            thread.join()
        self._settle()

    def _submit(self, orders, strikes, gaps):
        """Spreads the runs between the faults, and yields each fault when it is due."""
        for number, (strike, gap) in enumerate(zip(strikes, gaps, strict=True)):
            begin, end = (len(orders) * one // len(strikes) for one in (number, number + 1))
            batch, since = orders[begin:end] + strike.orders, time.monotonic()
            for count, order in enumerate(batch, 1):
                if not self._wait_until(lambda: len(self.watch.open) < _MOST_OPEN):
                    return
                time.sleep(max(0, since + gap * count / len(batch) - time.monotonic()))
                self.watch.add(order, order.submit(self._client))
            yield strike

    def _settle(self):
        deadline = time.monotonic() + (0 if self.watch.open else 45)
        while (busy := self._rig.unfinished_business(self._client)) and time.monotonic() < deadline:
            time.sleep(0.5)
        self.problems += [*self.watch.left_open(), *busy, *self._rig.shut_down()]
        if not self.watch.open:
            self.problems += [f"{key} never expires" for key in self._rig.unexpiring_keys()]
        self._rig.read_logs()


def run_trial(folder, runs, faults, seed, gap, kinds=KINDS, longest=60, say=lambda text: None):
    """`gap` is the mean number of seconds between faults, and none lasts over `longest`."""
    began, dice = time.monotonic(), random.Random(seed)
    orders, strikes = work.orders(runs, seed), schedule(kinds, faults, seed, longest)
    expected = _without_faults(orders + [one for strike in strikes for one in strike.orders], say)
    with Rig(folder) as rig:
        rig.start()
        url = rig.network.link().url
        with Client(url) as client, Cluster(Address.parse(url)) as cluster:
            trial = _Trial(rig, client, cluster, say)
            trial.run(orders, strikes, [dice.uniform(0.5, 1.5) * gap for _ in strikes])
    return _report(rig, trial, expected, began)


def _without_faults(orders, say):
    outcomes = {}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
        found = processes.map(work.Order.without_faults, orders, chunksize=10)
        for order, outcome in zip(orders, found, strict=True):
            outcomes[order.run_id] = outcome
            if len(outcomes) % 500 == 0 or len(outcomes) == len(orders):
                say(f"{len(outcomes)}/{len(orders)} runs without faults")
    return outcomes


def _report(rig, trial, expected, began):
    watch, faults = trial.watch, [one for strike in trial.inflicted for one in strike.record]
    deeds = [
        audit.Attempt(one["order"], one["key"], one["host"], one["started"])
        for one in rig.deeds.values()
    ]
    for name, rows in {"faults": faults, "requests": rig.requests}.items():
        with (rig.folder / f"{name}.jsonl").open("w") as file:
            file.writelines(json.dumps(asdict(row)) + "\n" for row in rows)

    def cut_short(gist):
        run_id = work.run_in(gist)
        return run_id in watch.open or (run_id in expected and expected[run_id].calls is None)

    different = audit.audit_outcomes(watch.outcomes, expected)
    return Report(
        runs=len(watch.outcomes) + len(watch.open),
        runs_as_without_faults=len(watch.outcomes) - len({one.split()[0] for one in different}),
        runs_left_open=len(watch.open),
        faults=dict(Counter(strike.kind for strike in trial.inflicted)),
        hangs=len(rig.hangs()),
        requests_refused_or_dropped=sum(not one.paid for one in rig.requests),
        model_calls=audit.audit_calls(rig.requests, watch.calls, faults, cut_short),
        tool_calls=audit.audit_calls(deeds, watch.tools, faults, cut_short),
        other_problems=trial.problems + different + audit.audit_keys(deeds),
        seconds=round(time.monotonic() - began),
    )
