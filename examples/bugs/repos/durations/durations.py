import re

SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def seconds(text):
    """The length of a duration such as `1h30m` or `250ms`."""
    total = 0
    for amount, unit in re.findall(r"(\d+)(h|m|s|ms)", text):
        total = int(amount) * SECONDS[unit]
    return total
