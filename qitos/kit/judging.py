"""Scoring an answer, by the user's own check or else by a model."""

import inspect
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from textwrap import dedent
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from qitos.core.awaiting import awaited
from qitos.core.cancel import CancelToken
from qitos.core.errors import QitosError, UsageError
from qitos.core.messages import Image
from qitos.core.prompts import Prompts
from qitos.core.resources import raise_shortage
from qitos.core.text import as_text, shorten
from qitos.engine.jobs import Job, job
from qitos.engine.journal import jsonable
from qitos.engine.pictures import about
from qitos.engine.runtime import runtime
from qitos.engine.workspace import Workspace
from qitos.kit.running import check_in_sandbox, review_code
from qitos.kit.sandbox import Sandbox, SandboxUnavailable

PROMPTS = Prompts(__file__)

Verifier = str | Callable[..., Any]
"""A shell command, run in the sandbox, or a function, run beside the run's loop."""

_BLOCK = re.compile(r"^[ \t]*```[ \t]*(\w*)[^\n`]*\n(.*?)(?:^[ \t]*```[ \t\r]*$|\Z)", re.S | re.M)
_FENCE = re.compile(r"^[ \t]*```", re.M)
_NAMES_ANSWER = re.compile(rb"answer\.(py|txt)|(import|from)\s+answer\b|\(['\"]answer['\"]\)")
_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.VAR_POSITIONAL)
_INPUT = ".qitos-answer"
_PRELUDE = f"exec <{_INPUT}; rm {_INPUT}"
_OFFERED = ("answer", "task", "files")


class Judgement(BaseModel):
    model_config = ConfigDict(json_schema_extra={"required": ["feedback", "score"]})

    feedback: str = ""
    score: float = Field(ge=0, le=1)


def judge(
    role: str, task: str, answer: str, evidence: str = "", pictures: Iterable[Image] = ()
) -> Judgement:
    """Ask a model. `evidence` is anything else that it should read, such as a trajectory."""
    prompt = about(pictures, PROMPTS.render("judge", task=task, answer=answer, evidence=evidence))
    return runtime().ask_json(role, [prompt], Judgement, system=PROMPTS.render("judge_system"))


def program_in(answer: str, name: str = "") -> str:
    """The last Python block that defines `name`, or anything, so passing over examples of use.

    An answer with no block is all program, up to any fence that it never opened.
    """
    found = [(tag.lower(), dedent(code)) for tag, code in _BLOCK.findall(answer) if code.strip()]
    tagged = [code for tag, code in found if tag in ("python", "python3", "py")]
    plain = [code for tag, code in found if not tag] + [_FENCE.split(answer)[0]]
    defines = re.compile(rf"^(async def|def|class) {re.escape(name)}", re.M).search
    for blocks in (tagged, plain[:-1], plain[-1:]):
        if defining := list(filter(defines, blocks)):
            return str(defining[-1])
    return str((tagged or plain[:-1] or plain)[-1])


def usable(verifier: Verifier | None) -> Verifier | None:
    """For a method's constructor, to refuse a bad verifier before any call is paid for."""
    if callable(verifier):
        _wanted(verifier)
    elif verifier is not None and not (isinstance(verifier, str) and verifier.strip()):
        raise UsageError(f"A verifier is a shell command or a function, not {verifier!r:.100}.")
    return verifier


def needed_for(verifier: Verifier | None) -> list[Any]:
    """For a method's `needs()`."""
    return [run_check] if isinstance(verifier, str) else []


def verify(verifier: Verifier, task: str, answer: Any, files: Workspace | None = None) -> Judgement:
    """Check an answer against `files`, by default the run's. What the check changes is dropped."""
    return verify_all(verifier, task, [(answer, files or runtime().files)])[0]


def verify_all(
    verifier: Verifier, task: str, candidates: Sequence[tuple[Any, Workspace]]
) -> list[Judgement]:
    """The same for several answers, each with its files. Commands run at once, as jobs."""
    usable(verifier)
    current = runtime()
    texts = [("" if answer is None else as_text(answer), files) for answer, files in candidates]
    if isinstance(verifier, str):
        jobs = [_check_job(verifier, text, files) for text, files in texts]
        return [Judgement(**result.unwrap()) for result in current.fan_out(jobs)]
    own, found = current.files, []
    try:
        for text, files in texts:
            current.files = files
            checked = current.record("verify", partial(_call, verifier, task, text), text)
            found.append(Judgement(**checked))
    finally:
        current.files = own
    return found


def check_notice(verifier: Verifier | None) -> str:
    """For a first prompt: a check's command, and what it says of the files as they are now."""
    if not isinstance(verifier, str):
        return ""
    current, result = runtime(), ""
    if current.files.digest:
        (done,) = current.aside.fan_out([_check_job(verifier, "", current.files)])
        result = shorten(done.unwrap()["feedback"], current.options.shown.check)
    return PROMPTS.render("check_notice", command=verifier, result=result)


