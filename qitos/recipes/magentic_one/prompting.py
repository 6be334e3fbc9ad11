"""The orchestrator's requests, written from its state."""

from typing import Any

from qitos.core.model import Message
from qitos.core.prompts import Prompts
from qitos.engine.pictures import about, given_pictures
from qitos.engine.runtime import runtime
from qitos.recipes.magentic_one.ledger import ReplyT, for_small_model
from qitos.recipes.magentic_one.state import MagenticOneState

PROMPTS = Prompts(__file__)
CHECK = "the check"
"""The verifier's name in the transcript."""


def system(state: MagenticOneState) -> str:
    return PROMPTS.render("system", team=state.setting["team"])


def prompt(name: str, state: MagenticOneState, **values: Any) -> str:
    """`values` may replace the `facts`, and the `turns` of the transcript."""
    given = {"state": state, "check": CHECK, "turns": state.transcript}
    given |= state.setting | {"facts": state.fact_bank} | values
    parts = {part: PROMPTS.render(part, **given) for part in ("task", "ledger", "transcript")}
    return PROMPTS.render(name, **given, **parts)


def ask(
    role: str, request: str | list[Message], reply: type[ReplyT], state: MagenticOneState
) -> ReplyT:
    current = runtime()
    schema = for_small_model(reply) if current.options.small else reply
    messages = [_opening(request)] if isinstance(request, str) else request
    return current.ask_json(role, messages, schema, system=system(state))


def continued(name: str, state: MagenticOneState, **values: Any) -> list[Message]:
    """The rounds since the plan as one conversation, with the prompt `name` as its newest turn.

    Each request begins with the one before it, so a server's prompt cache holds all but the end.
    A small model would copy its own earlier replies, so it gets one message that retells them.
    """
    if runtime().options.small:
        return [_opening(prompt(name, state, **values))]
    messages, seen = [], 0
    opening = prompt("opening", state, facts=state.setting["facts"])
    for ledger in state.ledgers:
        turns = state.transcript[seen : ledger["turns"]]
        asked = prompt("progress", state, turns=turns, advice=ledger["advice"])
        messages += [_user(asked), {"role": "assistant", "content": ledger["reply"]}]
        seen = ledger["turns"]
    messages.append(_user(prompt(name, state, turns=state.transcript[seen:], **values)))
    return [_opening(f"{opening}\n\n{messages[0]['content']}"), *messages[1:]]


def _opening(text: str) -> Message:
    return about(given_pictures(), text)


def _user(text: str) -> Message:
    return {"role": "user", "content": text}
