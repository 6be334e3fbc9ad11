"""What container engines do to a worker, done here without one. `make test-deploy` uses podman."""

import os
import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

RUN = """
import pathlib, sys
from qitos.core.cancel import CancelToken
from qitos.core.host import SandboxSettings
from qitos.kit.sandbox import open_sandbox
box = open_sandbox(SandboxSettings(backend="sandlock"))
print(box.run("python", sys.argv[1], pathlib.Path.cwd(), CancelToken()).output)
"""
CAPABILITIES = """
import ctypes, struct
sets = ctypes.create_string_buffer(24)
assert ctypes.CDLL(None).capget(struct.pack("Ii", 0x20080522, 0), sets) == 0
print("held" if any(sets.raw) else "none")
"""
REFUSE_PIDFD_GETFD = """
import ctypes, struct
load, if_equal, answer, eperm, allow = 0x20, 0x15, 0x06, 0x50001, 0x7FFF0000
steps = [(load, 0, 0, 0), (if_equal, 0, 1, 438), (answer, 0, 0, eperm), (answer, 0, 0, allow)]
rules = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(rules))) == 0
"""


def said(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if "needs Linux" in done.stderr:
        pytest.skip("this kernel refuses sandlock")
    return (done.stdout + done.stderr).strip()


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs root, setpriv")
@pytest.mark.parametrize(
    "granted",
    [
        ["--inh-caps=+sys_ptrace", "--ambient-caps=+sys_ptrace"],  # As by podman's --cap-add.
        ["--bounding-set=-setpcap"],  # As for root after --cap-drop.
    ],
)
def test_a_program_gets_none_of_the_workers_capabilities(granted, tmp_path):
    python = ("setpriv", *granted, sys.executable, "-c")
    assert said(*python, CAPABILITIES, cwd=tmp_path) == "held"
    assert said(*python, RUN, CAPABILITIES, cwd=tmp_path) == "none"


def test_dockers_seccomp_profile_gets_its_remedy(tmp_path):
    error = said(sys.executable, "-c", REFUSE_PIDFD_GETFD + RUN, "pass", cwd=tmp_path)
    assert "pidfd_getfd" in error
    assert "SYS_PTRACE" in error
