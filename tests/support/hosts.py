"""Hosts that are short of something."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from support.processes import QITOS


class SmallDisk:
    """A file system of the test's own, in memory."""

    def __init__(self, path, megabytes=16):
        self.path = path
        path.mkdir()
        mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "qitos-test", path]
        if subprocess.run(mount, capture_output=True).returncode:
            pytest.skip("this user cannot mount a small file system")

    def fill(self):
        with suppress(OSError), (self.path / "filler").open("ab", 0) as filler:
            while True:
                filler.write(bytes(65536))
        assert not shutil.disk_usage(self.path).free

    def free(self):
        (self.path / "filler").unlink()

    def make_read_only(self):
        subprocess.run(["mount", "-o", "remount,ro", self.path], check=True)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        subprocess.run(["umount", "--lazy", self.path], check=True)


def with_descriptors(soft, hard):
    """The `program` of a command."""
    return ["sh", "-c", f'ulimit -Sn {soft} && ulimit -Hn {hard} && exec "$@"', "sh", *QITOS]


class Skew:
    """A command that is given `env` has a wrong clock, and so have its children."""

    def __init__(self, file, seconds):
        self._file = file
        self.step_to(seconds)
        path = [str(Path(__file__).parent / "skew"), os.environ["PYTHONPATH"]]
        self.env = {"CLOCK_SKEW": str(file), "PYTHONPATH": os.pathsep.join(path)}

    def step_to(self, seconds):
        (draft := self._file.with_suffix(".new")).write_text(str(seconds))
        draft.replace(self._file)
