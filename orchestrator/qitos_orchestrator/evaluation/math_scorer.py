"""Scores mathematics by value, so that 1/2 is 0.5 and x + 1 is 1 + x."""

import json
import math
import re
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from qitos.core.errors import QitosError, UsageError
from qitos.kit.answers import final_number, stated_answer, without_aside
from qitos.kit.numerals import plain
from qitos.kit.statements import cleaned
from qitos_orchestrator.evaluation.binary_tables import NEEDS_THE_EXTRA
from qitos_orchestrator.evaluation.scorers import Matching, without_working
from qitos_orchestrator.evaluation.tasks import Task

SECONDS = 10
"""For one comparison. A tower of powers would take for ever."""
_INLINE = re.compile(r"(?<!\\)\$+([^$]+?)(?<!\\)\$+|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.S)
_DECIMAL = re.compile(r"-?(?:\d{1,15}(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,2})?")
_AND = re.compile(r",? ?(?:and |or )?")
_PROSE = re.compile(r"(?<![\\{A-Za-z])[A-Za-z]{2,} [A-Za-z]{2,}|\n")
_TYPED = str.maketrans(
    {"π": r"\pi ", "\u00d7": r"\times ", "·": r"\cdot ", "∞": r"\infty ", "\u2212": "-"}
    | {"°": r"^\circ", "²": "^2", "³": "^3"}
)
_UNIT = re.compile(
    r"(?<=[\d})i])(?:\s|\\[ ,;!])*"
    r"(?:\\(?:text|mbox|mathrm)\{\s*(?!\w*illion|thousand)[a-z][a-z ./]*\}"
    r"(?:\^\{?\d\}?)?|(?<=\d )(?!\w*illion|thousand)[a-z]{3,}[a-z ]*|\^\{?\\circ\}?)\Z",
    re.I,
)


def _latex(text: str) -> str:
    """As LaTeX without its dollars, also if it was typed plainly."""
    text = text.strip().removesuffix(".")
    spans = list(_INLINE.finditer(text))
    # "The value of $x$ is $5$" ends with its answer, which may be several: "$1$ and $2$".
    gaps = [
        n
        for n in range(1, len(spans))
        if not _AND.fullmatch(text, spans[n - 1].end(), spans[n].start())
    ]
    text = ", ".join("".join(one.groups("")) for one in spans[max(gaps, default=0) :]) or text
    while found := re.fullmatch(r"\{((?:[^{}]|\{[^{}]*\})*)\}", text):
        text = found[1]
    text = re.sub(r"(?:√|(?<!\\)\bsqrt) ?(?:\(([^()]*)\)|(\w+))", r"\\sqrt{\1\2}", text)
    text = re.sub(r"(?<![\\A-Za-z])pi\b", r"\\pi ", text)
    text = re.sub(r"\A(-?[\d.]+)e\+?(-?\d+)\Z", r"\1 \\times 10^{\2}", text)
    return text.replace("**", "^").translate(_TYPED).strip().removesuffix(".")


class Math(Matching):
    name = "math"

    def __init__(self) -> None:
        try:
            self.version = f"1, math-verify {version('math-verify')}"
        except PackageNotFoundError:
            raise UsageError(f"The math scorer {NEEDS_THE_EXTRA}") from None
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None

    def prepared(self, task: Task) -> Task:
        return super().prepared(without_working(task))

    def extract(self, answer: str, task: Task) -> str | None:
        stated = stated_answer(answer)
        if stated and "\\boxed" in answer:
            return _latex(stated)
        text = stated or cleaned(answer)
        text = without_aside(text) if stated else text
        last = deque(_INLINE.finditer(text), maxlen=1)
        ends_with_latex = last and not re.search(r"\d", text[last[0].end() :])
        if ends_with_latex or not _PROSE.search(text):
            return _latex(text)
        return (number := final_number(answer)) and _latex(number)

    def match(self, extracted: str, target: str) -> float:
        extracted, target = (_UNIT.sub("", one) for one in (extracted, _latex(target)))
        if "".join(extracted.split()) == "".join(target.split()):
            return True
        # The library takes words for products, drops a numeral's base, and rounds to six places.
        given, wanted = (
            re.sub(r"[\s{}]", "", plain(one)).casefold() for one in (extracted, target)
        )
        for form in (r"[^\W\d_]{3,}", r"\w+_\d+"):
            if re.fullmatch(form, given) and re.fullmatch(form, wanted):
                return given == wanted
        if _DECIMAL.fullmatch(given) and _DECIMAL.fullmatch(wanted):
            return math.isclose(float(given), float(wanted), rel_tol=1e-9 if "." in target else 0)
        with self._lock:
            return self._compare(extracted, target)

    def _compare(self, answer: str, target: str) -> bool:
        process = self._process = self._process or self._start()
        assert process.stdin is not None
        assert process.stdout is not None
        with suppress(OSError):
            print(json.dumps([answer, target, SECONDS]), file=process.stdin, flush=True)
        verdict = process.stdout.readline()
        if not verdict:
            self.close()
            raise TimeoutError(f"{answer!r:.80} was not compared within {SECONDS} s")
        return verdict.strip() == "1"

    def _start(self) -> "subprocess.Popen[str]":
        command = [sys.executable, "-P", str(Path(__file__).with_name("math_process.py"))]
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        if not (process.stdout and process.stdout.readline()):
            raise QitosError(f"Math-Verify does not start. The math scorer {NEEDS_THE_EXTRA}")
        return process

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()
