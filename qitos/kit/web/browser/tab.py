"""One job's part of the browser: its cookies, its pages and their numbered elements."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from playwright import async_api as playwright
from playwright.async_api import ElementHandle, Error, Frame, Page
from pydantic import BaseModel, ValidationError

from qitos.core.errors import ToolError
from qitos.core.host import WebSettings
from qitos.core.text import shorten
from qitos.kit.web.browser.chromium import Chromium, brief, through
from qitos.kit.web.browser.proxy import Proxy

_VIEW = Path(__file__).with_name("view.js").read_text()
_FIND = "number => window[Symbol.for('qitos')]?.elements.get(number)?.deref()"
_SCROLL = "screens => scrollBy({top: screens * innerHeight, behavior: 'instant'})"
_POSITION = """`Shown: pixels ${Math.round(scrollY)} to ${Math.round(scrollY) + innerHeight} \
of ${document.documentElement.scrollHeight}, from the top.`"""
_QUIET_SECONDS = 0.25
_SETTLE_SECONDS = 5
_ELEMENT_SECONDS = 5
_FRAME_SECONDS = 3
_MAX_PAGES = 5
_MAX_FRAMES = 10
_MAX_NOTES = 5
_NOT_SENT_AGAIN = "That page answered a form, which is not sent again. Go back once more."
_NO_PAGE = (
    "No page is open, so nothing was done now. Use open_page. If you had a page, it was lost "
    "with what you typed, and your last action may have taken effect: check that before you "
    "submit a form again."
)


class _FrameText(BaseModel):
    """What view.js returns. It runs among the page's own scripts, so it is not trusted."""

    text: str
    shown: list[int]
    title: str
    type: str


@dataclass
class View:
    url: str
    text: str
    notes: list[str] = field(default_factory=list)
    document: str | None = None
    """The address of a file that the browser was led to, and does not show."""
    picture: bytes = b""


async def _discard(page: Page) -> None:
    with suppress(Error):
        await page.close()


