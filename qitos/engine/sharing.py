"""Each message is stored once: a call's entry holds only what earlier entries do not.

A long final state is stored in the same way. Results never refer to other entries, so no replay
depends on this module.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypedDict

from qitos.core import jsontext
from qitos.core.messages import Message
from qitos.core.packing import pack_text, unpack_text
from qitos.engine import events
from qitos.engine.journal import Entry, jsonable

Find = Callable[[str], Entry | None]
_MOST_RESULTS = 64
_LONG_ARGUMENTS = 1024
_LONG_STATE = 8192
_LOST = "[This cannot be shown: a journal entry that holds a part of it was lost.]"


class Earlier(TypedDict):
    """What a call is likely to repeat."""

    base: str
    """The key of the call that it goes on from."""
    messages: list[Message]
    """That call's."""
    results: dict[str, str]
    """The text of each result since, by its key."""


def _text_of(result: Entry) -> str:
    """Part of the stored format, as is `_repeated`: neither may change."""
    data = jsontext.loads(result.encoded)["data"]  # As stored, whoever has changed `data` since.
    fields = [data.get(name) for name in ("reasoning", "text", "tool_calls", "value", "failure")]
    # A prompt shows data as JSON, or quotes the texts in it.
    if isinstance(value := data.get("value"), dict | list):
        fields.append(json.dumps(value, ensure_ascii=False))
    for one in fields:  # It grows meanwhile. Recursion would fail on deeply nested data.
        if isinstance(one, dict | list):
            fields += one.values() if isinstance(one, dict) else one
    return "".join(one for one in fields if isinstance(one, str))


def _repeated(base: list[Message], parts: list[Any], results: Iterable[str]) -> bytes:
    """The text that new messages may repeat: results, and messages that they replace or follow."""
    kept = {at for part in parts if isinstance(part, list) for at in range(*part)}
    similar = [base[at] for at in sorted({*range(len(base))} - kept)] + base[-2:]
    return json.dumps([similar, *results]).encode()


def _joined(base: list[Message], parts: list[Any], new: Iterator[Message]) -> list[Message]:
    messages: list[Message] = []
    for part in parts:
        messages += base[slice(*part)] if isinstance(part, list) else [next(new)]
    return messages


def _shared(messages: list[Message], earlier: Earlier) -> tuple[events.Shared, list[Message]]:
    """The form to store, and a copy of `messages` that shares what it can with the base's."""
    base, new = earlier["messages"], []
    parts: list[Any] = []
    for message in messages:
        run = parts[-1] if parts else None
        if run and run[1] < len(base) and base[run[1]] == message:
            run[1] += 1
        elif message in base:
            parts.append([at := base.index(message), at + 1])
        else:
            parts.append(None)
            new.append(message)
    packed = pack_text(json.dumps(new), _repeated(base, parts, earlier["results"].values()))
    shared = events.Shared(
        base=earlier["base"], results=list(earlier["results"]), parts=parts, new=packed
    )
    return shared, _joined(base, parts, iter(jsonable(new)))


class Reader:
    """Gives calls their messages back. It is quickest on entries in the order stored."""

    def __init__(self, find: Find = lambda key: None) -> None:
        self.find = find
        """Looks up an entry that the reader has not been given."""
        self._entries: dict[str, Entry] = {}
        self._messages: dict[str, list[Message]] = {}

    def add(self, entry: Entry) -> None:
        self._entries[entry.key] = entry

    def whole(self, entry: Entry) -> Entry:
        self.add(entry)
        if not entry.shares_messages:
            return entry
        try:
            messages = jsonable(self._messages_of(entry.key))
        except (KeyError, ValueError):
            messages = [{"role": "system", "content": _LOST}]
        return replace(entry, data=entry.data | {"messages": messages})

    def state(self, shared: dict[str, Any]) -> Any:
        try:
            results = [_text_of(self._entry(key)) for key in shared["results"]]
            return json.loads(unpack_text(shared["new"], _repeated([], [], results)))
        except (KeyError, ValueError):
            return {"lost": _LOST}

    def _entry(self, key: str) -> Entry:
        if key not in self._entries and (found := self.find(key)):
            self.add(found)
        return self._entries[key]

    def _messages_of(self, key: str) -> list[Message]:
        """Raises `KeyError` or `ValueError` if an entry is missing, or is another than it was."""
        unread: dict[str, events.Shared] = {}
        while key not in self._messages:
            entry = self._entry(key)
            if key in unread:
                raise ValueError("The calls refer to each other.")
            if entry.shares_messages:
                unread[key] = entry.data["messages"]
                key = unread[key]["base"]
            else:
                self._messages[key] = jsontext.loads(entry.encoded)["data"]["messages"]
        messages = self._messages[key]
        for key, shared in reversed(unread.items()):
            results = (_text_of(self._entry(one)) for one in shared["results"])
            new = unpack_text(shared["new"], _repeated(messages, shared["parts"], results))
            messages = _joined(messages, shared["parts"], iter(json.loads(new)))
            self._keep(key, messages, shared["base"])
        return messages

    def _keep(self, key: str, messages: list[Message], base: str) -> None:
        """Only a conversation's last two calls are kept whole, or memory would grow as a square."""
        self._messages[key] = messages
        if (before := self._entries.get(base)) and before.shares_messages:
            self._messages.pop(before.data["messages"]["base"], None)


