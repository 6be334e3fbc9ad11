"""What the endpoint answers. Each reply follows from its request alone.

The right answer comes only to a request that holds every proposal, report or tool result, so a
contestant cannot score by leaving work out.
"""

import json
import re
from typing import Any

from benchmarks.peers.library import read_book

Message = dict[str, Any]
PROPOSERS = 3
BOOK_LENGTH = 100_000
SUBTASKS = range(1, 5)
MAGENTIC_TASK = "Survey the four sites."
MAGENTIC_ANSWER = "All four sites are sound."
WARM_UP = "(warming up)"
"""A request that holds this is answered at once, and is not counted."""

_FILLER = "This sentence gives the reply the length of a short paragraph of reasoning. " * 4
_THOUGHT = "That does not settle it, so I will read on."
_STEPS = [f"Do subtask {number}." for number in SUBTASKS]


def question(number: int) -> str:
    return f"Question {number}: which number does this question have? Reply with it alone."


def reading(number: int, parts: int) -> str:
    return f"Read book {number} in {parts} parts, and then reply with its number alone."


def marking(number: int, files: int) -> str:
    return f"Put the mark {number} on these {files} modules, and then reply with the mark alone."


def reply(head: bytes, body: bytes) -> tuple[str, Message]:
    """The kind of call that this is, and the message that answers it."""
    if asked := re.search(rb"Read book (\d+) in (\d+) parts", body):
        return _read_on(int(asked[1]), int(asked[2]), json.loads(body))
    if asked := re.search(rb"Put the mark (\d+) on these (\d+) modules", body):
        return _mark(asked[1].decode(), asked[2].decode(), json.loads(body)["messages"][-1])
    kind, text = _text(head, body)
    return kind, {"content": text}


def _read_on(book: int, parts: int, request: dict[str, Any]) -> tuple[str, Message]:
    """The next tool call, if the request offers the tool and repeats every turn so far."""
    messages, length = request["messages"], BOOK_LENGTH // parts
    ours = [one for one in messages if one["role"] == "assistant"]
    results = [(one["tool_call_id"], one["content"]) for one in messages if one["role"] == "tool"]
    done = len(results)
    ids = [f"call_{book}_{part}" for part in range(done + 1)]
    if not (
        [tool["function"]["name"] for tool in request.get("tools", ())] == ["read_book"]
        and results == [(ids[n], read_book(book, n * length, length)) for n in range(done)]
        and [call["id"] for one in ours for call in one.get("tool_calls", ())] == ids[:done]
        and sum(one.get("content") == _THOUGHT for one in ours) == done
    ):
        return "incomplete", {"content": "A part of the conversation is missing."}
    if done == parts:
        return "answer", {"content": str(book)}
    arguments = {"book": book, "start": done * length, "length": length}
    return "read", {"content": _THOUGHT, "tool_calls": [_call(ids[done], "read_book", arguments)]}


def _mark(mark: str, files: str, last: Message) -> tuple[str, Message]:
    """One code call, which must find every file, and no other sample's mark."""
    if last["role"] != "tool":
        command = f"echo {mark} >>marks.txt; cat marks.txt; find src -name '*.py' | wc -l"
        call = _call(f"call_{mark}", "run_shell", {"command": command})
        return "mark", {"content": "I will mark them.", "tool_calls": [call]}
    if last["content"].split() != [mark, files]:
        return "incomplete", {"content": f"The code said: {last['content']}"}
    return "answer", {"content": mark}


def _call(call_id: str, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return {"id": call_id, "type": "function", "function": function}


def _text(head: bytes, body: bytes) -> tuple[str, str]:
    if asked := re.search(rb"Question (\d+):", body):
        number = asked[1].decode()
        seen = body.count(b"I propose %s." % asked[1])
        if not seen:
            return "propose", f"{_FILLER}I propose {number}."
        return "aggregate", number if seen == PROPOSERS else f"I was shown {seen} proposals."
    if MAGENTIC_TASK.encode() not in body:
        return "unscripted", "The script has no reply to this."
    left = [number for number in SUBTASKS if b"Subtask %d is done." % number not in body]
    role = re.search(rb"x-qitos-role: (\S+)", head)
    last = json.loads(body)["messages"][-1]["content"]
    if role:
        kind = role[1].decode().removeprefix("magentic.").partition(".")[0]
    else:
        kind = _autogen_kind(last)
    if kind == "specialist":
        number = re.findall(r"Do subtask (\d)", last)[-1]
        return kind, f"{_FILLER}Subtask {number} is done."
    if kind == "final":
        return kind, "Some sites were left out." if left else MAGENTIC_ANSWER
    if kind == "progress":
        return kind, json.dumps(_our_ledger(left) if role else _autogen_ledger(left))
    return kind, json.dumps({"facts": ["Given: 4 sites"]} if kind == "facts" else {"steps": _STEPS})


def _autogen_kind(last_message: str) -> str:
    """AutoGen names no roles, so its prompts must tell."""
    marks = {
        "pre-survey": "facts",
        "bullet-point plan": "plan",
        "is_request_satisfied": "progress",
        "final answer": "final",
        "Do subtask": "specialist",
    }
    return next((kind for mark, kind in marks.items() if mark in last_message), "unscripted")


def _verdicts(left: list[int]) -> dict[str, Any]:
    return {"is_request_satisfied": not left, "is_in_loop": False, "is_progress_being_made": True}


def _our_ledger(left: list[int]) -> dict[str, Any]:
    assignments = [{"specialist": "analyst", "instruction": _STEPS[n - 1]} for n in left]
    return _verdicts(left) | {"reasoning": "As planned.", "assignments": assignments}


def _autogen_ledger(left: list[int]) -> dict[str, Any]:
    """Its ledger has room for one speaker and one instruction."""
    instruction = _STEPS[left[0] - 1] if left else "Stop."
    answers = _verdicts(left) | {"next_speaker": "analyst", "instruction_or_question": instruction}
    return {name: {"reason": "As planned.", "answer": one} for name, one in answers.items()}
