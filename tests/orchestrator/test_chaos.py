import pytest

from chaos.rig import FAULTS
from chaos.trial import run_trial

pytestmark = pytest.mark.slow


@pytest.mark.timeout(240)
def test_one_fault_of_each_kind_loses_nothing(tmp_path):
    report = run_trial(tmp_path, runs=45, faults=len(FAULTS), seed=7, gap=1)
    assert report.passed, report
    assert report.requests_refused_or_dropped + report.calls_in_flight_sent_again > 0
