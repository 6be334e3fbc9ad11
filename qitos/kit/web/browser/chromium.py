"""The one browser of this process. It is started on first use, and again if it has died."""

import asyncio
import os
import threading
from functools import cache

from playwright.async_api import Browser, Error, Playwright, ProxySettings, async_playwright

from qitos.core.errors import UsageError
from qitos.core.host import WebSettings
from qitos.core.loop import BackgroundLoop
from qitos.kit.web.browser.proxy import proxy_url
from qitos.kit.web.browser.settings import find_chromium

# This replaces Playwright's list of disabled features, which lacks AutofillServerCommunication.
_UNWANTED_FEATURES = [
    # Requests to Google. The first would describe every form on every page.
    "AutofillServerCommunication",
    "AimEnabled",
    "NetworkTimeServiceQuerying",
    "OptimizationHints",
    "PreconnectToSearch",
    # Discovery of devices on the local network.
    "MediaRouter",
    # Changes to navigation that Playwright cannot handle.
    "AvoidUnnecessaryBeforeUnloadCheckSync",
    "HttpsFirstBalancedModeAutoEnable",
    "HttpsUpgrades",
    "PaintHolding",
    "ThirdPartyStoragePartitioning",
]
_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-gpu",
    f"--disable-features={','.join(_UNWANTED_FEATURES)}",
    # UDP would go round the proxy. Chromium and its headless shell name the policy differently.
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
]
_INHERITED = ("HOME", "PATH", "LANG", "TZ", "TMPDIR", "LD_LIBRARY_PATH", "FONTCONFIG_PATH")
_lock = threading.Lock()


def through(proxy: str) -> ProxySettings:
    """By default Chromium would go directly to loopback and link-local addresses."""
    return {"server": proxy, "bypass": "<-loopback>"}


class Chromium:
    def __init__(self, program: str | None, sandbox: bool, slots: int) -> None:
        self._program, self._sandbox = program, sandbox
        self.loop = BackgroundLoop("qitos-browser", keep_alive=self)
        self.slots = asyncio.Semaphore(slots)
        self._playwright: Playwright | None = None
        self._launch: asyncio.Task[Browser] | None = None

    async def browser(self) -> Browser:
        launch = self._launch
        if not launch or (
            launch.done() and (launch.exception() or not launch.result().is_connected())
        ):
            launch = self._launch = asyncio.create_task(self._start())
        return await asyncio.shield(launch)  # Other jobs wait for it too.

    async def _start(self) -> Browser:
        if self._playwright is None:
            # Playwright's driver ends the browser and itself when this process is gone.
            self._playwright = await async_playwright().start()
            # Chromium's own background requests go to a proxy that drops every connection.
            self._dead_end = await asyncio.start_server(lambda _, to: to.close(), "127.0.0.1", 0)
        if not self._program and not os.path.exists(self._playwright.chromium.executable_path):
            raise UsageError(
                "`web.browser` needs Chromium, and this host has none. Install it, run "
                "`playwright install chromium`, or give its path as `web.browser_path`."
            )
        try:
            return await self._playwright.chromium.launch(
                executable_path=self._program,
                args=_FLAGS,
                env={name: os.environ[name] for name in _INHERITED if name in os.environ},
                proxy=through(proxy_url(self._dead_end)),
                chromium_sandbox=self._sandbox,
                handle_sigint=False,
            )
        except Error as error:
            remedy = "Check that it runs on this host, and `web.browser_path`."
            if self._sandbox:
                remedy += " Where it cannot have its sandbox, set `web.browser_sandbox: false`."
            raise UsageError(f"Chromium did not start: {brief(error)} {remedy}") from None


_chromium = cache(Chromium)


def shared_chromium(settings: WebSettings) -> Chromium:
    sandbox = settings.browser_sandbox and os.geteuid() != 0
    with _lock:
        return _chromium(find_chromium(settings), sandbox, settings.browser_slots)


def brief(error: Error) -> str:
    """Playwright's message, without the name of its method and its log."""
    line = error.message.partition("\n")[0]
    return f"{line.partition(': ')[2].removeprefix('Error: ') or line}".rstrip(".") + "."
