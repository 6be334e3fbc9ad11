import re
import sys
import zlib
from datetime import date

import pytest

from qitos.core.errors import ToolError
from qitos.core.options import RunOptions
from qitos.engine.inline import inline_runtime
from qitos.kit.tools import FILE_TOOLS, list_files, read_file, search_files
from qitos.kit.tools.paging import PageCache, PagedText
from support.documents import archive, docx, pdf, run, table, words, xlsx

SMALL = RunOptions(profile="small")


def pages(name, data):
    with inline_runtime(files={name: data}, options=SMALL):
        count = int(re.match(r".*, page 1 of (\d+)\n", read_file(name))[1])
        read = [read_file(name, page).partition("\n")[2] for page in range(1, count + 1)]
    cut = [page.rpartition("\n") for page in read[:-1]]
    assert all(hint.startswith(f"[More with page={n},") for n, (*_, hint) in enumerate(cut, 2))
    return [*(text for text, *_ in cut), read[-1]]


def test_the_tools_have_short_descriptions():
    assert [each.name for each in FILE_TOOLS] == ["list_files", "read_file", "search_files"]
    assert all(0 < len(each.description) < 100 for each in FILE_TOOLS)


def test_listing_sums_up_folders_only_when_there_are_many_files():
    files = {"a.txt": b"abc", "src/b.py": b"", "src2/c.py": b""}
    with inline_runtime(files=files):
        assert list_files("./src/").splitlines()[1:] == ["src/b.py (0 bytes)"]
        assert "src2/c.py" in list_files()
    with inline_runtime(files=files | {f"src/deep/{n}": b"" for n in range(150)}):
        assert list_files().splitlines()[1:] == [
            "src/ (151 files)",
            "src2/ (1 files)",
            "a.txt (3 bytes)",
        ]
        assert "src/deep/ (150 files)" in list_files("src")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["src"], "is a folder"),
        (["Notes.txt"], "Did you mean 'src/notes.txt'"),
        (["../other.txt"], "no file or folder"),
        (["src/notes.txt", 2], "pages 1 to 1"),
        (["src/notes.txt", 0], "pages 1 to 1"),
    ],
)
def test_mistakes_get_a_hint(arguments, message):
    with inline_runtime(files={"src/notes.txt": b"x"}), pytest.raises(ToolError, match=message):
        read_file(*arguments)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(encoding):
    assert pages("a.txt", "Café;5 €\r\n5°C ½".encode(encoding)) == ["Café;5 €\n5°C ½"]


def test_pages_end_at_line_ends_and_lose_nothing():
    text = "\n".join(f"line {n}" for n in range(2000))
    read = pages("a.log", text.encode())
    assert "\n".join(read) == text
    assert max(map(len, read)) <= 4000
    assert "".join(pages("a.json", b"x" * 9000)) == "x" * 9000
    assert pages("empty.csv", b"") == ["(empty)"]


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize("title", ["", "Sales, 2024\n\n"])
def test_later_pages_of_a_table_show_its_header(delimiter, title):
    rows = ["id|name|price", *(f'{n:05}||"1,5"' for n in range(900))]
    top = title + rows[0].replace("|", delimiter)
    read = pages("A.CSV", (title + "\n".join(rows).replace("|", delimiter)).encode())
    assert len(read) > 2
    assert all(page.startswith(f"{top}\n[...]\n0") for page in read[1:])


def test_a_header_of_two_rows_and_a_stray_nul():
    top = "Details,,Values\nid,name,price\n"
    first, second = pages("a.csv", (top + "1,a\0b,3\n" + "2,name,4\n" * 500).encode())
    assert first.startswith(f"{top}1,a\0b,3\n")
    assert second.startswith(f"{top}[...]\n")


