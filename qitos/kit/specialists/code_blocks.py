"""Reads the coder's reply: tool calls, fenced code that it means to run, or its report."""

import re
import textwrap
from dataclasses import dataclass

from qitos.core.decision import Action, Decision
from qitos.core.parser import ReActTextParser
from qitos.core.prompts import Prompts
from qitos.core.text import plain_answer
from qitos.engine import keys
from qitos.engine.runtime import runtime

PROMPTS = Prompts(__file__)
RUN = "run"
"""The action that a fenced block becomes."""

_BLOCK = re.compile(
    r"(?P<fence>`{3,})[ \t]*(?P<tag>[\w+-]*)[^\n`]*\n(?P<code>.*?)(?:(?P=fence)[ \t]*$|\Z)",
    re.S | re.M,
)
_LANGUAGES = dict.fromkeys(["python", "python3", "py"], "python") | dict.fromkeys(
    ["sh", "bash", "shell"], "sh"
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_REFUSES = re.compile(r"\b(?:not|never|avoid|cannot|without|[wc]ould)\b|n['\u2019]t\b", re.I)
_INTENDS = re.compile(
    r"\b(?:let me|let['\u2019]s|I['\u2019]ll|I will|I need to)\b|\binstead\W*$|^Thought:", re.I
)
_REPORT_LABEL = re.compile(r"^[*_#\s]*final answer[*_]*:", re.I | re.M)


@dataclass(frozen=True)
class CodeBlockParser:
    """A fence may hold code to run, or code that is only quoted. In doubt, it is not run."""

    calls_tools: bool = False
    """The model has called a tool, and so has a way to run code that needs no fence."""
    has_result: bool = False
    """Its last code worked, so it has something to report."""

    def parse(self, text: str) -> Decision[Action]:
        plain = text.replace("\r\n", "\n")
        blocks = [one for one in _BLOCK.finditer(plain) if one["tag"].lower() in _LANGUAGES]
        if blocks and _ran_before():
            return Decision.act(list(map(_action, blocks)))
        decision = ReActTextParser().parse(text)
        if decision.actions:
            return decision
        if blocks and not self.calls_tools:
            if meant := self._meant(plain, blocks):
                return Decision.act(list(map(_action, meant)))
            if not self.has_result and not _REPORT_LABEL.search(plain):
                return Decision.act([Action(RUN, error=PROMPTS.render("coder_unsure"))])
        return decision if decision.mode == "final" else Decision.final(plain_answer(text))

    def _meant(self, text: str, blocks: list[re.Match[str]]) -> list[re.Match[str]]:
        if not _BLOCK.sub("", text).strip():
            return blocks
        meant, start = [], 0
        for block in blocks:
            lead_in = _SENTENCE_END.split(text[start : block.start()].strip())[-1]
            start = block.end()
            if _REPORT_LABEL.search(text, 0, block.start()) or _REFUSES.search(lead_in):
                continue
            if _INTENDS.search(lead_in) or (len(blocks) == 1 and not self.has_result):
                meant.append(block)
        return meant


def _ran_before() -> bool:
    """Version 0.1 ran every block. Where one of its runs did, a replay must go the same way."""
    current = runtime()
    done = current.standing.get(keys.child(current.path, current.calls + 1))
    return done is not None and done[0] == f"tool {RUN}"


def _action(block: re.Match[str]) -> Action:
    code = textwrap.dedent(block["code"]).strip()
    return Action(RUN, {"language": _LANGUAGES[block["tag"].lower()], "code": code})