class Tab:
    """Its methods run on the browser's event loop."""

    def __init__(self, chromium: Chromium, settings: WebSettings) -> None:
        self._chromium, self._settings = chromium, settings
        self._stack = AsyncExitStack()
        self._changing = asyncio.Lock()
        self._context: playwright.BrowserContext | None = None
        self._frames: dict[int, Frame] = {}
        # Numbers are never used again, so one from an earlier page cannot hit another element.
        self._next_number = 1
        self._loading: set[playwright.Request] = set()
        self._notes: list[str] = []
        self._download: str | None = None

    async def close(self) -> None:
        async with self._changing:
            await self._release()

    async def _release(self) -> None:
        self._context = None
        with suppress(Error):
            await asyncio.shield(self._stack.pop_all().aclose())

    async def open(self, url: str) -> View:
        if not (self._context and self._context.browser and self._context.browser.is_connected()):
            await self.close()
            async with self._changing:
                try:
                    await self._begin()
                except BaseException:
                    await self._release()
                    raise
        assert self._context

        async def go(page: Page) -> None:
            try:
                await page.goto(url, wait_until="domcontentloaded")
            except Error as error:
                if "Download is starting" not in error.message:
                    raise
                self._download = url

        if not self._context.pages:
            await self._context.new_page()
        return await self.act(go)

    async def _begin(self) -> None:
        await self._stack.enter_async_context(self._chromium.slots)
        browser = await self._chromium.browser()
        proxy = Proxy(self._settings.allow, self._note)
        url = await proxy.start()
        self._stack.callback(proxy.close)
        making = asyncio.create_task(
            browser.new_context(proxy=through(url), accept_downloads=False, service_workers="block")
        )

        async def dispose() -> None:
            await (await making).close()

        self._stack.push_async_callback(dispose)  # Also if the job is cancelled meanwhile.
        context = self._context = await asyncio.shield(making)
        context.set_default_timeout(_ELEMENT_SECONDS * 1000)
        context.set_default_navigation_timeout(0)  # `act` has the deadline.
        context.on("page", self._watch)
        context.on("dialog", self._confirm)
        context.on("response", self._check_status)
        context.on("request", lambda request: self._loading.add(request))
        context.on("requestfinished", lambda request: self._loading.discard(request))
        context.on("requestfailed", lambda request: self._loading.discard(request))

    def _note(self, text: str) -> None:
        if (text := shorten(text, 400)) not in self._notes and len(self._notes) < _MAX_NOTES:
            self._notes.append(text)

    async def _watch(self, page: Page) -> None:
        page.on("download", lambda download: setattr(self, "_download", download.url))
        page.on("crash", _discard)
        page.on("filechooser", lambda _: self._note("Files cannot be uploaded."))
        if len(page.context.pages) > _MAX_PAGES:
            await _discard(page.context.pages[0])

    async def _confirm(self, dialog: playwright.Dialog) -> None:
        self._note(f"A dialog was answered with OK: {dialog.message}")
        with suppress(Error):
            await dialog.accept(dialog.default_value)

    def _check_status(self, response: playwright.Response) -> None:
        if response.status >= 400 and response.request.is_navigation_request():
            self._note(f"{response.url} answered with HTTP status {response.status}.")

    def _page(self) -> Page:
        """The newest page."""
        if not (self._context and self._context.pages):
            raise ToolError(_NO_PAGE)
        return self._context.pages[-1]

    async def act(self, action: Callable[[Page], Awaitable[object]]) -> View:
        """Do something on the page, and read it once it has stopped changing."""
        page = self._page()
        self._loading.clear()
        try:
            async with asyncio.timeout(self._settings.timeout):
                try:
                    await action(page)
                except Error:
                    # An error page that loads late would abort the next action.
                    await self._settled()
                    raise
                view = await self._settled()
        except TimeoutError:
            await _discard(self._page())  # Its script may be in an endless loop.
            raise ToolError(
                f"The page did not respond within {self._settings.timeout:g} seconds, and was "
                "closed. The action may have taken effect."
            ) from None
        except Error as error:
            cause = _NOT_SENT_AGAIN if "ERR_CACHE_MISS" in error.message else brief(error)
            raise ToolError(" ".join([cause, *self._notes])) from None
        finally:
            notes, download, self._notes, self._download = self._notes, self._download, [], None
        if view.url.startswith("chrome-error:") and not download:
            raise ToolError(" ".join(["The page could not be loaded.", *notes]))
        return View(view.url, view.text, notes, download or view.document)

    async def _settled(self) -> View:
        deadline = time.monotonic() + min(_SETTLE_SECONDS, self._settings.timeout / 2)
        earlier = None
        while True:
            view = None
            with suppress(Error):  # The page is navigating.
                view = await self._read(self._page())
            if view and view == earlier and not self._loading:
                return view
            if view and time.monotonic() > deadline:
                self._note("The page is still loading or changing. read_page shows it again.")
                return view
            earlier = None if self._loading else view
            await asyncio.sleep(_QUIET_SECONDS)

    async def _read(self, page: Page) -> View:
        self._frames = {}
        main = await self._read_frame(page.main_frame)
        parts = [f"Title: {main.title}" if main.title else "", main.text]
        for frame in page.frames[1 : 1 + _MAX_FRAMES]:
            if frame.url and not frame.url.startswith("chrome-"):
                with suppress(Error, TimeoutError, ToolError):  # Skip a broken frame.
                    parts.append(await asyncio.wait_for(self._inner_text(frame), _FRAME_SECONDS))
        is_file = main.type == "application/pdf" or (
            main.type.startswith("image/") and main.type != "image/svg+xml"
        )
        document = page.url if is_file else None
        return View(page.url, "\n".join(filter(None, parts)), document=document)

    async def _inner_text(self, frame: Frame) -> str:
        visible = await (await frame.frame_element()).is_visible()
        text = (await self._read_frame(frame)).text if visible else ""
        return text and f"## In a frame\n{text}"

    async def _read_frame(self, frame: Frame) -> _FrameText:
        try:
            read = _FrameText.model_validate(await frame.evaluate(_VIEW, self._next_number))
        except ValidationError:
            raise ToolError("The page's scripts keep it from being read.") from None
        self._frames |= dict.fromkeys(read.shown, frame)
        self._next_number = max(self._next_number, max(read.shown, default=0) + 1)
        return read

    async def use(self, number: int, action: Callable[[ElementHandle], Awaitable[object]]) -> View:
        async def on_element(page: Page) -> None:
            frame = self._frames.get(number)
            element = frame and (await frame.evaluate_handle(_FIND, number)).as_element()
            if not element:
                raise ToolError(f"The page has no element {number}. See it again with read_page.")
            try:
                await action(element)
            except playwright.TimeoutError:
                raise ToolError(
                    f"Element {number} is disabled, hidden or covered, or the page is busy. "
                    "See with read_page whether anything happened."
                ) from None

        return await self.act(on_element)

    async def screenshot(self, scroll: float) -> View:
        """Scroll by so many heights of the window, and take its picture once it has settled."""
        view = await self.act(lambda page: page.evaluate(_SCROLL, scroll))
        try:
            async with asyncio.timeout(self._settings.timeout):
                view.notes.append(shorten(str(await self._page().evaluate(_POSITION)), 100))
                view.picture = await self._page().screenshot(timeout=0)
        except TimeoutError:
            raise ToolError("The page is too busy for a screenshot. Try read_page.") from None
        except Error as error:
            raise ToolError(brief(error)) from None
        return view

    async def back(self) -> View:
        async def go(page: Page) -> None:
            session = await page.context.new_cdp_session(page)
            history = await session.send("Page.getNavigationHistory")
            await session.detach()
            earlier = history["entries"][: history["currentIndex"]]
            if earlier and earlier[-1]["url"] != "about:blank":
                await page.go_back(wait_until="commit")
            elif len(page.context.pages) > 1:
                await page.close()
            else:
                raise ToolError("There is no earlier page.")

        return await self.act(go)
