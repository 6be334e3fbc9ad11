import pytest

from qitos.testing import ScriptedEndpoint
from support.lab import Lab


@pytest.fixture
def lab(tmp_path, shared_fake_cluster):
    with ScriptedEndpoint({"*": lambda request: made.reply(request)}) as endpoint:
        made = Lab(tmp_path, shared_fake_cluster, endpoint)
        yield made
