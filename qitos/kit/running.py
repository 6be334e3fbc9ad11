"""Running code on this host, in the run's environment and on its files."""

from contextlib import ExitStack
from typing import Any

from qitos.core.host import SandboxSettings
from qitos.engine.checkout import Spoiled, checked_out
from qitos.engine.file_cache import FileCache
from qitos.engine.review import Verdict
from qitos.engine.runtime import runtime
from qitos.engine.workspace import Workspace
from qitos.kit.sandbox import Environment, Execution, Language, Sandbox, open_sandbox, repository
from qitos.kit.sandbox.output import with_note
from qitos.kit.sandbox.overlays import Keeping
from qitos.kit.sandbox.runner import ProcessSandbox

_UNDONE = (
    "Stashes and branches do not outlast a call. So that no edit is lost with them, the files are "
    "back as they were before this call. Stash and pop within one command."
)
_NOT_COMMITTED = (
    "Commits do not outlast a call, and none is needed: the files are kept as they are."
)


def current_sandbox() -> Sandbox:
    """This host's sandbox, with the run's set-up and image."""
    current = runtime()
    environment = Environment(current.options.setup, current.options.image, _starting_files())
    return open_sandbox(current.host.sandbox, environment, current.cancel)


def review_code(text: str, what: str, editable: bool = True) -> Verdict:
    """Ask a person, if the run wants that. `what` begins a sentence that says what will run."""
    current = runtime()
    is_confined = current.host.sandbox.backend != "none"
    where = "in the sandbox" if is_confined else "with no sandbox, with its worker's own rights"
    purpose = {"effect": f"{what} {where}.", "editable": editable, "files": current.files.digest}
    return current.review_for(purpose, "code", text)


def run_in_sandbox(language: Language, code: str, timeout: float | None = None) -> dict[str, Any]:
    """Returns `returncode` and `output`. What the code leaves becomes the workspace."""
    return _run(language, code, *_time_allowed(runtime().host.sandbox, timeout))


def check_in_sandbox(command: str) -> dict[str, Any]:
    """`run_in_sandbox` for the user's check, which has a time limit of its own."""
    return _run("sh", command, runtime().host.sandbox.check_timeout, "")


def _run(language: Language, code: str, seconds: float, advice: str) -> dict[str, Any]:
    current = runtime()
    before = current.files
    with current.cancel.off_the_clock():
        try:
            done, loan = _in_a_checkout(language, code, seconds, trusting=True)
        except Spoiled:
            done, loan = _in_a_checkout(language, code, seconds, trusting=False)
    output = with_note(done.output, advice) if done.timed_out and advice else done.output
    if loan.holds_work:
        current.files = before
        output = with_note(output, _UNDONE)
    elif loan.committed:
        output = with_note(output, _NOT_COMMITTED)
    return {"returncode": done.returncode, "output": output}


def _in_a_checkout(
    language: Language, code: str, seconds: float, trusting: bool
) -> tuple[Execution, repository.Loan]:
    current, sandbox, start = runtime(), current_sandbox(), _starting_files()
    files, cache = current.files, FileCache(current.host.file_cache)
    with ExitStack() as slot:
        if is_ours := isinstance(sandbox, ProcessSandbox):
            # First, or each job that waits for a slot would need a checkout meanwhile.
            slot.enter_context(sandbox.slots.hold(current.cancel))
        with (
            repository.spare(start, cache, current.cancel) as git,
            checked_out(files, cache, start.digest, trusting) as checkout,
        ):
            keeping = Keeping.of(files, checkout.derived)
            ours = {"keeping": keeping} if is_ours else {}
            with repository.lent(git, checkout.folder) as loan:
                done = sandbox.run(language, code, checkout.folder, current.cancel, seconds, **ours)
            slot.close()
            checkout.derived_bytes = keeping.size()
            current.files = checkout.captured(current.options.file_limits)
    return done, loan


def describe_sandbox() -> str:
    """What a model should know of where its code runs."""
    sandbox = current_sandbox()
    lines = [sandbox.describe()]
    if sandbox.name != "none":
        lines.append("There is no network, so nothing can be installed.")
    if sandbox.name in ("sandlock", "sandbox-exec"):
        lines.append("Code cannot listen on a port or write to /tmp; use $TMPDIR.")
    lines.append("Only the files in the working folder last from one call to the next.")
    if repository.available(_starting_files()):
        proviso = ", if the image has git" if runtime().options.image else ""
        lines.append(
            f"`git status` and `git diff` show all changes since the start{proviso}. "
            "There is no earlier history, and commits and stashes do not last."
        )
    return "\n".join(lines)


def _starting_files() -> Workspace:
    session = runtime().session
    return Workspace(session.journal, session.inputs)


def _time_allowed(settings: SandboxSettings, asked: float | None) -> tuple[float, str]:
    """The seconds that a model's program gets, and what to add if they run out."""
    most = max(settings.timeout, settings.max_timeout)
    seconds = asked or settings.timeout
    if seconds > most:
        return most, f"The timeout of {seconds:g} s was lowered to {most:g} s, the most allowed."
    return seconds, f"run_shell takes a larger `timeout`, up to {most:g}." if seconds < most else ""
