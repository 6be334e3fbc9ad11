"""Checks that this host has what `web.browser` needs."""

import os
import shutil
from importlib.util import find_spec

from qitos.core.errors import UsageError
from qitos.core.host import WebSettings
from qitos.kit.tools.documents.source import missing_extra

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")


def find_chromium(settings: WebSettings) -> str | None:
    """The program's path, or None for Playwright's own. A missing one ends the run."""
    if not find_spec("playwright"):
        raise UsageError(str(missing_extra("browser", "The setting `web.browser`")))
    if not settings.browser_path:
        return next(filter(None, map(shutil.which, _PROGRAMS)), None)
    if found := shutil.which(os.path.expanduser(settings.browser_path)):
        return found
    raise UsageError(f"`web.browser_path` is {settings.browser_path}, which is no program here.")
