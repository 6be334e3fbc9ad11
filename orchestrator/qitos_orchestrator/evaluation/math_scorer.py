"""Scores mathematics by value, so that 1/2 is 0.5 and x + 1 is 1 + x."""

import json
import math
import re
import subprocess
import sys
import threading
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from qitos.core.errors import QitosError, UsageError
from qitos.kit.answers import final_number, stated_answer
from qitos.kit.numerals import as_number, plain
from qitos_orchestrator.evaluation.scorers import Matching, without_working
from qitos_orchestrator.evaluation.tasks import Task

SECONDS = 10
"""For one comparison. A tower of powers would take for ever."""
_INLINE = re.compile(r"(?<!\\)\$+([^$]+?)(?<!\\)\$+|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.S)
_DECIMAL = re.compile(r"-?(?:\d{1,15}(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,2})?")
_PROSE = re.compile(r"(?<![\\{A-Za-z])[A-Za-z]{2,} [A-Za-z]{2,}|\n")
_TYPED = {"π": r"\pi ", "×": r"\times ", "·": r"\cdot ", "∞": r"\infty ", "\u2212": "-"}  # noqa: RUF001


def _latex(text: str) -> str:
    """As LaTeX without its dollars, also if it was typed plainly."""
    text = text.strip().removesuffix(".")
    if spans := ["".join(groups) for groups in _INLINE.findall(text)]:
        text = ", ".join(spans)
    while found := re.fullmatch(r"\{((?:[^{}]|\{[^{}]*\})*)\}", text):
        text = found[1]
    text = re.sub(r"(?:√|(?<!\\)\bsqrt) ?(?:\(([^()]*)\)|(\w+))", r"\\sqrt{\1\2}", text)
    text = re.sub(r"(?<![\\A-Za-z])pi\b", r"\\pi ", text)
    return text.replace("**", "^").translate(str.maketrans(_TYPED)).strip().removesuffix(".")


class Math(Matching):
    name = "math"

    def __init__(self) -> None:
        try:
            self.version = f"1, math-verify {version('math-verify')}"
        except PackageNotFoundError:
            raise UsageError("The math scorer needs: pip install 'qitos[eval]'") from None
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None

    def prepared(self, task: Task) -> Task:
        return super().prepared(without_working(task))

    def extract(self, answer: str, task: Task) -> str | None:
        stated = stated_answer(answer)
        text = (stated or answer).strip()
        if not _PROSE.search(_INLINE.sub("0", text)) or (stated and "\\boxed" in answer):
            return _latex(text)
        spans = list(_INLINE.finditer(text))
        if spans and (stated or not re.search(r"\d", text[spans[-1].end() :])):
            return _latex(spans[0 if stated else -1][0])
        return (number := final_number(answer)) and _latex(number)

    def match(self, extracted: str, target: str) -> float:
        target = _latex(target)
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
        # The library would take a unit for a product of variables.
        if re.fullmatch(r"[\d.,]+ [a-z ]{3,}", extracted) and (number := as_number(extracted)):
            extracted = str(number)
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
            raise QitosError("Math-Verify does not start. Run: pip install -U 'qitos[eval]'")
        return process

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()
