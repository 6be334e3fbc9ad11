"""Markdown as a tree of plain data. The page builds elements from it, and never parses markup.

Models mix it with formulas and code, which must read as they were written.
"""

import re
from functools import lru_cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

MOST_CHARACTERS = 200_000
_MOST_CELLS = 50_000
_VERBATIM = re.compile(
    r"""
      \$\$(?:[^`$\n]|\n(?!\s*\n)){1,5000}\$\$ | \\\[(?:[^`\n\\]|\\[^\[\]]|\n(?!\s*\n)){1,5000}+\\\]
    | \$(?=\S)[^`$\n]{1,500}(?<=\S)\$(?!\d) | \\\((?:[^`\n\\]|\\[^()]){1,500}+\\\)  # formulas
    | (?<=[A-Za-z0-9)\]])\*\*?(?=[A-Za-z0-9(])  # products and powers
    | \b__[a-z_]{1,40}__\b | (?<=\w)\\(?=\.\w)  # Python's names and Windows's paths
    | ^\d+[.)](?=[ \t]*$) | ^\d{3,}[.)]  # numbers that begin no list
    | [\ue000\ue001]
    """,
    re.M | re.X,
)
_CODE_SPAN = re.compile(r"(?<!`)`[^`\n]+`")
_STAND_IN = re.compile("\ue000(\\d+)\ue001")
_UNFENCED_CODE = re.compile(
    r"^[ \t]*((async )?def \w+\(|class \w.*[:{]$|import [\w.]+( as \w+)?;?$|from [\w.]+ import "
    r"|#include\b|function \w+\(|#!/)",
    re.M,
)
_WORD = re.compile(r"&\w+;|&#x\w+;|([^\W\d_]+)")


class _Parser(MarkdownIt):
    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


_PARSER = _Parser("commonmark", {"html": False}).enable(["table", "strikethrough"])
_PARSER.disable("reference")  # It would swallow a list of sources.


class _Rendering:
    def __init__(self, text: str) -> None:
        self._verbatim: list[str] = []
        self._shown: list[str] = []
        masked = _VERBATIM.sub(lambda found: self._stand_in(found[0]), text)
        bar = self._stand_in("|")  # In a table, it would end the cell.
        masked = _CODE_SPAN.sub(lambda found: re.sub(r"(?<!\\)\|", bar, found[0]), masked)
        self.tree = list(map(self._converted, SyntaxTreeNode(_PARSER.parse(masked)).children))
        # The parser drops a row's extra cells, and what is nested too deeply.
        self.is_whole = {*_WORD.findall(masked)} <= {"", *_WORD.findall(" ".join(self._shown))}

    def _stand_in(self, text: str) -> str:
        self._verbatim.append(text)
        return f"\ue000{len(self._verbatim) - 1}\ue001"

    def _text(self, masked: Any) -> str:
        self._shown.append(str(masked))
        return _STAND_IN.sub(lambda found: self._verbatim[int(found[1])], str(masked))

    def _converted(self, node: SyntaxTreeNode) -> Any:
        match node.type:
            case "text" | "text_special":
                return self._text(node.content)
            case "softbreak" | "hardbreak":
                return {"tag": "br", "children": []}
            case "fence" | "code_block":
                self._shown.append(node.info)
                return {"tag": "pre", "children": [self._text(node.content).removesuffix("\n")]}
            case "code_inline":
                return {"tag": "code", "children": [self._text(node.content)]}
        children = list(map(self._converted, node.children))
        if node.type == "inline" or node.hidden:
            return children
        given = {name: self._text(value) for name, value in node.attrs.items()}
        if node.type == "image":  # It would load something, so it is only a link.
            return {"tag": "a", "href": given["src"], "children": children or [given["src"]]}
        return {"tag": node.tag, "children": children} | given


@lru_cache(maxsize=16)
def markdown_tree(text: str) -> list[Any] | None:
    """None for a text to show as it is: code, or one that is too large or would lose a word."""
    if len(text) > MOST_CHARACTERS or ("```" not in text and _UNFENCED_CODE.search(text)):
        return None
    lines = text.split("\n")
    if len(lines) * max(line.count("|") for line in lines) > _MOST_CELLS:
        return None  # A table's short rows are filled up.
    try:
        rendering = _Rendering(text)
    except (RecursionError, LookupError):  # The second if an entity spells a stand-in.
        return None
    return rendering.tree if rendering.is_whole else None
