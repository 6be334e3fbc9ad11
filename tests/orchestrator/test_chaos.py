import pytest

from chaos.faults import KINDS
from chaos.trial import run_trial

pytestmark = pytest.mark.slow


@pytest.mark.timeout(400)
def test_one_fault_of_each_kind_loses_nothing(tmp_path):
    report = run_trial(tmp_path, runs=96, faults=len(KINDS), seed=7, gap=1.5, longest=12, say=print)
    assert report.problems == [], f"The logs are in {tmp_path}"
    assert report.faults.keys() == KINDS.keys()
    assert report.runs_as_without_faults == report.runs > 96
    assert report.hangs
    assert report.tool_calls.finished
    assert report.requests_refused_or_dropped
