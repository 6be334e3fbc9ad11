"""Scores a program by hidden tests, which run as a job in the sandbox."""

import ast
import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from qitos.core.errors import UsageError
from qitos.core.text import shorten
from qitos.engine.journal import fingerprint
from qitos.engine.runtime import runtime
from qitos.engine.workspace import Workspace
from qitos.kit.sandbox import SandboxUnavailable
from qitos.kit.tools.code import execute
from qitos_orchestrator.evaluation.scorers import Grade, Scorer, text_of
from qitos_orchestrator.evaluation.tasks import Task

_HARNESS = Path(__file__).with_name("code_harness.py").read_text(encoding="utf-8")
_FENCED = re.compile(r"^[ \t]*```[ \t]*(\w*)[ \t]*\r?\n(.*?)(?:^[ \t]*```|\Z)", re.S | re.M)


def _entry_point(task: Task) -> str:
    names = (text_of(one) for key, one in task.sample.items() if key.lower() == "entry_point")
    return next(names, "").strip()


def program_of(answer: str, entry_point: str) -> str:
    """The last block that defines what is tested, so that an example of its use is passed over."""
    blocks = [
        code
        for language, code in _FENCED.findall(answer)
        if language.lower() in ("", "py", "python", "python3")
    ]
    wanted = re.compile(rf"^(?:async def|def|class) {re.escape(entry_point)}", re.M)
    return str(([code for code in blocks if wanted.search(code)] or blocks or [answer])[-1])


class Code(Scorer):
    name = "code"
    target_columns = ("test", "tests", "test_list", "target", "expected")
    journaled = True

    def prepared(self, task: Task) -> Task:
        lines = task.target if isinstance(task.target, list) else [task.target]
        tests = "\n".join(map(text_of, lines))
        try:
            with warnings.catch_warnings(action="ignore"):
                nodes = list(ast.walk(ast.parse(tests)))
        except (SyntaxError, ValueError) as error:
            raise UsageError(f"The tests are not valid Python: {error}.") from None
        if not any(isinstance(node, ast.Assert | ast.Call | ast.Raise) for node in nodes):
            raise UsageError("The tests check nothing. Name their column with --target-column.")
        defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        used = {node.id for node in nodes if isinstance(node, ast.Name)}
        if "check" in defined - used and not _entry_point(task):
            raise UsageError("The tests never call check(). Call it, or add an entry_point column.")
        return replace(task, target=tests)

    def score(self, answer: Any, task: Task, files: Workspace) -> Grade:
        current, entry_point = runtime(), _entry_point(task)
        # An exit code of 0 proves nothing, since the program may have left before its tests.
        proof = f"passed-{fingerprint(current.session.nonce)}"
        program = program_of(text_of(answer), entry_point)
        arguments = (task.input if entry_point else "", program, task.target, entry_point, proof)
        try:
            done = current.run(execute("python", f"{_HARNESS}\nrun{arguments!a}\n"))
        except SandboxUnavailable as error:
            raise UsageError(f"The code scorer cannot run. {error}") from None
        if done["returncode"] == 0 and done["output"].rstrip().endswith(proof):
            return Grade(1.0)
        said = shorten(done["output"].strip(), 1000)
        return Grade(0.0, said or "The program ended before its tests did.")
