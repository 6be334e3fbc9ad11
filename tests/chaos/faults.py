"""The ways of breaking a rig. Each puts on record what it did, to whom and when."""

import math
import random
import signal
import time
from contextlib import contextmanager, suppress
from functools import partial
from itertools import cycle, islice

import psutil
import redis

from chaos.audit import Fault
from chaos.rig import ROLES, send
from chaos.work import Order
from qitos.testing.endpoint import Drop, Raw
from support.processes import eventually


class Strike:
    """One fault of a schedule. Several can be under way at once, each on a thread."""

    def __init__(self, kind, seed, longest):
        self.kind = kind
        self.record = []
        self.orders = []
        """The runs that it brings."""
        self._dice = dice = random.Random(seed)
        # Within a lease, past a lease, past a supervisor's patience, and past its kill.
        seconds = dice.choices([3, 7, 13, 33], [8, 6, 5, 1])[0] + dice.uniform(-2, 2)
        self._seconds = min(seconds, longest)
        if kind == "deploy":
            self.orders = [Order(f"run{seed}{one}", one, long=True) for one in ("clerk", "team")]
        elif kind == "hung-tool":
            for end in ("limit", "cancel", "budget"):
                agent, how = dice.choice(["clerk", "team"]), dice.choice(["sleep", "spin"])
                self.orders.append(Order(f"run{seed}{end}", agent, how, end))

    def inflict(self, rig):
        self._rig = rig
        KINDS[self.kind](self)

    @contextmanager
    def _recorded(self, host=None, effect=""):
        fault = Fault(self.kind, host.name if host else "", effect, time.monotonic())
        self.record.append(fault)
        try:
            yield fault
        finally:
            fault.end = time.monotonic()

    @contextmanager
    def _host(self, role=None):
        host = self._dice.choice([one for one in self._rig.hosts if role in (None, one.role)])
        with host.turn:
            eventually(host.processes)
            yield host

    def kill_process(self, role):
        with self._host(role) as host, self._recorded(host, "kills"):
            send(host.supervisor.children(), signal.SIGKILL)

    def lose_host(self, role):
        with self._host(role) as host:
            with self._recorded(host, "kills"):
                host.kill()
            time.sleep(self._dice.choice([0, self._seconds]))
            host.start()

    def pause(self, role):
        with self._host(role) as host, self._recorded(host, "stalls") as fault:
            paused = [host.supervisor] * self._dice.randrange(2) + host.processes()
            fault.pids = [process.pid for process in paused]
            send(paused, signal.SIGSTOP)
            time.sleep(self._seconds)
            send(paused, signal.SIGCONT)

    def spoil_link(self, cut):
        with self._host() as host, self._recorded(host, "stalls") as fault:
            link, until = host.link, time.monotonic() + self._seconds
            if cut:
                link.cut = True
            else:
                link.delay = self._dice.choice([0.05, 0.2, 0.5])
                link.bits_a_second = self._dice.choice([1e6, 5e6])
            while time.monotonic() < until:
                fault.pids = sorted({*fault.pids, *(process.pid for process in host.processes())})
                time.sleep(0.25)
            link.restore()

    @contextmanager
    def _redis(self):
        rig = self._rig
        with rig.redis_turn:
            eventually(self._replicated)
            rig.redis_fine_since = math.inf
            with self._recorded():
                yield rig
            rig.redis_fine_since = time.monotonic()

    def _replicated(self):
        """A replica that has just been given the data must write it down before it is killed."""
        with suppress(redis.RedisError):
            said = self._rig.replica.client.info()
            writing = said["aof_rewrite_in_progress"] or said["aof_rewrite_scheduled"]
            return said.get("master_link_status") == "up" and said["aof_enabled"] and not writing

    def restart_redis(self):
        with self._redis() as rig:
            rig.master.kill()
            time.sleep(self._dice.uniform(0, 2))
            rig.master.start()
            eventually(lambda: not rig.master.client.info("persistence")["loading"])

    def fail_over(self):
        with self._redis() as rig:
            old, new = rig.master, rig.replica
            eventually(lambda: old.client.info().get("slave0", {}).get("state") == "online")
            old.client.execute_command("FAILOVER")
            eventually(lambda: old.client.info()["master_failover_state"] == "no-failover")
            assert new.client.info()["role"] == "master", "Redis gave the failover up"
            rig.master, rig.replica = new, old
            time.sleep(self._dice.uniform(0, 1))
            rig.network.target = new.port

    def fill_redis(self):
        with self._redis() as rig:
            client = rig.master.client
            client.config_set("maxmemory", client.info("memory")["used_memory"] // 2)
            time.sleep(self._dice.uniform(1, 7))
            client.config_set("maxmemory", 0)

    def deploy(self):
        rig = self._rig
        with rig.deploy_turn, self._recorded(effect="rewords"):
            rig.edition += 1
            for host in self._dice.sample(rig.hosts, len(rig.hosts)):
                with host.turn:
                    self._stop(host, self._dice.choice(["drain", "drain", "hurry", "kill"]))
                    host.start()

    def _stop(self, host, manner):
        host.stop()
        with suppress(psutil.TimeoutExpired):
            host.supervisor.wait(8 if manner == "drain" else 0.3)
            return
        with self._recorded(host, "kills"):
            host.kill() if manner == "kill" else host.stop()
            host.supervisor.wait(60)

    def trouble_endpoint(self, trouble):
        with self._recorded():
            script = self._rig.script
            script.trouble, script.until = trouble, time.monotonic() + 1
            script.owed.append(trouble)


KINDS = {
    **{f"kill-{role}": partial(Strike.kill_process, role=role) for role in ROLES},
    **{f"lose-{role}-host": partial(Strike.lose_host, role=role) for role in ROLES},
    **{f"pause-{role}": partial(Strike.pause, role=role) for role in ROLES},
    "slow-link": partial(Strike.spoil_link, cut=False),
    "cut-link": partial(Strike.spoil_link, cut=True),
    "restart-redis": Strike.restart_redis,
    "failover": Strike.fail_over,
    "full-redis": Strike.fill_redis,
    "deploy": Strike.deploy,
    "hung-tool": lambda strike: None,  # Its runs are the fault.
    "429s": partial(Strike.trouble_endpoint, trouble=Raw(429, "Slow down.", {"Retry-After": "1"})),
    "500s": partial(Strike.trouble_endpoint, trouble=Raw(500, "It broke.")),
    "drops": partial(Strike.trouble_endpoint, trouble=Drop()),
}


def schedule(kinds, count, seed, longest):
    # A deploy takes long, so it comes half as often. Otherwise one would always be under way.
    in_turn = cycle([*kinds, *(kind for kind in kinds if kind != "deploy")])
    shuffled = random.Random(seed).sample(list(islice(in_turn, count)), count)
    return [Strike(kind, f"{seed}n{number}", longest) for number, kind in enumerate(shuffled, 1)]