class Writer(Reader):
    """Follows the results of one scope, so that its calls can refer to them.

    They are entries that the journal has returned, and so are stored before any that names them.
    """

    def __init__(self, find: Find) -> None:
        super().__init__(find)
        self.first_call = ""
        self.given: Earlier | None = None
        """For a job's first call, from whoever submitted the job."""
        self._results: list[str] = []
        self._calls: dict[str | None, tuple[str, int]] = {}
        """The latest call of each role, and of any: its key, and its place among the results."""
        self._job: tuple[str, int] | None = None
        """The same for the first call of the latest job."""
        self._for_jobs: tuple[Earlier | None, int] | None = None

    @property
    def conversing(self) -> bool:
        """Whether it has got past a first call, its own or an earlier job's."""
        return bool(self.given or (self._calls and self._calls[None][0] != self.first_call))

    def saw(self, *results: Entry) -> None:
        place, self._for_jobs = len(self._results), None
        for entry in results:
            self.add(entry)
            self._results.append(entry.key)
            if isinstance(event := entry.event, events.Call):
                self.first_call = self.first_call or entry.key
                self._calls[event.role] = self._calls[None] = entry.key, place
            elif isinstance(event, events.JobDone) and event.first_call:
                self._job = event.first_call, place

    def for_a_job(self, arguments: object) -> Earlier | None:
        """It travels with the job, so it must be small beside what it may save."""
        if not self._job or (size := len(jsontext.dumps(arguments))) < _LONG_ARGUMENTS:
            return None
        if self._for_jobs is None:
            self._for_jobs = (earlier := self._since(*self._job)), len(jsontext.dumps(earlier))
        return self._for_jobs[0] if self._for_jobs[1] <= 4 * size else None

    def shared_state(self, state: Any) -> dict[str, Any] | None:
        """For `Reader.state`, if it is long. Many agents keep all that their tools said."""
        if len(jsontext.dumps(state)) < _LONG_STATE:
            return None
        results = {key: _text_of(self._entries[key]) for key in self._results}
        new = pack_text(json.dumps(state), _repeated([], [], results.values()))
        return {"results": list(results), "new": new}

    def _since(self, base: str, place: int) -> Earlier | None:
        with suppress(KeyError, ValueError):  # After a loss, a conversation is stored anew.
            keys = self._results[place:][-_MOST_RESULTS:]
            results = {key: _text_of(self._entries[key]) for key in keys}
            return Earlier(base=base, messages=self._messages_of(base), results=results)
        return None

    def put(self, entry: Entry, store: Callable[[Entry], Entry]) -> Entry:
        """Have `store` journal a result. Returns whichever is stored under its key."""
        if not isinstance(call := entry.event, events.Call):
            return store(entry)
        latest = self._calls.get(call.role) or self._calls.get(None)
        if not (earlier := self._since(*latest) if latest else self.given):
            return store(entry)
        shared, messages = _shared(entry.data["messages"], earlier)
        ours = replace(entry, data=entry.data | {"messages": shared})
        if (stored := store(ours)) is ours:
            self._keep(ours.key, messages, earlier["base"])
        return stored
