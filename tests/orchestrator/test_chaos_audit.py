"""The audit of `make chaos` can fail: here it is given doctored logs."""

from dataclasses import replace

import pytest

from chaos import work
from chaos.audit import WINDOW, Attempt, Fault, Stored, audit_calls, audit_keys, audit_outcomes
from qitos.core.model import ModelRequest

FIRST = Attempt("gist", "id", "worker-0", start=10)
RESULT = Stored("run 1.1", "gist", "id", pid=100, by=20)
KILL = Fault("kill", "worker-0", "kills", 10.1, 10.2)
PAUSE = Fault("pause", "worker-0", "stalls", 10.1, 19.9, pids=[100])
DEPLOY = Fault("deploy", "", "rewords", 9, 30)


def again(start, **changes):
    return replace(FIRST, **{"host": "worker-1", "start": start} | changes)


def only_problem(attempts, stored, faults):
    (problem,) = audit_calls(attempts, stored, faults).problems
    return problem


@pytest.mark.parametrize(
    ("second", "fault"), [(again(15), KILL), (again(15), PAUSE), (again(15, id="new"), DEPLOY)]
)
def test_a_call_in_flight_at_a_fault_may_come_again(second, fault):
    found = audit_calls([FIRST, second], [replace(RESULT, id=second.id)], [fault])
    assert (found.problems, found.races) == ([], [])
    assert (found.finished, found.repeated_in_flight) == (1, {fault.kind: 1})


@pytest.mark.parametrize(
    "fault",
    [
        replace(KILL, host="worker-1"),
        replace(KILL, start=5, end=6),
        replace(KILL, start=16, end=17),
        Fault("failover", "", "", 10, 15),
        DEPLOY,
    ],
)
def test_a_repeat_needs_a_fault_of_its_own_host_and_time(fault):
    assert "no fault explains it" in only_problem([FIRST, again(15)], [RESULT], [fault])


def test_a_refused_request_may_come_again_only_until_the_call_has_finished():
    refused = replace(FIRST, paid=False)
    assert not audit_calls([refused, again(15)], [RESULT], []).problems
    assert "after it had finished" in only_problem([FIRST, again(21, paid=False)], [RESULT], [])


def test_a_finished_call_is_noticed_in_new_words_and_under_a_new_id():
    old, new = (
        work.gist_of(ModelRequest("clerk", [{"role": "system", "content": f"Go. (edition {n})"}]))
        for n in (0, 1)
    )
    attempts = [replace(FIRST, gist=old), again(25, gist=new, id="new")]
    stored = [replace(RESULT, gist=old), replace(RESULT, gist=new, id="new", by=26)]
    for journaled in (stored, stored[:1]):
        assert "after it had finished" in only_problem(attempts, journaled, [DEPLOY])


def test_identical_samples_are_separate_calls():
    sibling = replace(RESULT, place="run 1.2", id="other", by=26)
    found = audit_calls([FIRST, again(25, id="other")], [RESULT, sibling], [])
    assert (found.finished, found.problems) == (2, [])


def test_a_finished_tool_is_noticed_under_a_new_key():
    attempts = [FIRST, again(25, id="new")]
    assert "after it had finished" in only_problem(attempts, [replace(RESULT, id="")], [KILL])
    assert audit_keys(attempts) == ["gist had the keys ['id', 'new']"]


def test_two_tool_calls_must_not_share_a_key():
    assert not audit_keys([FIRST, again(15)])
    assert audit_keys([FIRST, again(15, gist="other")]) == ["The key id served ['gist', 'other']"]


@pytest.mark.parametrize(
    ("late", "fault"),
    [(again(20.1), PAUSE), (again(30.1), Fault("pause", "worker-1", "stalls", 15, 30, [200]))],
)
def test_a_race_with_a_stalled_process_is_counted_apart(late, fault):
    found = audit_calls([FIRST, late], [RESULT], [fault])
    assert (len(found.races), found.problems) == (1, [])
    too_late = replace(late, start=late.start + WINDOW)
    assert "after it had finished" in only_problem([FIRST, too_late], [RESULT], [fault])


@pytest.mark.parametrize(
    "fault", [KILL, replace(PAUSE, pids=[101]), replace(PAUSE, start=1, end=9), DEPLOY]
)
def test_it_is_no_race_unless_that_process_was_stalled_then(fault):
    assert "after it had finished" in only_problem([FIRST, again(20.1)], [RESULT], [fault])


def test_races_have_a_limit():
    assert not audit_calls([FIRST, *[again(20.1)] * 10], [RESULT], [PAUSE]).problems
    assert "limit of 10" in only_problem([FIRST, *[again(20.1)] * 11], [RESULT], [PAUSE])


def test_the_logs_and_the_journals_must_cover_each_other():
    assert "no attempt" in only_problem([], [RESULT], [])
    assert "No result was stored" in only_problem([FIRST], [], [KILL])
    assert not audit_calls([FIRST], [], [], cut_short=lambda gist: True).problems


@pytest.mark.parametrize(
    "change",
    [{"status": "failed"}, {"answer": "no"}, {"files": "other"}, {"calls": ["gist", "gist"]}],
)
def test_any_difference_from_the_run_without_faults_counts(change):
    wanted = work.Outcome("completed", "yes", "hash", ["gist"])
    assert not audit_outcomes({"run": wanted}, {"run": wanted})
    (problem,) = audit_outcomes({"run": replace(wanted, **change)}, {"run": wanted})
    assert f"run has the {min(change)}" in problem
