"""The hash in a call's key, without reading again what the call before it had."""

import hashlib

from qitos.core.model import Message, ModelRequest
from qitos.engine.journal import canonical, jsonable


class _Start:
    """The hash of a request's JSON, up to the end of the messages so far."""

    def __init__(self, role: str) -> None:
        self.messages: list[Message] = []
        self.hash = hashlib.blake2b(f"[{canonical(role)}, [".encode(), digest_size=8)

    def add(self, messages: list[Message]) -> None:
        if messages:
            self.hash.update(f"{', ' if self.messages else ''}{canonical(messages)[1:-1]}".encode())
            self.messages += jsonable(messages)  # A copy: an agent may change a message in place.


class CallHasher:
    def __init__(self) -> None:
        self._starts: dict[str, _Start] = {}

    def __call__(self, request: ModelRequest) -> str:
        """`fingerprint([role, messages, schema, tools, temperature])`, which stored keys hold.

        The model is no part of it, so a run resumed on another model keeps what it paid for.
        """
        start = self._starts.get(request.role)
        if not start or request.messages[: len(start.messages)] != start.messages:
            start = self._starts[request.role] = _Start(request.role)
        start.add(request.messages[len(start.messages) :])
        whole, rest = start.hash.copy(), [request.schema, request.tools, request.temperature]
        whole.update(f"], {canonical(rest)[1:]}".encode())
        return whole.hexdigest()
