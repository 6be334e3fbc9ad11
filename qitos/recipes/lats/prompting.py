"""Paths and failures as a prompt carries them."""

from collections.abc import Sequence

from qitos.core.model import Message
from qitos.core.prompts import Prompts
from qitos.core.text import shorten
from qitos.engine.active import active_options
from qitos.recipes.lats.tree import Node

PROMPTS = Prompts(__file__)
REMEMBERED_FAILURES = 3


def path_text(steps: Sequence[Node]) -> str:
    parts = (PROMPTS.render(part, step=step) for step in steps for part in ("said", "observed"))
    return "\n".join(filter(None, parts))


def turns(opening: Message, steps: Sequence[Node], is_last: bool) -> list[Message]:
    """A path as the conversation that led to it."""
    messages = [opening]
    for step in steps:
        messages += step.get("messages") or _retold(step)
        if messages[-1]["role"] == "assistant":
            messages.append({"role": "user", "content": PROMPTS.render("go_on")})
    if is_last:
        messages.append({"role": "user", "content": PROMPTS.render("last_step")})
    return messages


def _retold(step: Node) -> list[Message]:
    said = {"role": "assistant", "content": PROMPTS.render("said", step=step)}
    observed = PROMPTS.render("observed", step=step)
    return [said, {"role": "user", "content": observed}] if observed else [said]


def lessons(failed_paths: Sequence[str], reflections: Sequence[str]) -> str:
    """The latest failures, each with its reflection. Empty when there are none."""
    # Every later request carries them, so the middle of a long path is left to its reflection.
    most = active_options().shown.page // 2
    failures = [
        (shorten(path, most), reflection)
        for path, reflection in zip(failed_paths, reflections, strict=False)
    ]
    return PROMPTS.render("lessons", failures=failures[-REMEMBERED_FAILURES:])
