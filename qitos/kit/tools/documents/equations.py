"""Office's equations as LaTeX. What has no rule here keeps its text.

markitdown's own conversion drops every equation of a document at the first that it cannot read.
"""

import re
import unicodedata
from typing import Any

from qitos.kit.tools.documents.office import tag_of, value_of

_FORMS = {
    "f": r"\frac{<num>}{<den>}",
    "sSup": "<e>^{<sup>}",
    "sSub": "<e>_{<sub>}",
    "sSubSup": "<e>_{<sub>}^{<sup>}",
    "sPre": "{}_{<sub>}^{<sup>}<e>",
    "rad": r"\sqrt[<deg>]{<e>}",
    "nary": "<sign>_{<sub>}^{<sup>} <e>",
    "func": "<fName> <e>",
    "limLow": "<e>_{<lim>}",
    "limUpp": "<e>^{<lim>}",
    "bar": r"\overline{<e>}",
    "acc": "<e><sign>",
}
_DEFAULT_SIGNS = {"nary": "∫", "acc": "\N{COMBINING CIRCUMFLEX ACCENT}"}
_LISTS = {
    "m": (r"\begin{matrix}", r" \\ ", r"\end{matrix}"),
    "mr": ("", " & ", ""),
    "eqArr": ("", r" \\ ", ""),
}
# PowerPoint writes variables in the italic letters of Unicode, which no search would find.
_STYLED_LETTERS = re.compile("[\U0001d400-\U0001d49b\U0001d6a8-\U0001d755\N{PLANCK CONSTANT}]")


def equation_text(equation: Any) -> str:
    text = _STYLED_LETTERS.sub(lambda it: unicodedata.normalize("NFKC", it[0]), _latex(equation))
    return f"${text}$"


def _latex(element: Any) -> str:
    tag = tag_of(element)
    if tag == "t":
        return str(element.text or "")
    parts = [
        (name, _latex(child))
        for child in element
        if not (name := tag_of(child)).endswith("Pr") and name != "del"
    ]
    if tag in _FORMS:
        named = dict(parts, sign=value_of(element, f"{tag}Pr/chr", _DEFAULT_SIGNS.get(tag, "")))
        is_stack = value_of(element, "fPr/type") == "noBar"  # As in a binomial coefficient.
        form = r"{<num> \atop <den>}" if is_stack else _FORMS[tag]
        text = re.sub(r"<(\w+)>", lambda slot: named.get(slot[1], ""), form)
        return re.sub(r"[_^]\{\}|(?<=\\sqrt)\[\]", "", text)
    start, between, end = _LISTS.get(tag, ("", "", ""))
    if tag == "d":
        signs = {"begChr": "(", "sepChr": "|", "endChr": ")"}.items()
        marks = (value_of(element, f"dPr/{name}", usual) for name, usual in signs)
        start, between, end = (re.sub("[{}]", r"\\\g<0>", mark) for mark in marks)
    return start + between.join(text for _, text in parts) + end
