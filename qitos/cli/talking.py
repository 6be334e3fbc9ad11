"""`qitos orchestrate --interactive`: each line that a person types follows up the last answer."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress

from qitos.core.errors import TooLarge, UsageError
from qitos.core.terminal import say
from qitos_orchestrator.archive import Found


def _typed() -> Iterator[str]:
    """A line that ends with a backslash goes on."""
    with suppress(ImportError):
        import readline  # noqa: F401  It gives `input` editing and history.
    lines: list[str] = []
    while True:
        prompt = ("... " if lines else "> ") if sys.stdin.isatty() else ""
        try:
            if sys.stdout.isatty():
                line = input(prompt)
            else:  # Only answers belong there.
                print(prompt, end="", file=sys.stderr, flush=True)
                line = input()
        except (EOFError, KeyboardInterrupt):
            say("")
            return
        except UnicodeError:
            say("That line is not in this terminal's encoding.")
            continue
        lines.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            task, lines = "\n".join(lines).strip(), []
            if task.lower() in ("/exit", "/quit", "exit", "quit"):
                return
            yield from filter(None, [task])


def talk(
    task: str | None,
    parent: Found | None,
    turn: Callable[[str, Found | None], tuple[int, Found | None]],
) -> tuple[int, list[Found]]:
    """`turn` gives an exit code and the run. Returns the last code, and the runs that answered."""
    code, answered = 0, list[Found]()

    def take(text: str) -> None:
        nonlocal code
        code, run = turn(text, answered[-1] if answered else parent)
        answered.extend([run] if run and run.record.has_result else [])

    if task is not None:
        take(task)
    if code == 130:
        return code, answered
    if sys.stdin.isatty():
        say("Type a message. End a line with \\ to go on, and leave with Ctrl-D.")
    for text in _typed():
        try:
            take(text)
        except (UsageError, TooLarge) as error:
            if not (answered or parent):  # The settings are at fault, and no message would help.
                raise
            say(f"Error: {error}")
            code = 2
        if code == 130:
            break
    return code, answered
