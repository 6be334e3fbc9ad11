from contextlib import ExitStack

import pytest

from qitos import Client
from qitos.models import OpenAICompatibleModel

ON_THE_CLUSTER = ["apps.eval_agents", "apps.verify_checks"]


@pytest.fixture(params=["embedded", "cluster"])
def served(request, scripted_endpoint, fake_cluster):
    """`served(replies)` gives a client, and the endpoint that its runs call."""

    def start(replies, apps=None):
        endpoint = scripted_endpoint(replies)
        if request.param == "embedded":
            client = Client(model="m", base_url=endpoint.url, apps=apps)
        else:
            model = OpenAICompatibleModel("m", endpoint.url)
            client = Client(fake_cluster(model, apps or ON_THE_CLUSTER))
        return stack.enter_context(client), endpoint

    with ExitStack() as stack:
        yield start
