"""How many processes an evaluation may take, and when it does."""

import os

import pytest

from qitos.core.cores import usable_cores
from qitos_orchestrator.evaluation.growth import Growth

BOTH = ("drivers", "workers")


def grown(cores, needs, free=BOTH, workers=1, seconds_left=100, looks=40):
    """`needs` are the cores that each role could keep busy."""
    growth = Growth(cores, {"drivers": 1, "workers": workers}, free)
    for _ in range(looks):
        sizes = growth.sizes
        loads = {
            role: [min(1, need / (sizes[role] or 1))] * sizes[role]
            for role, need in zip(BOTH, needs, strict=True)
        }
        growth.follow(loads, seconds_left)
    return growth.sizes["drivers"], growth.sizes["workers"]


def test_two_cores_get_no_further_process():
    assert grown(2, (9, 9)) == (1, 1)
    assert grown(2, (9, 0), free=["drivers"], workers=0) == (1, 0)


def test_a_slow_endpoint_a_short_evaluation_or_a_blip_gets_none():
    assert grown(64, (0.2, 0.4)) == (1, 1)
    assert grown(64, (9, 9), seconds_left=1) == (1, 1)
    assert grown(64, (9, 9), looks=1) == (1, 1)


def test_only_a_role_that_is_busy_and_free_grows():
    assert grown(64, (0.3, 3)) == (1, 8)
    assert grown(64, (3, 3), free=["drivers"]) == (8, 1)


def test_both_roles_share_the_cores_and_leave_one():
    drivers, workers = grown(64, (99, 99))
    assert drivers + workers == 63
    assert min(drivers, workers) > 20


def test_nothing_more_starts_while_a_process_is_starting():
    growth = Growth(64, {"drivers": 4, "workers": 0}, ["drivers"])
    for _ in range(5):
        growth.follow({"drivers": [1, 1, 1]}, 100)
    assert growth.sizes["drivers"] == 4


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {}, 48),
        ("0::/", {"cpu.max": "max 100000"}, 48),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 48),
        ("0::/a/b", {"a/cpu.max": "450000 100000", "a/b/cpu.max": "800000 100000"}, 4),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 48),
        (
            "4:memory:/docker/x\n2:cpu,cpuacct:/docker/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "3000", "cpu,cpuacct/cpu.cfs_period_us": "1000"},
            3,
        ),
    ],
)
def test_cores_follow_affinity_and_quotas(tmp_path, monkeypatch, groups, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(48), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path) == cores
