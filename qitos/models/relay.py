"""Passes a reply's text to a listener, over all the requests of one call."""

from qitos.core.model import Listener


class Relay:
    def __init__(self, listener: Listener | None) -> None:
        self._listener = listener
        self._written: list[str] = []
        self._half = ""

    def write(self, piece: str) -> None:
        if self._listener is None:
            return
        # A stream may split a surrogate pair, whose halves UTF-8 cannot hold.
        piece, self._half = self._half + piece, ""
        if "\ud800" <= piece[-1:] <= "\udbff":
            piece, self._half = piece[:-1], piece[-1]
        if piece := piece.encode("utf-16", "surrogatepass").decode("utf-16", "replace"):
            self._written.append(piece)
            self._listener.write(piece)

    def restart(self) -> None:
        if self._listener and self._written:
            self._listener.restart()
        self._written, self._half = [], ""

    def finish(self, text: str) -> None:
        """Leave the listener with `text`, which may not have come as a stream."""
        written, self._half = "".join(self._written), ""
        if text.startswith(written):
            self.write(text[len(written) :])
        elif text.strip() != written.strip():  # llama.cpp streams no leading line break.
            self.restart()
            self.write(text)
