import shutil
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from qitos.testing import FakeCluster, ScriptedModel
from support.board import serving

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def site():
    """One browser, one cluster and one board for a module's tests."""
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    assert program, f"these tests need one of {', '.join(BROWSERS)} on PATH"
    made = SimpleNamespace(script=None)
    model = ScriptedModel({"*": lambda request: made.script.next_item(request)})
    with FakeCluster(model) as cluster, pytest.MonkeyPatch.context() as patch:
        patch.setenv("QITOS_HOME", str(cluster.home))
        with serving(cluster, detach=True) as board, sync_playwright() as playwright:
            made.browser = playwright.chromium.launch(executable_path=program, args=QUIET)
            expect.set_options(timeout=30_000)
            made.cluster, made.board = cluster, board
            yield made
            made.browser.close()


@pytest.fixture
def page(site):
    """Afterwards: no script failed, nothing of the data ran, and nothing came from elsewhere."""
    site.problems, requested, site.ours = [], [], {site.board.url}
    context = site.browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    context.on("weberror", lambda error: site.problems.append(str(error.error)))
    context.on("console", lambda message: site.problems.append(message.text))
    context.on("request", lambda request: requested.append(request.url))
    site.page = context.new_page()
    yield site.page
    found = site.page.evaluate(
        "[window.ran, document.querySelectorAll('img:not(.preview)').length]"
    )
    context.close()
    # The browser logs each refusal and outage too, and the tests check what the page says of them.
    assert [one for one in site.problems if not one.startswith("Failed to load resource")] == []
    assert found == [None, 0]
    assert all(url.startswith((*site.ours, "file:", "blob:", "data:")) for url in requested)
