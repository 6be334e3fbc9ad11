"""A spreadsheet's value in full, with those parts of its format that change what it means."""

import re
from datetime import datetime, time, timedelta
from functools import lru_cache
from itertools import takewhile
from typing import Any

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|General|.', re.I)


def value_text(value: Any, number_format: str) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, timedelta):
        hours, rest = divmod(abs(value), timedelta(hours=1))
        return f"{'-' * (value < timedelta())}{hours}{str(rest)[1:]}"
    if isinstance(value, int | float):
        return _number_text(value, number_format)
    return str(value)


def saved_number_text(saved: str, number_format: str | None) -> str:
    """For a chart, which saves each value as text, and a date as a count of days."""
    from openpyxl.styles.numbers import is_date_format  # type: ignore[import-untyped]
    from openpyxl.utils.datetime import from_excel  # type: ignore[import-untyped]

    if number_format is None:
        return saved
    try:
        number = float(saved)
        value = from_excel(number) if is_date_format(number_format) else number
        return value_text(value, number_format)
    except (ValueError, OverflowError):
        return saved


def _number_text(number: float, number_format: str) -> str:
    if "%" in re.sub(r'"[^"]*"|[\\_*].', "", number_format):
        return f"{number * 100:.15g}%"
    mask = re.sub(r'[\\"]', "", number_format)
    if re.fullmatch(r"0[0 -]*0", mask) and number >= 0 and number == int(number):
        digits = str(int(number)).zfill(mask.count("0"))
        fits = len(digits) == mask.count("0")
        return mask.replace("0", "{}").format(*digits) if fits else digits
    text = str(abs(number)) if isinstance(number, int) else f"{abs(number):.15g}"
    before, width, after = _layout(number_format)
    whole, point, fraction = text.partition(".")
    return f"{'-' * (number < 0)}{before}{whole.zfill(width)}{point}{fraction}{after}"


@lru_cache(maxsize=1024)
def _layout(number_format: str) -> tuple[str, int, str]:
    """The currency or unit before the digits, the fewest digits, and the unit after them."""
    tokens = list(takewhile(";".__ne__, _TOKEN.findall(number_format)))
    digits = [at for at, token in enumerate(tokens) if token.lower() in ("0", "#", "?", "general")]
    # A comma after the digits divides by 1,000, so the unit would not fit the full value.
    if not digits or "," in tokens[digits[-1] :] or re.search(r"\[[<>=]", number_format):
        return "", 0, ""
    before = "".join(map(_literal, tokens[: digits[0]])).lstrip()
    after = "".join(map(_literal, tokens[digits[-1] + 1 :])).rstrip()
    whole = "".join(tokens[digits[0] : digits[-1] + 1]).partition(".")[0]
    return before, len(whole) if set(whole) == {"0"} else 0, after


def _literal(token: str) -> str:
    if token.startswith("["):  # `[$€-407]` is a currency and its locale, and `[Red]` a colour.
        return token[2:-1].partition("-")[0] if token.startswith("[$") else ""
    text = "" if token[0] in "_*" else token.strip('"').removeprefix("\\")
    return "" if text in ("(", ")", "+", "-", ".") else text
