"""What the peers' programs share. They run in their own environment, which has no qitos."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import library

PROPOSERS = 3


async def read_book(book: int, start: int, length: int) -> str:
    """Read `length` characters of a book, from `start`."""
    return library.read_book(book, start, length)  # Async, which spares each peer a thread.


def aggregator_prompt(proposals: Sequence[str]) -> str:
    numbered = (f"Response {number}:\n{text}" for number, text in enumerate(proposals, 1))
    return "\n\n".join(["Merge these responses into one accurate answer.", *numbered])


async def evaluate(data: str, solve: Callable[[str, str], Awaitable[str]], width: int) -> None:
    """Answer and score every task, `width` at a time, for the peers that have no runner."""
    tasks = map(json.loads, Path(data).read_text().splitlines())
    scores = []
    with open("results.jsonl", "w") as results:

        async def work() -> None:
            for task in tasks:
                answer = await solve(task["id"], task["input"])
                scores.append(answer == task["target"])
                print(json.dumps(task | {"answer": answer, "score": scores[-1]}), file=results)

        await asyncio.gather(*(work() for _ in range(width)))
    print(json.dumps({"n": len(scores), "score": sum(scores) / len(scores)}))
