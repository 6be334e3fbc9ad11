"""Scores a program, or the final files, by hidden tests that run as a job in the sandbox."""

import ast
import builtins
import re
import shlex
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from qitos.core.errors import UsageError
from qitos.core.prompts import Prompts
from qitos.core.text import shorten
from qitos.engine.journal import fingerprint
from qitos.engine.runtime import runtime
from qitos.engine.workspace import Workspace
from qitos.kit.judging import program_in, run_check
from qitos.kit.sandbox import SandboxUnavailable
from qitos.kit.tools.code import execute
from qitos_orchestrator.evaluation.columns import among, structured
from qitos_orchestrator.evaluation.scorers import Grade, Scorer, text_of
from qitos_orchestrator.evaluation.tasks import Task

_CHECK_SECONDS = 30
_QUESTIONS = Prompts(__file__, "questions.yaml")
_HARNESS = Path(__file__).with_name("code_harness.py").read_text(encoding="utf-8")


def _entry_point(task: Task) -> str:
    names = (text_of(one) for key, one in task.sample.items() if key.lower() == "entry_point")
    return next(names, "").strip()


def _lines(cell: Any) -> str:
    lines = structured(cell)
    return "\n".join(map(text_of, lines if isinstance(lines, list) else [cell]))


def _preamble(task: Task) -> str:
    """What MBPP's tests need first."""
    columns = among(task.sample, "test_imports test_setup_code")
    return "\n".join(_lines(task.sample[column]) for column in columns).strip()


def _head(task: Task, entry_point: str) -> str:
    """The function's head as the row gives it, without any words that were put around it."""
    texts = (one for one in task.sample.values() if isinstance(one, str))
    heads = (one for one in texts if f"def {entry_point}" in one and one.strip() in task.input)
    return next(heads, task.input) if entry_point else ""


def _parsed(tests: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(tests)
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"The tests are not valid Python: {error}.") from None


def function_hint(task: Task) -> str:
    """Names the functions that the tests call, where the question does not."""
    if _entry_point(task) and f"def {_entry_point(task)}" in task.input:
        return ""
    nodes = list(ast.walk(_parsed(f"{_preamble(task)}\n{task.target}")))
    own = set()
    for node in nodes:
        match node:
            case ast.alias(name="*"):
                return ""
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                own.add(name)
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.alias(name=name):
                own.add(getattr(node, "asname", None) or name)
    called = {
        node.func.id: len(node.args) + len(node.keywords)
        for node in nodes
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    }
    if "check" in own and "candidate" in called:
        called = {_entry_point(task): called["candidate"]} if _entry_point(task) else {}
    called = {name: count for name, count in called.items() if name not in own}
    theirs = {name: count for name, count in called.items() if not hasattr(builtins, name)}
    functions = {
        name: count
        for name, count in (
            theirs or (called if len(called) == 1 else {})
        ).items()  # Its own `sum`.
        if not re.search(rf"\b{name}(?:\(|`)", task.input)
    }
    return _QUESTIONS.render("function_names", functions=functions)


def visible_tests(task: Task, count: int) -> tuple[str, str, str]:
    """The first `count` assertions, the words that show them, and a command that checks them."""
    body = _parsed(task.target).body
    asserted = [at for at, node in enumerate(body) if isinstance(node, ast.Assert)]
    if len(asserted) <= count:
        raise UsageError(
            f"--visible-tests {count} needs more than {count} plain `assert` lines in each row, so "
            f"that one stays hidden, and this has {len(asserted)}."
        )
    lines = [ast.get_source_segment(task.target, one) for one in body[: asserted[count - 1] + 1]]
    tests = "\n".join(filter(None, [_preamble(task), *lines]))
    # A check has ten minutes by default, and a wrong program may loop for all of them.
    program = f"import signal; signal.alarm({_CHECK_SECONDS})\nfrom answer import *\n{tests}"
    return (
        tests,
        _QUESTIONS.render("visible_tests", tests=tests),
        f"python -c {shlex.quote(program)}",
    )


class Code(Scorer):
    name = "code"
    version = "2"
    target_columns = ("test tests test_list target expected",)
    takes_raw_target = journaled = True

    def prepared(self, task: Task) -> Task:
        tests = _lines(task.target)
        nodes = list(ast.walk(_parsed(tests)))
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
        program = program_in(text_of(answer), entry_point)
        if "verify" in task.commands and files.has("answer.py"):  # It is what the check ran.
            program = files.read("answer.py").decode(errors="replace")
        tests = "\n".join(filter(None, [_preamble(task), task.target]))
        arguments = (_head(task, entry_point), program, tests, entry_point, proof)
        try:
            done = current.run(execute("python", f"{_HARNESS}\nrun{arguments!a}\n"))
        except SandboxUnavailable as error:
            raise UsageError(f"The code scorer cannot run. {error}") from None
        if done["returncode"] == 0 and done["output"].rstrip().endswith(proof):
            return Grade(1.0, extracted=program)
        said = shorten(done["output"].strip(), 1000)
        said = said or "The program ended before its tests did."
        if re.search(r"^\s*(```|(async def|def|class|return|import|from) |\w+ = )", program, re.M):
            return Grade(0.0, said, program)
        return Grade(0.0, said, unanswered=True)


class Command(Scorer):
    """The target is a shell command, which must exit with 0 among the final files."""

    name = "command"
    target_columns = ("test_command",)
    takes_raw_target = journaled = True

    def prepared(self, task: Task) -> Task:
        if not isinstance(task.target, str):
            raise UsageError("The test command must be text.")
        return task

    def score(self, answer: Any, task: Task, files: Workspace) -> Grade:
        current = runtime()
        most = current.options.file_limits
        hidden = task.hidden_tests(most).copied_to(current.files.blobs)
        tests = {path: hidden.entries()[path] for path in hidden.paths()}
        current.files = current.files.replaced({**current.files.entries(), **tests}, {}, most)
        done = current.run(run_check(task.target, text_of(answer)))
        return Grade(done["score"], shorten(done["feedback"], 2000))
