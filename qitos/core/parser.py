"""Reading a model's reply as ReAct text. Nothing in it is ever evaluated."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Protocol

from qitos.core.decision import Action, Decision
from qitos.core.json_reply import parse_json_object
from qitos.core.text import without_thinking

__all__ = ["ReActTextParser", "parse_json_object"]

# Repeats are possessive (`*+`) wherever backtracking could make a long reply quadratic.
_LABEL_PATTERN = (
    r"(?P<stress>[*_]{0,3})(?P<label>thought|action[ _]input|action|observation|final[ _]answer)"
    r"[ ]?\d{0,3}[ ]?(?:[*_]{1,3}:|:(?P=stress)|:"
    r"""|(?<=(?-i:Action))(?=\(\s*+(?:[\w.]++\s*+[(=,]|["'{])))"""  # As in `Action(add(a=2))`.
)
_LABEL_HERE = re.compile(rf"[\s`]*+{_LABEL_PATTERN}", re.I)
_LABEL_OR_CODE = re.compile(
    # Skip a code block unless it wraps the whole reply: `action: str` in code is not a label.
    r"^```\w++\s++(?!thought|action|final answer)(?s:.*?)(?:```|\Z)"
    rf"|(?:^[ \t>#`]*+(?:[-*][ ]|\d{{1,3}}[.)][ ])?|(?<=[.!?])[ \t]++){_LABEL_PATTERN}",
    re.I | re.M,
)
_WRAPPING = re.compile(r"(?:\s|```\w*+[ \t\r]*+\n|[`*])*+")
_NO_ACTION = re.compile(
    r"(?:none|null|n/a|no action|nothing)(?![\w(\[-]|\.\w)(?:[ \w]*+$)?|\Z", re.I | re.M
)
_ANSWER_AS_TOOL = "final answer"
_TOOL_NAME = re.compile(rf"{_ANSWER_AS_TOOL}|[^\W\d](?:[.-]?\w)*+", re.I)
_ANOTHER_CALL = re.compile(r"[\s,;`]*+(?=[^\W\d](?:[.-]?\w)*+\()")
_AFTER_NAME = re.compile(r"[ \t`*]*+")
_END_OF_LINE = re.compile(r"[ \t\r`*.]*+$", re.M)
_BRACKETED = re.compile(r"\[(.*)\]")
_NAME_KEYS = ("tool", "tool_name", "action", "name", "function")
_INPUT_KEYS = ("args", "arguments", "action_input", "tool_input", "input", "parameters")

_SPACE = re.compile(r"\s*+")
_KEYWORD = re.compile(r"""(["']?)([^\W\d]\w*+)\1\s*+(?:=(?!=)|:(?=[\s"']))""")
_QUOTE = re.compile(r"([rR]?)(\"\"\"|'''|\"|')")
_STRING_BODY = {
    quote: re.compile(rf"((?:[^\\{quote[0]}]++|\\.|(?!{quote}){quote[0]})*+){quote}", re.S)
    for quote in ('"""', "'''", '"', "'")
}
_TRIPLES = {mark * 3: re.compile(rf"\\.|{mark}{{3,}}", re.S) for mark in "\"'"}
_AFTER_ARGUMENT = re.compile(rf"\s*+(?:[,)]|\Z|\w++=r?[\"']|{_LABEL_PATTERN})", re.I)
_ESCAPE = re.compile(
    r"\\(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U00(?:0[\da-fA-F]|10)[\da-fA-F]{4}|.)", re.S
)
_ESCAPED = dict(zip("nrtbf\\/'\"", "\n\r\t\b\f\\/'\"", strict=True)) | {"\n": ""}
_BARE_VALUE = re.compile(r"""[^,()\[\]{}"'\n]++""")
_BARE_KEY = re.compile(r"[\w-]++")
_INTEGER = re.compile(r"[-+]?(?:0|[1-9]\d{0,599})")
_FLOAT = re.compile(r"[-+]?(?:(?:\d++\.\d*+|\.\d++)(?:[eE][-+]?\d++)?|\d++[eE][-+]?\d++)")
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}
_MAX_DEPTH = 50


class Parser(Protocol):
    def parse(self, text: str) -> Decision[Any]: ...


class ReActTextParser:
    """Reads `Thought:`, `Action: tool(arg=value)` and `Final Answer:`, as models write them."""

    def parse(self, text: str) -> Decision[Action]:
        """Never raises: a call that cannot be read becomes an action with an `error`."""
        return _ReActReader(without_thinking(text)).decision()


class _BadCall(Exception):
    """Says what is wrong with a call, in words for the model."""


class _Cursor:
    """Reads Python and JSON literals. Unlike `ast`, it finds where they end in running text."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def sees(self, *starts: str) -> bool:
        return self.text.startswith(starts, self.at)

    def take_mark(self, mark: str) -> bool:
        self.take(_SPACE)
        if found := self.sees(mark):
            self.at += len(mark)
        return found

    def expected(self, what: str) -> _BadCall:
        rest = self.text[self.at : self.at + 30]
        return _BadCall(f"expected {what} at {repr(rest) if rest else 'the end'}")

    def items(self, closer: str) -> Iterator[None]:
        """Stop at each item of a comma-separated list, for the caller to read it."""
        while not self.take_mark(closer):
            yield
            if not self.take_mark(",") and not self.sees(closer):
                raise self.expected(f"',' or '{closer}'")

    def arguments(self, action: Action) -> None:
        for _ in self.items(")"):
            if keyword := self.take(_KEYWORD):
                action.args[keyword[2]] = self._argument()
            else:
                action.positional.append(self._argument())

    def _argument(self) -> Any:
        """A value. Models put code with docstrings in triple quotes, and escape none of them."""
        self.take(_SPACE)
        quote = _QUOTE.match(self.text, self.at)
        if quote and quote[2] in _TRIPLES:
            triples = 0
            for run in _TRIPLES[quote[2]].finditer(self.text, quote.end()):
                triples += len(run[0]) // 3
                # The inner ones come in pairs, so only an odd one can be the end.
                if len(run[0]) >= 3 and triples % 2 and _AFTER_ARGUMENT.match(self.text, run.end()):
                    self.at = run.end()
                    return _decoded(self.text[quote.end() : self.at - 3], raw=bool(quote[1]))
        return self.value()

    def value(self, depth: int = 0) -> Any:
        if depth > _MAX_DEPTH:
            raise _BadCall("it is nested too deeply")
        if self.take_mark("{"):
            return {self._key(): self.value(depth + 1) for _ in self.items("}")}
        for opener, closer in ("[]", "()"):
            if self.take_mark(opener):
                return [self.value(depth + 1) for _ in self.items(closer)]
        if quote := self.take(_QUOTE):
            return self._string(quote)
        if bare := self.take(_BARE_VALUE):
            return _scalar(bare[0].strip())
        raise self.expected("a value")

    def _key(self) -> str:
        if quote := self.take(_QUOTE):
            key = self._string(quote)
        elif bare := self.take(_BARE_KEY):
            key = bare[0]
        else:
            raise self.expected("a key")
        if not self.take_mark(":"):
            raise self.expected("':'")
        return key

    def _string(self, quote: re.Match[str]) -> str:
        body = self.take(_STRING_BODY[quote[2]])
        if not body:
            raise _BadCall(f"a string has no closing {quote[2]}")
        return _decoded(body[1], raw=bool(quote[1]))


def _decoded(body: str, raw: bool) -> str:
    text = body if raw else _ESCAPE.sub(_unescape, body)
    # JSON spells an emoji as two surrogates; a lone one could not be stored as UTF-8.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _unescape(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, escape[0])


def _scalar(word: str) -> Any:
    if _INTEGER.fullmatch(word):
        return int(word)
    if _FLOAT.fullmatch(word) and math.isfinite(float(word)):
        return float(word)
    return _CONSTANTS.get(word.lower(), word)


class _ReActReader(_Cursor):
    """One pass over a reply, from label to label."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.actions: list[Action] = []

    def decision(self) -> Decision[Action]:
        thoughts = [self._prose().strip("`")]
        answer: Any = None
        labelled = False
        while answer is None and (found := self._label()):
            label = _label_name(found)
            if self.actions and label in ("observation", "final answer"):
                break  # The model has not seen the result yet, so the rest is invented.
            labelled = labelled or label != "observation"
            if label == "final answer":
                answer = self._answer(found)
            elif label != "action":
                thoughts.append(self._prose())
            elif self._read_actions():
                self._prose()
            else:
                break  # What follows may be the inside of a broken string.
        rationale = "\n".join(filter(None, map(str.strip, thoughts))) or None
        calls = [call for call in self.actions if call.name.lower() != _ANSWER_AS_TOOL]
        if calls:
            return Decision.act(calls, rationale)
        if self.actions:
            given = self.actions[0]
            if given.error:
                return Decision.act([given], rationale)
            answer = "\n".join(map(str, [*given.positional, *given.args.values()]))
        if answer is not None:
            return Decision.final(answer, rationale)
        return Decision.final(self.text) if self.text and not labelled else Decision.wait(rationale)

    def _label(self) -> re.Match[str] | None:
        return self.take(_LABEL_HERE) or self.take(_LABEL_OR_CODE)

    def _prose(self) -> str:
        """The text up to the next label."""
        start = self.at
        if not _LABEL_HERE.match(self.text, start):
            labels = (
                found for found in _LABEL_OR_CODE.finditer(self.text, start) if found["label"]
            )
            self.at = next((found.start() for found in labels), len(self.text))
        return self.text[start : self.at].strip()

    def _answer(self, label: re.Match[str]) -> str:
        """The rest of the reply, without the closer of a fence or bold opened before the label."""
        answer = self.text[self.at :].strip()
        if self.text.count("```", 0, self.at) % 2 and answer.count("```") % 2:
            answer = answer.removesuffix("```").rstrip()
        if label["stress"] and label[0].count(label["stress"]) == 1:
            answer = answer.replace(label["stress"], "", 1)
        return answer

    def _read_actions(self) -> bool:
        """Read what follows one `Action:`, and say whether it was readable."""
        if _LABEL_HERE.match(self.text, self.at):
            return True
        self.take(_WRAPPING)
        if self.take(_NO_ACTION):
            return True
        action = Action("unknown")
        try:
            if self.sees("{", "["):
                given = self.value()
                self.actions += map(_from_json, given if isinstance(given, list) else [given])
                return True
            if self.take_mark("("):
                self.actions.append(self._enclosed(action))
                return True
            self.actions.append(self._call(action))
            while self.take(_ANOTHER_CALL):
                action = Action("unknown")
                self.actions.append(self._call(action))
        except _BadCall as problem:
            error = (
                f"Could not read the action: {problem}. After Action:, write the tool's name and "
                "its arguments in parentheses, with all text in quotes."
            )
            self.actions.append(Action(action.name, {}, error=error))
            return False
        return True

    def _enclosed(self, action: Action) -> Action:
        """Read what `Action(` holds: a call, or a tool's name and then its arguments."""
        if self.take(_ANOTHER_CALL):
            self._call(action)
            self.take_mark(")")
            return action
        self.arguments(action)
        if not action.positional:
            return _from_json(action.args)
        first, *others = action.positional
        named = _from_json(first if isinstance(first, dict) else {"tool": first} | action.args)
        for given in others:
            _give(named, given)
        return named

    def _call(self, action: Action) -> Action:
        if not (name := self.take(_TOOL_NAME)):
            raise self.expected("a tool's name")
        action.name = name[0]
        self.take(_AFTER_NAME)
        if called := self.sees("("):
            self.at += 1
            self.arguments(action)
        elif self.sees("{"):
            return _give(action, self.value())
        elif bracketed := self.take(_BRACKETED):
            return _give(action, bracketed[1])
        ended = self.take(_END_OF_LINE)
        label = _LABEL_HERE.match(self.text, self.at)
        if label and _label_name(label) == "action input":
            self.at = label.end()
            self._input(action)
        elif not (called or ended or label):
            raise self.expected("'('")
        return action

    def _input(self, action: Action) -> None:
        """Read what follows `Action Input:`: an object, a string, keywords or bare text."""
        start = self.at
        self.take(_WRAPPING)
        if self.sees("{", '"""', "'''"):
            _give(action, self.value())
            return
        if self.sees('"', "'"):
            with suppress(_BadCall):
                quoted = self.value()
                if self.take(_END_OF_LINE):
                    _give(action, quoted)
                    return
        self.at = start
        _give_text(action, self._prose())


def _label_name(found: re.Match[str]) -> str:
    return found["label"].lower().replace("_", " ")


def _give(action: Action, given: Any) -> Action:
    if isinstance(given, dict):
        action.args |= given
    elif given is not None:
        action.positional.append(given)
    return action


def _give_text(action: Action, text: str) -> None:
    if text.startswith("```"):
        text = text.partition("\n")[2] or text
    text = text.strip("`").strip()
    if re.match(r"\w+=", text):
        with suppress(_BadCall):
            cursor, keywords = _Cursor(f"{text})"), Action(action.name)
            cursor.arguments(keywords)
            if cursor.at == len(cursor.text) and not keywords.positional:
                action.args |= keywords.args
                return
    value = _scalar(text)
    if text.startswith("["):
        with suppress(ValueError, RecursionError):
            value = json.loads(text)
    if text:
        # "3.10" may be a version, so keep the text if converting it would lose digits.
        _give(action, text if isinstance(value, float) and str(value) != text else value)


def _from_json(call: Any) -> Action:
    if isinstance(call, dict) and isinstance(call.get("function"), dict):
        call = call["function"]
    fields = dict(call) if isinstance(call, dict) else {}
    name_key = next((key for key in _NAME_KEYS if isinstance(fields.get(key), str)), None)
    if name_key is None:
        raise _BadCall("it names no tool")
    action = Action(fields.pop(name_key))
    given = next((fields[key] for key in _INPUT_KEYS if key in fields), fields)
    if isinstance(given, str) and given.startswith("{"):
        given = _Cursor(given).value()
    return _give(action, given)
