import subprocess
import sys

# Nearly every allocation collects a `threading.local`, which needs the interpreter's thread list.
COLLECTING_WHILE_A_THREAD_IS_STUCK = """
import gc, threading, time
from qitos.core.cancel import CancelToken
from qitos.core.watchdog import Watch, expendable

def litter(phase, info):
    if phase == "stop":
        cycle = [threading.local()]
        cycle.append(cycle)

def stuck():
    with expendable(lambda reason: left_behind.set()), Watch(CancelToken(), seconds=0):
        threading.Event().wait()

left_behind = threading.Event()
gc.callbacks.append(litter)
gc.set_threshold(1)
threading.Thread(target=stuck, daemon=True).start()
while not left_behind.wait(0.05):
    for _ in range(10):
        threading.Thread(target=time.sleep, args=(0.5,), daemon=True).start()
while not gc.isenabled():
    time.sleep(0.01)
print("left behind")
"""


def test_looking_at_a_stuck_thread_never_freezes_the_process():
    command = [sys.executable, "-c", COLLECTING_WHILE_A_THREAD_IS_STUCK]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("left behind\n", "")
