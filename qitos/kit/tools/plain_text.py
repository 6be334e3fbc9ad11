"""Decodes a text file for a model, and saves edits in the file's own encoding and line ends."""

import re
import statistics
from difflib import SequenceMatcher

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a]")
# Latin-1 takes any bytes and gives the same ones back, so an edit never damages a file.
_ENCODINGS = ["utf-8", "windows-1252", "iso-8859-1"]


class PlainText:
    def __init__(self, data: bytes, declared: str | None = None) -> None:
        from bs4 import UnicodeDammit

        decoded = UnicodeDammit(data, user_encodings=[*filter(None, [declared]), *_ENCODINGS])
        self.encoding = decoded.original_encoding or "utf-8"
        self._byte_order_mark = data[: len(data) - len(decoded.markup)]
        self._saved = decoded.unicode_markup or ""
        # As for grep, a lone CR ends no line, unless the file has no other line ends.
        self._line_end = "\r?\n" if "\n" in self._saved else "\r"
        self.text = (
            re.sub(self._line_end, "\n", self._saved) if "\r" in self._saved else self._saved
        )
        """With LF for every line end."""

    @property
    def is_binary(self) -> bool:
        """A stray NUL, as database exports and logs have, does not make a file binary."""
        sample = self._saved[:8000]
        return len(_CONTROL.findall(sample)) > len(sample) * 0.05

    def replaced(self, old: str, new: str) -> bytes:
        """The file with `new` for each `old`, which is a part of `text`."""
        usual = self._usual_end()
        pattern = self._line_end.join(map(re.escape, old.split("\n")))
        return self._encoded(
            re.sub(pattern, lambda at: self._ended(new, at[0], usual), self._saved)
        )

    def rewritten(self, new: str) -> bytes:
        """The file with `new` for all its text."""
        if self._byte_order_mark:
            new = new.removeprefix("\ufeff")
        return self._encoded(self._ended(new, self._saved, self._usual_end()))

    def _encoded(self, text: str) -> bytes:
        return self._byte_order_mark + text.encode(self.encoding)

    def _usual_end(self) -> str:
        return str(statistics.mode(re.findall(self._line_end, self._saved) or ["\n"]))

    def _ended(self, new: str, old: str, usual: str) -> str:
        """Give each line of `new` the line end of the line of `old` that it keeps or replaces."""
        *lines, rest = new.split("\n")
        old_ends = re.findall(self._line_end, old)
        ends = [statistics.mode(old_ends or [usual])] * len(lines)
        if len(set(old_ends)) > 1:
            old_lines = re.split(self._line_end, old)[:-1]
            for _, i, i_end, j, j_end in SequenceMatcher(None, old_lines, lines).get_opcodes():
                count = min(i_end - i, j_end - j)
                ends[j : j + count] = old_ends[i : i + count]
        # A line that was given with CRLF keeps it.
        ended = (
            line + ("\n" if line.endswith("\r") else end)
            for line, end in zip(lines, ends, strict=True)
        )
        return "".join(ended) + rest
