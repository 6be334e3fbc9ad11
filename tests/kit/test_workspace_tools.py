"""Reading, searching and editing a project, as a model does."""

import re

import pytest

from qitos.core.errors import ToolError
from qitos.core.options import RunOptions
from qitos.kit.listing import file_listing
from qitos.kit.tools import (
    edit_file,
    list_files,
    read_file,
    run_python,
    run_shell,
    search_files,
    searching,
    write_file,
)
from qitos.testing import inline_runtime

SMALL = RunOptions(profile="small")


def after(content, change, *arguments):
    with inline_runtime(files={"f": content}) as root:
        change("f", *arguments)
        return root.files.read("f")


def test_lines_are_numbered_as_by_grep():
    text = "one\f1\r\ntwo\u20282\x85\nthree\r3\nfour\n"
    with inline_runtime(files={"f.py": text}):
        assert read_file("f.py", start_line=4) == "f.py, lines 4-4 of 4\n4\tfour"
        assert read_file("f.py", end_line=1) == "f.py, lines 1-1 of 4\n1\tone\f1"
        assert read_file("f.py", start_line=3, end_line=99).endswith("3\tthree\r3\n4\tfour")
        assert search_files("four").endswith("f.py:4: four")
        assert search_files("^f.ur$", regex=True).endswith("f.py:4: four")
        assert edit_file("f.py", "four", "4").endswith("at line 4.")
        with pytest.raises(ToolError, match="lines 1 to 4"):
            read_file("f.py", start_line=5)
        with pytest.raises(ToolError, match="end_line is before"):
            read_file("f.py", start_line=3, end_line=2)


def test_following_the_hints_reads_every_line_once():
    lines = [f"line {n}" for n in range(1, 2000)]
    with inline_runtime(files={"f": "\n".join(lines), "wide": "a\n" + "x" * 9000}, options=SMALL):
        read, more = [], ["", "1"]
        while more:
            shown = read_file("f", start_line=int(more[1]))
            read += re.findall(r"^\d+\t(.*)", shown, re.M)
            more = re.search(r"More with start_line=(\d+)", shown)
        assert read == lines
        next_line = re.search(r"start_line=(\d+)", read_file("f"))[1]
        assert read_file("f", 2).splitlines()[1] == f"line {next_line}"
        assert read_file("wide", start_line=2).endswith("from page=2 on.]")


def test_a_regex_matches_within_lines_and_skips_binary_files():
    files = {"a.py": "\n\n  def f():\nDEF g\n", "d/b.txt": "def h", "c.bin": b"\0\0def "}
    with inline_runtime(files=files):
        found = search_files(r"^\s*def \w", regex=True).splitlines()[1:]
        assert found == ["a.py:3: def f():", "d/b.txt:1: def h"]
        assert search_files("def", "**/*.txt").splitlines()[1:] == ["d/b.txt:1: def h"]
        assert len(search_files("x*", "a.py", regex=True).splitlines()[1:]) == 4


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("f(", "Bad regex"), ("(a|aa)+$", "too long"), ("((a{999}){999}){999}", "too large")],
)
def test_a_bad_regex_gets_a_message(pattern, message, monkeypatch):
    monkeypatch.setattr(searching, "MAX_LINE_SECONDS", 0.05)
    with inline_runtime(files={"f": "a" * 200 + "!"}), pytest.raises(ToolError, match=message):
        search_files(pattern, regex=True)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("", "cp1252"), *(("\ufeff", f"utf-{n}") for n in ("8", "16le", "16be"))],
)
def test_edits_keep_the_encoding_and_line_ends(mark, encoding, end):
    def saved(text):
        return (mark + text.replace("\n", end)).encode(encoding)

    before, wanted = saved("é = 1\nb = 2\nc €\n"), saved("é = 1\nb = \\1\nü\nc €\n")
    assert after(before, edit_file, "1\nb = 2", "1\nb = \\1\nü") == wanted
    assert after(before, write_file, "é = 1\nb = \\1\nü\nc €\n") == wanted


