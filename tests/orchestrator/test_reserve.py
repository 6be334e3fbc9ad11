"""History does not depend on the files beside it, and names the one that is in its way."""

import pytest

from qitos.cluster.records import RunRecord, RunSpec
from qitos.core.errors import UsageError
from qitos_orchestrator.history import HistoryStore, default_home
from support.cli import invoke


def save_a_run():
    with HistoryStore(default_home()) as history:
        history.save_run(RunRecord.new(RunSpec(task="t", method="direct"), "r"), "driver")
        history.require_room()
        history.flush()


def test_reading_makes_no_reserve():
    save_a_run()
    (reserve := default_home() / "reserve").unlink()
    for command in (["runs"], ["show", "r"], ["export", "r"]):
        assert invoke(*command).exit_code == 0
    assert not reserve.exists()


def test_a_reserve_that_cannot_be_opened_is_gone_without():
    (default_home() / "reserve").mkdir(parents=True)
    save_a_run()
    assert invoke("show", "r").exit_code == 0


def test_the_file_in_the_way_is_named():
    (default_home() / "setup.lock").mkdir(parents=True)
    with pytest.raises(UsageError, match=r"Cannot write to .*setup.lock: Is a directory"):
        save_a_run()
