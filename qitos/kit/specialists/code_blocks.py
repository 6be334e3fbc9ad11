"""Reads the coder's reply: tool calls, fenced code that it means to run, or its report."""

import re
import textwrap
from dataclasses import dataclass

from qitos.core.decision import Action, Decision
from qitos.core.parser import ReActTextParser
from qitos.core.prompts import Prompts
from qitos.core.text import plain_answer
from qitos.engine.deciding import ANSWER_LABEL, calls_run_next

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
        decision = self._decision(text, plain, blocks)
        ran = calls_run_next() if blocks else []
        differs = ran != [str(action) for action in decision.actions[: len(ran)]]
        if differs and ran[0] == str(_action(blocks[0])):  # Version 0.1 ran every block.
            return Decision.act(list(map(_action, blocks)))
        return decision

    def _decision(self, text: str, plain: str, blocks: list[re.Match[str]]) -> Decision[Action]:
        decision = ReActTextParser().parse(text)
        if decision.actions:
            return decision
        if blocks and not self.calls_tools:
            if meant := self._meant(plain, blocks):
                return Decision.act(list(map(_action, meant)))
            if not self.has_result and not ANSWER_LABEL.search(plain):
                return Decision.act([Action(RUN, error=PROMPTS.render("coder_unsure"))])
        return decision if decision.mode == "final" else Decision.final(plain_answer(text))

    def _meant(self, text: str, blocks: list[re.Match[str]]) -> list[re.Match[str]]:
        if not _BLOCK.sub("", text).strip():
            return blocks
        meant, start = [], 0
        for block in blocks:
            lead_in = _SENTENCE_END.split(text[start : block.start()].strip())[-1]
            start = block.end()
            if ANSWER_LABEL.search(text, 0, block.start()) or _REFUSES.search(lead_in):
                continue
            if _INTENDS.search(lead_in) or (len(blocks) == 1 and not self.has_result):
                meant.append(block)
        return meant


def _action(block: re.Match[str]) -> Action:
    code = textwrap.dedent(block["code"]).strip()
    return Action(RUN, {"language": _LANGUAGES[block["tag"].lower()], "code": code})
