"""Every Python block in README.md and docs/ runs, and every relative link resolves.

How a page is run:
- Its blocks run in order, as one module, in an empty folder. A block inside an HTML comment runs
  too, so a page can set up what its reader need not see.
- A block whose first line is `# name.py` is saved as that file and imported instead.
- QITOS_MODEL and OPENAI_BASE_URL name a scripted endpoint that gives every role a plain, agreeable
  reply (`support.agreeable`). Any quoted "http(s)://.../v1" is replaced by its URL.
- Any quoted "redis://..." is replaced by the URL of a FakeCluster with workers and an orchestrator.
  It starts at the first block that has one, and its apps are what earlier blocks defined.
- A function named `test_...` is called, with the pytest fixtures that it names.
"""

import importlib
import inspect
import re
import sys
import textwrap
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote

import pytest

from qitos.models import OpenAICompatibleModel
from qitos.testing import FakeCluster, ScriptedEndpoint
from support.agreeable import reply_to

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^[ \t]*(?P<fence>`{3,})(?P<kind>\w*).*\n(?P<code>(?s:.*?))^[ \t]*\1$", re.M)
LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)|^\[[^]]+\]: +(\S+)", re.M)
MODEL_URL = re.compile(r"""(["'])https?://[^"'\s]+/v1/?\1""")
REDIS_URL = re.compile(r"""(["'])rediss?://[^"'\s]*\1""")


def python_blocks(page):
    """Each block's code, and the number of lines above it."""
    text = page.read_text()
    return [
        (textwrap.dedent(found["code"]), text.count("\n", 0, found.start("code")))
        for found in FENCE.finditer(text)
        if found["kind"].lower() in ("python", "python3", "py")
    ]


@pytest.fixture
def run_page(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run(page):
        endpoint = stack.enter_context(ScriptedEndpoint({"*": reply_to}))
        monkeypatch.setenv("QITOS_MODEL", "scripted")
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        module = ModuleType("docs_page")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        apps, cluster = [module], None
        for code, above in python_blocks(page):
            code = MODEL_URL.sub(repr(endpoint.url), code)
            if REDIS_URL.search(code):
                cluster = cluster or stack.enter_context(FakeCluster(OpenAICompatibleModel(), apps))
                code = REDIS_URL.sub(repr(cluster.url), code)
            if file := re.match(r"# (\w+)\.py\n", code):
                Path(f"{file[1]}.py").write_text(code)
                importlib.invalidate_caches()
                stack.callback(sys.modules.pop, file[1], None)
                apps.append(importlib.import_module(file[1]))
            else:
                exec(compile("\n" * above + code, str(page), "exec"), vars(module))
        for name, test in [item for app in apps for item in vars(app).items()]:
            if name.startswith("test_") and inspect.isfunction(test):
                test(*map(request.getfixturevalue, inspect.signature(test).parameters))

    with ExitStack() as stack:
        yield run


def anchors(page):
    headings = re.findall(r"^#+ +(.*)", FENCE.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", one.strip().lower()).replace(" ", "-") for one in headings}


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))
    broken = []
    for link in map("".join, LINK.findall(prose)):
        if not re.match(r"\w+:", link):
            path, _, anchor = unquote(link).partition("#")
            target = page.parent / path if path else page
            has_headings = anchor and target.suffix == ".md"
            if not target.exists() or (has_headings and anchor not in anchors(target)):
                broken.append(link)
    return broken


def named(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=named)
def test_the_examples_run(page, run_page):
    run_page(page)


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("templates/*/*.md"))], ids=named)
def test_relative_links_resolve(page):
    assert broken_links(page) == []


@pytest.mark.parametrize(
    "block",
    [
        "```python\n1 / 0\n```",
        "- In a list:\n  ```py\n  1 / 0\n  ```",
        "```python\n# saved.py\n1 / 0\n```",
        "```python\ndef test_it(tmp_path):\n    1 / 0\n```",
    ],
)
def test_a_broken_example_is_caught(block, run_page, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```sh\nls\n```\n\n{block}\n")
    with pytest.raises(ZeroDivisionError):
        run_page(page)


def test_a_broken_link_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`: c\n[1](page.md#a-b-c) [2](gone.md) [3](#gone) `f[0](x)` [4](ftp:x)")
    assert broken_links(page) == ["gone.md", "#gone"]
