"""The proxy variables. Every name here is under .invalid, and only the loopback proxy hears it."""

import uuid

import pytest

from qitos.core.errors import UsageError
from qitos.models import OpenAICompatibleModel
from qitos.testing.endpoint import ScriptedEndpoint

HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def far_model():
    return OpenAICompatibleModel("m", f"http://{uuid.uuid4().hex}.invalid/v1")


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
def test_requests_go_through_the_proxy_with_its_password(monkeypatch, variable):
    with ScriptedEndpoint({"*": "ok"}) as proxy:
        monkeypatch.setenv(variable, f"http://me:pw@127.0.0.1:{proxy.port}")
        assert far_model()(HI) == "ok"
    assert proxy.log[0].headers["Host"].endswith(".invalid")
    assert proxy.log[0].headers["Proxy-Authorization"] == "Basic bWU6cHc="


def test_a_socks_proxy_is_explained_and_does_not_hinder_local_servers(monkeypatch):
    with ScriptedEndpoint({"*": "ok"}) as local:
        monkeypatch.setenv("all_proxy", f"socks://me:secret@127.0.0.1:{local.port}")
        with pytest.raises(UsageError, match=r"ALL_PROXY names a socks proxy.*NO_PROXY") as caught:
            far_model()(HI)
        assert "secret" not in str(caught.value)
        assert OpenAICompatibleModel("m", local.url)(HI) == "ok"
