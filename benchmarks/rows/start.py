"""A whole small run on an embedded cluster, in turn with importing the OpenAI SDK."""

import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.contestants import MOA, orchestrate
from benchmarks.processes import run
from benchmarks.rows import Bench, Figures, Line, Report

ROUNDS, TARGET = 11, 1.5


def measure(bench: Bench) -> Figures:
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as name:
        for _ in range(1 + bench.scaled(ROUNDS)):  # The first round fills the disk cache.
            ours.append(orchestrate(MOA, bench.endpoint, Path(name)).seconds)
            theirs.append(run([sys.executable, "-c", "import openai"], Path(name)).seconds)
    return {"qitos": median(ours[1:]), "import": median(theirs[1:])}


def report(bench: Bench, figures: Figures) -> Report:
    ours, theirs = figures["qitos"], figures["import"]
    line = Line(
        f"A whole `qitos orchestrate` of four calls, median of {bench.scaled(ROUNDS)}",
        f"At most {TARGET}x `import openai`",
        f"{ours / theirs:.2f}x `import openai`: {ours:.2f} s against {theirs:.2f} s",
        ours / theirs <= TARGET,
    )
    return Report([line])
