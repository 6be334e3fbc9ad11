"""Shortens and annotates a program's output for a model."""


def cut(text: str, limit: int, dropped_bytes: int, dropped_lines: int) -> str:
    """Keep the start and the end, and say how to see the rest. Some may be dropped already."""
    if len(text) <= limit:
        return text
    half = limit // 2
    head, tail = text[:half], text[len(text) - half :]
    # Whole lines, unless that would lose much.
    head = head[: head.rfind("\n", half // 2) + 1] or head
    tail = tail[tail.find("\n", 0, half // 2) + 1 :]
    end = len(text) - len(tail)
    first, last = head.count("\n") + 1, text.count("\n", 0, end - 1) + dropped_lines + 1
    if first == last:
        start = len(head.encode()) + 1
        where, pipe = f"line {first}", f"tail -c +{start} | head -c {limit}"
    else:
        where, pipe = f"lines {first}-{last}", f"sed -n '{first},{min(last, 2 * first)}p'"
    note = (
        f"[... {end - len(head) + dropped_bytes} characters cut, in {where}. "
        f"To read on, print less, or run it again with `2>&1 | {pipe}` ...]"
    )
    return "\n".join([head.removesuffix("\n"), note, tail])


def with_note(output: str, note: str) -> str:
    separator = "\n" if output and not output.endswith("\n") else ""
    return f"{output}{separator}[{note}]\n"
