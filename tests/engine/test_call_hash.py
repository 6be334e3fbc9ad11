"""A call's key is the hash of its whole request, whatever was asked before it."""

from qitos.core.model import ModelRequest
from qitos.engine.call_hash import CallHasher
from qitos.engine.journal import fingerprint


def test_the_hash_is_that_of_the_whole_request_as_a_conversation_grows_and_changes():
    hasher, seen = CallHasher(), set()
    messages = []

    def check(role="a", **more):
        asked = ModelRequest(role, list(messages), **more)
        whole = [role, asked.messages, asked.schema, asked.tools, asked.temperature]
        assert hasher(asked) == fingerprint(whole)
        seen.add(hasher(asked))

    check()
    for text in ("one", 'é "\n\ud800', ""):
        messages.append({"role": "user", "content": text, "tool_calls": [{"id": "x"}]})
        check()
        check('"ü', tools=[{"name": "t"}], schema={"b": 1, "a": 2}, temperature=0.5)
    messages[1]["tool_calls"][0]["id"] = "changed in place"
    check()
    del messages[0]
    check()
    del messages[-1]
    check()
    assert len(seen) == 10
