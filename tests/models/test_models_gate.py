import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from qitos.core.cancel import CancelToken
from qitos.core.errors import Cancelled
from qitos.core.model import ModelSpec
from qitos.models import LocalGate


def gate_with(**limits):
    return LocalGate(ModelSpec(model=uuid.uuid4().hex, **limits))


def take(gate, count=1, tokens=1):
    return [gate.acquire(tokens, CancelToken()) for _ in range(count)]


def is_shut(gate):
    cancel = CancelToken()
    threading.Timer(0.05, cancel.cancel, [Cancelled()]).start()
    try:
        gate.acquire(1, cancel)
    except Cancelled:
        return True
    return False


def test_a_full_gate_opens_on_a_release():
    gate = gate_with(max_in_flight=2)
    first, _ = take(gate, 2)
    assert is_shut(gate)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(take, gate)
        gate.release(first, 0)
        assert waiting.result()
    assert is_shut(gate)


@pytest.mark.parametrize("limits", [{"rpm": 3000}, {"tpm": 300_000}])
def test_requests_are_evenly_paced(limits):
    gate, started = gate_with(**limits), time.monotonic()
    take(gate, 6, tokens=100)
    assert time.monotonic() - started >= 5 * 0.02


def test_tokens_are_settled_when_a_request_ends():
    gate = gate_with(tpm=6000)
    [ticket] = take(gate, tokens=1_000_000)
    assert is_shut(gate)
    gate.release(ticket, -1_000_000)
    [ticket] = take(gate)
    gate.release(ticket, 1_000_000)
    assert is_shut(gate)


def test_a_429_pauses_every_gate_of_that_model_only():
    spec = ModelSpec(model=uuid.uuid4().hex)
    LocalGate(spec).release(*take(LocalGate(spec)), 0, back_off=60)
    assert is_shut(LocalGate(spec))
    assert take(gate_with())


def test_a_burst_of_429s_halves_concurrency_once_and_successes_restore_it():
    gate = gate_with()
    for ticket in take(gate, 8):
        gate.release(ticket, 0, back_off=0)
    for allowed in (4, 4, 5, 6):
        tickets = take(gate, allowed)
        assert is_shut(gate)
        for ticket in tickets:
            gate.release(ticket, 0)
