"""The browser's tools, as a model calls them."""

import threading
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from qitos.core.cancel import CancelToken
from qitos.core.errors import ToolError
from qitos.core.host import WebSettings
from qitos.core.messages import Image, illustrated
from qitos.core.text import shorten
from qitos.core.tool import Tool, tool
from qitos.kit.tools.documents.tables import markdown_sections
from qitos.kit.tools.paging import PagedText, phrase, within_a_page
from qitos.kit.web.addresses import refusal
from qitos.kit.web.browser.settings import find_chromium
from qitos.kit.web.tools import fetch_text, matching_lines, typed_url, web_search

if TYPE_CHECKING:
    from playwright.async_api import ElementHandle

    from qitos.kit.web.browser.tab import Tab, View

_TURN = "read_page(page={page})"
_SCROLL_TO_END = "window.scrollTo(0, document.documentElement.scrollHeight)"
_OPTIONS = "list => list.options && [...list.options].map(one => [one.label, one.value])"


class Browsing:
    """One job's tools. A job that is replayed from its journal never starts the browser."""

    def __init__(self, settings: WebSettings, cancel: CancelToken) -> None:
        find_chromium(settings)
        self._settings, self._cancel = settings, cancel
        self._tab: Tab | None = None
        self._stack = ExitStack()
        self._lock = threading.Lock()
        self._view: View | None = None
        self._document: tuple[str, PagedText] | None = None
        """A file, such as a PDF, that is being read in place of the page."""

    def tools(self) -> list[Tool]:
        own = [self.open_page, self.click, self.fill, self.select, self.go_back]
        own += [self.read_page, self.find_on_page, self.screenshot]
        return [*own, web_search] if self._settings.search else own

    def close(self) -> None:
        with self._lock:
            self._tab, stack = None, self._stack.pop_all()
        stack.close()

    def _run(self, work: Callable[["Tab"], Coroutine[Any, Any, "View"]]) -> "View":
        from qitos.kit.web.browser.chromium import shared_chromium
        from qitos.kit.web.browser.tab import Tab

        chromium = shared_chromium(self._settings)
        with self._lock:
            if (tab := self._tab) is None:
                tab = self._tab = new = Tab(chromium, self._settings)
                self._stack.callback(lambda: chromium.loop.run(new.close()))
                # On a thread, so that whoever cancels does not wait for the browser.
                closing = threading.Thread(target=self.close, daemon=True)
                self._stack.enter_context(self._cancel.on_cancel(closing.start))
        self._view = view = chromium.loop.run(work(tab), self._cancel)
        self._document = None
        return view

    def _change(self, work: Callable[["Tab"], Coroutine[Any, Any, "View"]]) -> str:
        """Run `work`. If the page changed little, return only its new lines, to save tokens."""
        before, after = self._view, self._run(work)
        if after.document:
            where = shorten(after.document, 300)
            return f"That leads to a file, which is not downloaded. Try open_page({where!r})."
        if before is None or before.url != after.url:
            return _shown(after, 1)
        old, new = before.text.split("\n"), after.text.split("\n")
        known = set(old)
        added = [line for line in new if line not in known]
        if len(added) > len(new) / 2 or (old != new and not added):
            return _shown(after, 1)
        gone = len(old) - len(new)
        changes = ["Changed on the page:", *added, *[f"({gone} lines are gone.)"] * (gone > 0)]
        lines = [*after.notes, *(changes if added else ["The page has not changed."])]
        return within_a_page(lines, "read_page() shows all of it.")

    @tool
    def open_page(self, url: str) -> str:
        """Go to a web page, or an online document or picture."""
        address = typed_url(url)
        if reason := refusal(address.scheme, address.raw_host or "", self._settings.allow):
            raise ToolError(reason)
        view = self._run(lambda tab: tab.open(str(address)))
        if not view.document:
            return _shown(view, 1)
        self._document = fetch_text(view.document)
        return self._document[1].page(1, self._document[0], _TURN)

    @tool
    def click(self, number: int) -> str:
        """Click a link, button or checkbox."""
        # `Tab.act` waits for what follows, so a slow answer is not taken for a failed click.
        return self._change(lambda tab: tab.use(number, lambda it: it.click(no_wait_after=True)))

    @tool
    def fill(self, number: int, text: str, submit: bool = False) -> str:
        """Replace the text in a field. With submit=True, press Enter after it."""

        async def type_in(field: "ElementHandle") -> None:
            await field.fill(text)
            if submit:
                await field.press("Enter", no_wait_after=True)

        return self._change(lambda tab: tab.use(number, type_in))

    @tool
    def select(self, number: int, option: str) -> str:
        """Choose an option of a list."""

        async def choose(element: "ElementHandle") -> None:
            options = await element.evaluate(_OPTIONS)
            if not options:
                raise ToolError(f"Element {number} is no list with options. Try click.")
            for side in (0, 1):
                names = [_folded(one[side]) for one in options]
                if _folded(option) in names:
                    await element.select_option(index=names.index(_folded(option)))
                    return
            labels = shorten(", ".join(label for label, _ in options), 1000)
            raise ToolError(f"There is no option {option!r}. Choose from: {labels}.")

        return self._change(lambda tab: tab.use(number, choose))

    @tool
    def go_back(self) -> str:
        """Return to the page before this one."""
        if self._document and self._view and self._view.url != self._view.document:
            return _shown(self._look(), 1)  # A download leaves the browser where it was.
        return _shown(self._run(lambda tab: tab.back()), 1)

    @tool
    def read_page(self, page: int = 1) -> str:
        """Read the open web page as it is now. A long one has further pages."""
        if self._document:
            return self._document[1].page(page, self._document[0], _TURN)
        return _shown(self._look(scroll=page > 1), page)

    @tool
    def find_on_page(self, text: str) -> str:
        """Find the lines of the open web page that contain the text."""
        wanted = phrase(text)
        if self._document:
            return matching_lines(*self._document, wanted)
        view = self._look()
        return matching_lines(view.url, _paged(view), wanted)

    @tool
    def screenshot(self, scroll: float = 0) -> str:
        """See the window as an image. scroll=1 first moves a screen down, and -1 up."""
        if self._document:
            raise ToolError("A file is open, not a web page. read_page shows it.")
        view = self._run(lambda tab: tab.screenshot(scroll))
        text = "\n".join([shorten(view.url, 300), *view.notes])
        return illustrated(text, Image.of(view.picture, "screenshot"))

    def _look(self, scroll: bool = False) -> "View":
        """Some pages load more only when they are scrolled."""
        script = _SCROLL_TO_END if scroll else "null"
        return self._run(lambda tab: tab.act(lambda page: page.evaluate(script)))


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _paged(view: "View") -> PagedText:
    return PagedText(markdown_sections(view.text))


def _shown(view: "View", page: int) -> str:
    return "\n".join([*view.notes, _paged(view).page(page, shorten(view.url, 300), _TURN)])
