"""The version of an app follows its source, and the files of its project that it imports."""

import sys

import pytest

from qitos.core.errors import UsageError
from qitos.engine.catalog import Catalog

FILES = {
    "store/__init__.py": "",
    "store/app.py": "import json\nimport qitos\nfrom . import near\ndef later():\n import far\n",
    "store/near.py": "from .deep.words import WORD\n",
    "store/deep/__init__.py": "",
    "store/deep/words.py": "WORD = 1\n",
    "store/unused.py": "",
    "far.py": "",
}


@pytest.fixture
def version(tmp_path_factory, monkeypatch):
    def of(changes=None, newline="\n"):
        folder = tmp_path_factory.mktemp("project")
        for name, text in (FILES | (changes or {})).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text, newline=newline)
        monkeypatch.syspath_prepend(folder)
        try:
            return Catalog(["store.app"]).versions["store.app"]
        finally:
            for name in [one for one in sys.modules if one.partition(".")[0] == "store"]:
                del sys.modules[name]

    return of


def test_another_folder_line_ending_or_unused_file_is_the_same_version(version):
    assert version() == version(newline="\r\n") == version({"store/unused.py": "# new\n"})


@pytest.mark.parametrize("name", ["store/app.py", "store/deep/words.py", "far.py"])
def test_a_change_to_what_it_imports_is_another_version(version, name):
    assert version({name: FILES[name] + "NEW = 1\n"}) != version()


def test_what_only_a_script_runs_is_no_part_of_it(version):
    script = FILES["store/app.py"] + "\nif __name__ == '__main__':\n    print('a task')\n"
    assert version({"store/app.py": script}) == version()


def test_a_declared_version_speaks_for_every_module(tmp_path, monkeypatch):
    (tmp_path / "pinned_tools.py").write_text("import qitos\nshout = qitos.tool(lambda: 1)\n")
    (tmp_path / "pinned.py").write_text("from pinned_tools import shout\nCODE_VERSION = 3\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert Catalog(["pinned_tools", "pinned"]).versions == {"pinned": "3"}


def test_an_app_may_name_its_version(version):
    assert version({"store/app.py": "CODE_VERSION = '2.1+abc'\n"}) == "2.1+abc"
    with pytest.raises(UsageError, match=r"CODE_VERSION in store\.app"):
        version({"store/app.py": "CODE_VERSION = 'a, b'\n"})