def with_check(task: str, verifier: Verifier | None) -> str:
    return "\n\n".join(filter(None, [task, check_notice(verifier)]))


def _check_job(command: str, answer: str, files: Workspace) -> Job:
    return replace(run_check(command, answer), files=files, reusable=True)


def _lacking(program: str) -> UsageError:
    return UsageError(f"The sandbox has no {program}. Check --verify and --python.")


def require_program(sandbox: Sandbox, command: str) -> None:
    """Refuse a check that starts with a program which the sandbox lacks, without running it."""
    if program := re.match(r"\s*(\w[\w.-]*)(\s+[^\s(]|\s*$)", command):
        with tempfile.TemporaryDirectory(prefix="qitos-") as folder:
            found = sandbox.run("sh", f"command -v {program[1]}", Path(folder), CancelToken())
        if found.returncode in (1, 127):
            raise _lacking(program[1])


@job(name="verify", lane="code")
def run_check(command: str, answer: str) -> dict[str, Any]:
    current = runtime()
    before = current.files
    # The command is the user's own, but it may run the answer, or files that a model changed.
    if answer or before.digest != current.session.inputs:
        what = f"Your check `{command}`, which may execute this answer and the files, runs"
        # A changed answer's score would be credited to the model's, so an edit is only advice.
        verdict = review_code(answer, what, editable=False)
        if not verdict.approved or verdict.text != answer:
            return {"score": 0.0, "feedback": PROMPTS.render("not_checked", **vars(verdict))}
    given = {_INPUT: answer}
    # Only for a check that asks for them: a linter would trip over prose in answer.py.
    if "answer" in command or any(_NAMES_ANSWER.search(before.read(p)) for p in before.paths()):
        given |= {"answer.txt": answer, "answer.py": program_in(answer)}
    taken = before.paths()  # What the user or the agent put there is what is being checked.
    current.files = before.with_files(
        {name: text.encode(errors="replace") for name, text in given.items() if name not in taken}
    )
    try:
        done = check_in_sandbox(f"{_PRELUDE}; {command}")
    except SandboxUnavailable as error:
        raise UsageError(f"The verifier cannot run. {error}") from None
    current.files = before
    missing = re.search(r"([^\s:]+): (command )?not found$", done["output"], re.M)
    if done["returncode"] == 127 and missing and missing[1] in re.split(r"[\s;&|()]", command):
        raise _lacking(missing[1])
    feedback = PROMPTS.render("check_result", command=command, **done)
    return {"score": float(done["returncode"] == 0), "feedback": feedback}


def _wanted(verifier: Callable[..., Any]) -> list[tuple[inspect.Parameter, str]]:
    """Match each parameter to the value of its name, or else to the first unused value."""
    filled = [
        one
        for one in inspect.signature(verifier).parameters.values()
        if one.name in _OFFERED or (one.default is one.empty and one.kind != one.VAR_KEYWORD)
    ]
    spare = [name for name in _OFFERED if all(name != one.name for one in filled)]
    wanted = [
        (one, spare.pop(0) if spare and one.name not in _OFFERED else one.name) for one in filled
    ]
    if unknown := [name for _, name in wanted if name not in _OFFERED]:
        raise UsageError(f"A verifier takes answer, task and files, not {unknown[0]}.")
    return wanted


def _call(verifier: Callable[..., Any], task: str, answer: str) -> dict[str, Any]:
    current = runtime()
    before, wanted = current.files, _wanted(verifier)
    takes_files = any(name == "files" for _, name in wanted)
    with current.checkout() if takes_files else nullcontext() as folder:
        values = {"answer": answer, "task": task, "files": folder}
        named = {one.name: values[name] for one, name in wanted if one.kind not in _BY_POSITION}
        unnamed = [values[name] for one, name in wanted if one.kind in _BY_POSITION]
        try:
            returned = awaited(verifier(*unnamed, **named), current.cancel)
        except (Exception, SystemExit) as error:  # Most often from parsing a wrong answer.
            raise_shortage(error, users_code=True)
            if isinstance(error, QitosError) and error.ends_run:
                raise
            returned = False, f"{type(error).__name__}: {error}"
    current.files = before
    return _read(returned)


def _read(returned: Any) -> dict[str, Any]:
    if isinstance(returned, Mapping):
        returned = returned.get("score"), returned.get("feedback")
    score, feedback = (
        returned if isinstance(returned, tuple | list) and len(returned) == 2 else (returned, None)
    )
    score = jsonable(score)
    if not isinstance(score, Real) or not 0 <= float(score) <= 1:
        raise UsageError(
            "A verifier must return a bool or a score from 0 to 1, alone or as "
            f"(score, feedback). It returned {returned!r:.100}."
        )
    said = feedback or PROMPTS.render("function_result", score=float(score))
    return {"score": float(score), "feedback": str(said)}