def test_a_workbook_reads_as_it_was_saved():
    sheets = {
        "Sales": [
            ["Report"],
            [],
            ["code", "zip", "note", "share", "day", "sum", "paid", "twice"],
            ["007", 501, None, 0.075, date(2024, 2, 1), 0.1 + 0.2, True, "=F4*2"],
        ],
        "Other": [["NA", "a, b", 12]],
    }
    assert pages("Book.XLSX", xlsx(sheets, {"B4": "00000", "D4": "0.0%"})) == [
        "## Sheet: Sales\nReport\ncode,zip,note,share,day,sum,paid,twice\n"
        '007,00501,,7.5%,2024-02-01,0.3,TRUE,=F4*2\n\n## Sheet: Other\nNA,"a, b",12'
    ]


def test_each_sheet_repeats_its_own_header():
    rows = [[n, "some words"] for n in range(400)]
    read = pages("a.xlsx", xlsx({"A": [["a", "b"], *rows], "B": [["c", "d"], *rows]}))
    assert read[1].startswith("## Sheet: A\na,b\n[...]\n")
    assert read[-1].startswith("## Sheet: B\nc,d\n[...]\n")


def test_pdf_and_docx():
    assert pages("a.PDF", pdf(b"BT /F 12 Tf 50 700 Td (Total: 0042) Tj ET")) == ["Total: 0042"]
    rows = [["id", "name"], *([f"{n:03}", "some words"] for n in range(250))]
    first, second = pages("a.docx", docx(f"<w:p>{run('max_size is 2*3')}</w:p>{table(rows)}"))
    assert first.startswith("max_size is 2*3\n")
    assert "| 007 | some words |" in first
    assert "| id | name |\n[...]" in second


LOCK = b"/ID[(a)(a)]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O(%s)/U(%s)>>" % (b"o" * 32, b"u" * 32)


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.png", lambda: b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "damaged"),
        ("a.bin", lambda: bytes(9), "binary"),
        ("a.zip", lambda: b"PK", "damaged"),
        ("a.pptx", lambda: archive({"x": "y"}), "damaged"),
        ("a.pdf", lambda: b"not a PDF", "damaged"),
        ("a.docx", lambda: docx("")[:-30], "damaged"),
        ("a.xlsx", lambda: archive({"x": "y"}), "damaged"),
        ("a.pdf", lambda: pdf(b""), "blank"),
        ("a.pdf", lambda: pdf(b"", trailer=LOCK), "password"),
        ("a.xlsx", lambda: b"\xd0\xcf\x11\xe0" + bytes(99), "password"),
        ("a.docx", lambda: archive({"word/document.xml": bytes(65 << 20)}), "expands"),
        (
            "a.pdf",
            lambda: pdf(zlib.compress(bytes(65 << 20), 1), filter_entry=b"/Filter/Fl"),
            "expands",
        ),
    ],
)
def test_unreadable_files_say_why(name, make, message):
    with pytest.raises(ToolError, match=f"^{name} .*{message}"):
        pages(name, make())


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "markitdown", None)
    with pytest.raises(ToolError, match=re.escape('pip install ".[documents]"')):
        pages("a.pdf", pdf(words("never read before")))


def test_search_gives_the_line_of_a_text_and_the_page_of_a_document():
    files = {
        "a.txt": b"filler\n" * 1000 + b"The Total (net)\ndue is 5\n",
        "b/c.xlsx": xlsx({"S": [["total (NET) due", 7]]}),
        "b/d.bin": b"\0total",
    }
    with inline_runtime(files=files, options=SMALL):
        _, first, second = search_files("total (net) due").splitlines()
        assert first == "a.txt:1001: The Total (net) due is 5"
        assert second == "b/c.xlsx, page 1: total (NET) due,7"
        assert "Not searched: b/d.bin is a binary file" in search_files("total", "b/d.bin")
        assert "The Total" in read_file("a.txt", 2)
        assert "No line contains it" in search_files("filler", "b")
        assert "Stopped after 500 matches" in search_files("filler", "a.txt", page=3)
        with pytest.raises(ToolError, match="Give the text"):
            search_files(" ")


def test_the_cache_forgets_the_text_used_longest_ago():
    cache, reads = PageCache(max_characters=10), []
    for key in "abacab":
        cache.get(key, lambda key=key: reads.append(key) or PagedText.of_lines([key * 5]))
    assert reads == list("abcb")
