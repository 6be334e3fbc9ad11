"""Markdown as a tree of plain data. The page builds elements from it, and never parses markup."""

from functools import lru_cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

MOST_CHARACTERS = 200_000
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_PARSER.disable("text_join")  # So that escapes can be told from text.
_ESCAPED_IN_LATEX = frozenset("()[]{}\\,;!%")


def _converted(node: SyntaxTreeNode) -> Any:
    match node.type:
        case "text" | "text_special":
            is_formula = node.info == "escape" and node.content in _ESCAPED_IN_LATEX
            return node.markup if is_formula else node.content
        case "softbreak" | "hardbreak":
            return {"tag": "br", "children": []}
        case "fence" | "code_block":
            return {"tag": "pre", "children": [node.content.removesuffix("\n")]}
        case "code_inline":
            return {"tag": "code", "children": [node.content]}
    children = list(map(_converted, node.children))
    if node.type == "inline" or node.hidden:
        return children
    if node.type == "image":  # It would load something, so it is only a link.
        return {"tag": "a", "href": node.attrs["src"], "children": children or [node.attrs["src"]]}
    return {"tag": node.tag, "children": children} | node.attrs


@lru_cache(maxsize=16)
def markdown_tree(text: str) -> list[Any] | None:
    """None for a text that is too long or too deeply nested, which is shown as it is."""
    if len(text) > MOST_CHARACTERS:
        return None
    tokens = _PARSER.parse(text)
    if any(token.level >= _PARSER.options.maxNesting - 1 for token in tokens):
        return None  # The parser drops what lies deeper.
    try:
        tree = list(map(_converted, SyntaxTreeNode(tokens).children))
    except RecursionError:
        return None
    return tree
