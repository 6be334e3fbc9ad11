"""Numbers as replies write them."""

import re
import unicodedata
from fractions import Fraction

_FRAC = r"\\[dt]?frac\s*(?:\{(-?[\d.]+)\}|(\d))\s*(?:\{([\d.]+)\}|(\d))"
_MARKUP = [
    (re.compile(pattern), plain)
    for pattern, plain in (
        (r"\\(?:text)?color\{\w+\}", ""),
        (r"\\(?:text\w*|math\w+|mbox)\{([^{}]*)\}", r"\1"),
        (r"(?<=\d) ?(?:\\times|\\cdot|\u00d7) ?10\^(?:\{(-?\d{1,3})\}|(\d))", r"e\1\2"),
        (r"\\approx|≈", "="),
        (rf"(?<=\d)\s*(?:\\[,;]\s*)?{_FRAC}", r" \1\2/\3\4"),
        (_FRAC, r"\1\2/\3\4"),
        (r"\\[dt]frac", r"\\frac"),
        (r"\{,\}", ","),
        (r"\^\s*(?:\\circ|\{\\circ\})", "°"),
        (r"\\[ ;:]|\\q?quad|[\u00a0\u2009\u202f]", " "),
        (r"\\[,!()\[\]]|\\(?:left|right|displaystyle)\b|\\(?=[$%])|[$€£¥`]", ""),
        (r"[\u2212\u2013]", "-"),
    )
]
_SMALL_FRACTION = re.compile("[¼-¾⅐-⅞]")
_NUMBER = re.compile(
    r"""(?P<minus>(?<![A-Za-z\d)])-)?(?<![A-Za-z\d_^])(?<![_^]\{)(?<!\d\.)
    (?: (?:(?P<whole>\d{1,9})[ ](?=\d{1,3}/\d))?(?<!/)
        (?P<top>\d{1,200})[ ]?/[ ]?(?P<bottom>[1-9]\d{0,200})(?![\d/]|[.,]\d)
      | (?<!\d,)(?P<continental>\d{1,3}(?:(?:\.\d{3}){2,60}|(?:[ ]\d{3}){1,60})(?:,\d{1,2})?
                              | (?:\d{1,3}\.\d{3}|\d{1,200}),\d{1,2})(?![\d/]|[.,]\d|-[a-z])
      | (?P<decimal>(?:(?:\d{1,3}(?:(?:,\d{2}){0,9},\d{3}){1,60}|\d{1,1000})(?:\.\d{1,1000})?
                     | (?<!\.)\.\d{1,1000})(?:[eE][-+]?\d{1,3})?)(?!\d) )""",
    re.X,
)
FORMULA = re.compile(
    r"\\(?:pi|sqrt|frac|binom|infty|pm|[lg]eq?|neq?|log|ln|sin|cos|tan)(?![a-z])"
    r"|[√π]|\bsqrt|\d ?(?:\^|pi\b|[xyzn]\b|_|\\times|\\cdot)"
)
"""What makes a number part of another value, as in 4π."""


def plain(text: str) -> str:
    """Without the LaTeX and the currency signs that do not change what it says."""
    for pattern, replacement in _MARKUP:
        text = pattern.sub(replacement, text)
    return _SMALL_FRACTION.sub(_spelled_out, text).strip()


def _spelled_out(fraction: re.Match[str]) -> str:
    written = unicodedata.normalize("NFKC", fraction[0]).replace("\u2044", "/")
    return f" {written}" if fraction.string[: fraction.start()][-1:].isdigit() else written


def numerals(text: str) -> list[re.Match[str]]:
    """Where a `plain` text has numbers."""
    return list(_NUMBER.finditer(text))


def value(numeral: re.Match[str]) -> Fraction:
    if numeral["decimal"]:
        size = Fraction(numeral["decimal"].replace(",", ""))
    elif numeral["continental"]:
        size = Fraction(re.sub("[. ]", "", numeral["continental"]).replace(",", "."))
    else:
        size = int(numeral["whole"] or 0) + Fraction(int(numeral["top"]), int(numeral["bottom"]))
    return -size if numeral["minus"] else size


def as_number(text: str) -> Fraction | None:
    """The value of a text that is one number, with any unit."""
    found = numerals(text := plain(text))
    return value(found[0]) if len(found) == 1 and not FORMULA.search(text) else None
