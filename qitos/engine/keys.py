"""Builds and parses journal keys. To all other code a key is opaque.

A key is `<path>#<name>`. A path is its parent's path plus a counter, such as `4.0.2`, and the
run's own path is empty. Stored runs are found by these keys, so their spelling must not change.
"""


def for_result(path: str, input_hash: str) -> str:
    return f"{path}#{input_hash}"


def for_event(path: str, kind: str, distinction: object) -> str:
    """Events of one kind at one path are stored once for each `distinction`."""
    return f"{path}#{kind}-{distinction}"


def beside(key: str, kind: str) -> str:
    """The key of another kind of event, with the path and distinction of the event `key`."""
    path, _, name = key.partition("#")
    return for_event(path, kind, name.partition("-")[2])


def for_giving_up(last_try: str) -> str:
    return f"{last_try}-gave-up"


def path_of(key: str) -> str:
    return key.partition("#")[0]


def child(path: str, number: int) -> str:
    return f"{path}.{number}" if path else str(number)


def parent(path: str) -> str:
    return path.rpartition(".")[0]


def numbers(path: str) -> tuple[int, ...]:
    """They sort in the order in which the code arrives at each path."""
    return tuple(map(int, path.split("."))) if path else ()


def is_below(path: str, ancestor: str) -> bool:
    return path.startswith(f"{ancestor}.")


def top_number(path: str) -> int:
    """Which of the run's own calls this path is, or is below."""
    return int(path.partition(".")[0])
