"""A finished run is freed at once. Collecting cycles took a twentieth of an evaluation's CPU."""

import gc

from qitos.core.model import ModelRequest
from qitos.engine.journal import Entry
from qitos.engine.session import Session
from qitos.recipes.moa import MoAOrchestrator


def test_a_run_leaves_none_of_its_calls_to_the_cycle_collector(runner):
    agent = MoAOrchestrator(llm=runner.model({"*": "ok"}))
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        assert runner.run(agent).answer == "ok"
        gc.collect()
        left = {type(one) for one in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert not left & {Entry, ModelRequest, Session}
