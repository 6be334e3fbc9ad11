"""The one tool of the long conversations, for qitos, the peers and the endpoint alike."""

import sysconfig
from functools import cache
from pathlib import Path


@cache
def _text() -> str:
    """Real source, since filler would flatter whoever compresses what it stores."""
    folder = Path(sysconfig.get_path("stdlib"))
    return "".join(
        (folder / name).read_text("ascii", "ignore")
        for name in ("argparse.py", "inspect.py", "tarfile.py", "typing.py")
    )


def read_book(book: int, start: int, length: int) -> str:
    """Read `length` characters of a book, from `start`."""
    text = _text()
    offset = (997 * book + start) % (len(text) - length)
    return f"Book {book} from {start}:\n{text[offset : offset + length]}\n(It goes on.)"
