"""A ZIP is read like a folder."""

import zipfile

import pytest

from qitos.core.errors import ToolError
from qitos.kit.tools import read_file, search_files
from qitos.testing import inline_runtime
from support.documents import SCAN, archive, pdf, picture, xlsx

MEMBERS = {
    "dir/": "",
    "dir/a.csv": "city\nUppsala\n",
    "dir\\b.xlsx": xlsx({"S": [["Uppsala", 7]]}),
    "./cafe\u0301.png": picture(),
    "inner.zip": archive({"c.txt": "deep", "d.pdf": pdf(SCAN)}),
    "__MACOSX/._a": "\0",
}


def test_its_listing_names_paths_that_can_be_read():
    with inline_runtime(files={"x/A.ZIP": archive(MEMBERS)}):
        paths = [line.split(" (")[0] for line in read_file("x/A.ZIP").splitlines()[2:]]
        names = ["dir/a.csv", "dir/b.xlsx", "café.png", "inner.zip"]
        assert paths == [f"x/A.ZIP/{name}" for name in names]
        text, sheet, shown, inner = map(read_file, paths)
        (image,) = shown.images
        assert text.endswith("city\nUppsala")
        assert sheet.endswith("Uppsala,7")
        assert image.data == picture()
        assert "x/A.ZIP/inner.zip/c.txt (4 bytes)" in inner
        assert read_file("x/A.ZIP/inner.zip/c.txt", start_line=1).endswith("1\tdeep")
        assert read_file("x/A.ZIP/inner.zip/d.pdf").images[0].name.endswith("d.pdf, page 1 of 1")
        assert "2 files" in read_file("x/A.ZIP/dir/")
        with pytest.raises(ToolError, match=r"holds no 'dir/z'\. Read x/A\.ZIP"):
            read_file("x/A.ZIP/dir/z")


def test_a_folder_may_be_named_like_an_archive():
    with inline_runtime(files={"a.zip/b.txt": "plain"}):
        assert read_file("a.zip/b.txt").endswith("plain")


def test_search_looks_inside():
    with inline_runtime(files={"a.zip": archive(MEMBERS)}):
        found = ["a.zip/dir/a.csv:2: Uppsala", "a.zip/dir/b.xlsx, page 1: Uppsala,7"]
        *lines, last = search_files("uppsala").splitlines()[1:]
        assert lines == found == search_files("uppsala", "a.zip/dir").splitlines()[1:]
        assert last.startswith("Not searched: a.zip/inner.zip")
        assert search_files("uppsala", "a.zip/*.csv").splitlines()[1:] == found[:1]
        assert search_files("deep", "a.zip/inner.zip/c.txt").endswith("c.txt:1: deep")


def with_field(data, offset, value):
    """Change the first member's entry in the archive's directory."""
    at = data.index(b"PK\x01\x02") + offset
    return data[:at] + value + data[at + len(value) :]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: archive({"a": bytes(65 << 20)}), "expands"),
        (lambda: with_field(archive({"a": bytes(65 << 20)}), 24, b"\x09\0\0\0"), "damaged"),
        (lambda: with_field(archive({"a": "x"}), 8, b"\x01"), "password"),
        (lambda: archive({"a": "x"}, zipfile.ZIP_BZIP2), "Unpack it with code"),
    ],
)
def test_a_member_that_cannot_be_read_says_why(make, message):
    with inline_runtime(files={"z.zip": make()}):
        assert "z.zip/a (" in read_file("z.zip")
        assert message in search_files("x")
        with pytest.raises(ToolError, match=message):
            read_file("z.zip/a")
