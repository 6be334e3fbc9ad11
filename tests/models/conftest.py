from contextlib import ExitStack

import pytest


@pytest.fixture
def up():
    """`up(Anthropic, replies)` serves them to every role until the test ends."""
    with ExitStack() as stack:
        yield lambda kind, replies, **options: stack.enter_context(kind({"*": replies}, **options))
