"""Moves the wall clock of a Python process by the seconds in the file that CLOCK_SKEW names."""

import datetime
import os
import runpy
import time
from pathlib import Path

runpy.run_path(str(Path(__file__).parents[1] / "guard" / "sitecustomize.py"))
_true_time, _skew = time.time, Path(os.environ["CLOCK_SKEW"])
time.time = lambda: _true_time() + float(_skew.read_text())


class _Datetime(datetime.datetime):
    @classmethod
    def now(cls, tz=None):
        return cls.fromtimestamp(time.time(), tz)


datetime.datetime = _Datetime