def test_untouched_lines_stay_byte_for_byte():
    before = b"a\r\nb\n\x81\xff\r\nc\nd\r\ne"
    assert after(before, edit_file, "a\nb\n", "a\nB\n") == before.replace(b"b", b"B")
    assert after(before, edit_file, "c\nd", "c\nd2") == before.replace(b"d", b"d2")
    assert after(before, write_file, "new\na\nb\n\x81\xff\nc\nd\ne") == b"new\r\n" + before
    assert after(b"x\r\nx\nx", edit_file, "x", "y", True) == b"y\r\ny\ny"
    assert after(b"a\n", write_file, "a\r\n") == b"a\r\n"


def test_a_character_that_the_encoding_lacks_is_refused():
    with pytest.raises(ToolError, match="windows-1252, which cannot hold '→'"):
        after(b"caf\xe9", edit_file, "caf", "→")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x = 1", "y", "2 times in f, at lines 2, 4"),
        ("aa", "b", "2 times"),
        (
            "def f():\n    x = 1",
            "y",
            "At line 1 this differs .* whitespace:\ndef f\\(\\):\n\tx = 1",
        ),
        ("3\treturn total", "y", "Leave out the line numbers"),
        ("return totals", "y", "closest is line 3: 'return total'"),
        ("return sum", "return total", "already made"),
        ("return total\ndef f():", "y", "not together"),
        ("", "y", "old is empty"),
        ("def", "def", "the same"),
    ],
)
def test_a_failed_edit_says_why(old, new, message):
    with pytest.raises(ToolError, match=message):
        after("def f():\n\tx = 1\nreturn total\nx = 1\naaa", edit_file, old, new)


def test_edits_keep_modes_and_go_through_links(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/run").write_text("echo 1\n")
    (tmp_path / "bin/run").chmod(0o755)
    (tmp_path / "run").symlink_to("bin/run")
    (tmp_path / "tools").symlink_to("bin")
    with inline_runtime(files=[f"{tmp_path}/."]) as root:
        given = root.files
        write_file("run", "echo 2\n")
        edit_file("tools/run", "2", "3")
        assert root.files.changed_since(given) == ["bin/run"]
        assert run_shell("./run; readlink tools") == "3\nbin\n"
        assert "tools -> bin" in list_files()
        assert search_files("echo").splitlines()[1:] == ["bin/run:1: echo 3"]


@pytest.mark.parametrize(
    ("run", "code"), [(run_shell, "sleep 100"), (run_python, "import time; time.sleep(100)")]
)
def test_a_call_sets_its_own_time_limit(run, code):
    with inline_runtime(), pytest.raises(ToolError, match=r"time limit of 0\.2 s"):
        run(code, 0.2)


def tree(paths, options=None):
    with inline_runtime(files=dict.fromkeys(paths, ""), options=options):
        return file_listing()


def test_a_small_project_is_listed_whole():
    assert tree([]) == ""
    assert (
        tree(["a.txt", "b.txt", "src/p/x.py", "src/p/y.py"]) == "a.txt, b.txt\nsrc/p/: x.py, y.py"
    )


def test_a_big_project_shows_source_before_docs():
    paths = [
        f"{top}/part{n}/file{m}.py" for top in ("docs", "pkg") for n in range(10) for m in range(7)
    ]
    shown = tree([*paths, "setup.py"], SMALL)
    assert len(shown) <= 1000
    assert "pkg/part9/: file0.py" in shown
    assert "docs/part0/:" not in shown
    assert "list_files" in shown.splitlines()[-1]


@pytest.mark.parametrize("name", ["{}.txt", "{}/x", "x" * 250 + "{}"])
def test_a_tree_fits_whatever_the_shape(name):
    shown = tree(map(name.format, range(2000)), RunOptions(sizes={"tree": 200}))
    assert len(shown) <= 200
    assert "... (" in shown
