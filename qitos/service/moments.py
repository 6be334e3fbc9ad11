"""A moment in the past, as people give it."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta

from qitos.core import clock
from qitos.core.errors import UsageError

Past = str | timedelta | date
"""An age such as `30d`, or a date such as `2026-12-01`."""
_UNITS = {
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hr", "hour"), 3600),
    **dict.fromkeys(("d", "day"), 86_400),
    **dict.fromkeys(("w", "week"), 7 * 86_400),
}


def moment(given: Past) -> float:
    """In Unix time. A date without a zone is in this host's."""
    if isinstance(given, timedelta) and given >= timedelta():
        return clock.now() - given.total_seconds()
    text = str(given).strip()
    age = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *([a-z]+?)s?", text.lower())
    # A capital M is months to some, and taking it for minutes would delete them all.
    if age and age[2] in _UNITS and not text.endswith("M"):
        return clock.now() - float(age[1]) * _UNITS[age[2]]
    with suppress(ValueError, OverflowError):
        if "-" in text and (then := datetime.fromisoformat(text).timestamp()) <= clock.now():
            return then
    raise UsageError(
        f"{text!r:.60} is neither an age, such as 30d, 12h, 90min or 2w, nor a date in the past, "
        "such as 2026-12-01."
    )
