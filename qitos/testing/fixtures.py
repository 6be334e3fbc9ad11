"""pytest fixtures. They are available in any project that has qitos installed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

from qitos import testing

if TYPE_CHECKING:
    from qitos.testing import FakeCluster, ScriptedEndpoint, ScriptedModel


@pytest.fixture
def scripted_model() -> "type[ScriptedModel]":
    """`scripted_model({role: replies})` makes a model that follows that script."""
    return testing.ScriptedModel


@pytest.fixture
def fake_cluster() -> Iterator[Callable[..., "FakeCluster"]]:
    """`fake_cluster(model=, apps=)` starts a cluster that closes when the test ends."""
    with ExitStack() as stack:

        def start(*args: Any, **options: Any) -> "FakeCluster":
            return stack.enter_context(testing.FakeCluster(*args, **options))

        yield start


@pytest.fixture
def scripted_endpoint() -> Iterator[Callable[..., "ScriptedEndpoint"]]:
    """`scripted_endpoint({role: replies})` serves a script on loopback until the test ends."""
    with ExitStack() as stack:

        def start(*args: Any, **options: Any) -> "ScriptedEndpoint":
            return stack.enter_context(testing.ScriptedEndpoint(*args, **options))

        yield start
