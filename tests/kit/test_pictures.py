"""Pictures and scans reach a model as images."""

from concurrent.futures import ThreadPoolExecutor

import PIL.Image
import pytest

from qitos.core.errors import ToolError
from qitos.engine.workspace import Workspace
from qitos.kit.tools import read_file, search_files
from qitos.kit.tools.documents import pictures_of
from qitos.testing import inline_runtime
from support.documents import SCAN, color_of, pdf, picture, saved, words

RED, BLUE = (1, 0, 0), (0, 0, 1)


def read(name, data, part="", **arguments):
    with inline_runtime(files={name: data}):
        return read_file(name + part, **arguments)


@pytest.mark.parametrize("name", ["a.PNG", "a.jpeg", "a.JPG", "a.gif", "a.webp", "a.bmp", "a.Tif"])
def test_a_picture_is_an_image(name):
    data = picture(PIL.Image.registered_extensions()[name[1:].lower()])
    text = read(name, data)
    (image,) = text.images
    assert "60 x 80 pixels" in text
    assert (image.name, image.data) == (name, data)


def test_an_svg_is_text():
    assert read("a.svg", b"<svg/>") == "a.svg, page 1 of 1\n<svg/>"


def test_a_huge_picture_is_refused():
    with pytest.raises(ToolError, match="more than 80,000,000 pixels"):
        read("a.png", saved(PIL.Image.new("1", (9000, 9000)).save, "PNG"))


def test_a_tiff_gives_each_of_its_pages():
    deep = PIL.Image.new("I;16", (9, 9), 1000)
    deep.putpixel((0, 0), 60_000)
    more = [PIL.Image.new("RGB", (9, 9), "blue")] * 3 + [deep]
    data = picture("TIFF", save_all=True, append_images=more)
    text = read("a.tiff", data)
    assert list(map(color_of, text.images)) == [RED, BLUE, BLUE, BLUE]
    assert "More with page=2" in text
    assert color_of(read("a.tiff", data, page=2).images[0]) == (0, 0, 0)


@pytest.mark.parametrize(
    "scan",
    [
        SCAN,
        SCAN + words("Received 3 May. Page 2"),
        SCAN.replace(b"/I", b"/Form") + words("2"),
        b"1 0 0 rg 200 300 200 200 re f",
    ],
)
def test_a_pdf_shows_its_text_and_its_scan_in_order(scan):
    text = read("a.pdf", pdf(words("First"), scan, b"", words("Last")))
    (image,) = text.images
    assert text.index("First") < text.index("page 2 of 4 is a scan") < text.index("Last")
    assert (image.name, color_of(image)) == ("a.pdf, page 2 of 4", RED)


def test_a_long_scan_comes_a_few_pages_at_a_time():
    with inline_runtime(files={"a.pdf": pdf(*[SCAN] * 9)}):
        shown = [read_file("a.pdf", page).images for page in (1, 2, 3)]
        text = read_file("a.pdf", start_line=3)
    assert list(map(len, shown)) == [4, 4, 1]
    names = [f"a.pdf, page {n} of 9" for n in range(1, 10)]
    assert [image.name for images in shown for image in images] == names
    assert [image.name for image in text.images] == names[1:5]
    assert "More with start_line=" in text


@pytest.mark.parametrize(
    "figure",
    [
        b"q 200 0 0 200 200 300 cm /I Do Q ",
        b"1 0 0 rg 280 300 40 200 re f 0 g ",
        b"1 0 0 rg 280 300 40 200 re f 330 300 40 90 re f 0 g "
        b"BT /F 9 Tf 290 310 Td (8) Tj 50 0 Td (3) Tj ET ",
    ],
)
def test_a_figure_is_named_and_can_be_seen(figure):
    data = pdf(words("First"), figure + words("Sales rose."))
    assert read("a.pdf", data).endswith("has a figure. To see it, read a.pdf/page-2.jpg]")
    assert color_of(read("a.pdf", data, "/page-2.jpg").images[0]) == RED
    with pytest.raises(ToolError, match=r"page-1\.jpg to page-2\.jpg"):
        read("a.pdf", data, "/page-3.jpg")


def test_rules_shading_and_a_logo_are_no_figure():
    trim = b"50 690 500 1 re f .9 g 40 680 500 40 re f 0 g q 40 0 0 40 9 9 cm /I Do Q "
    assert read("a.pdf", pdf(trim + words("Total"))) == "a.pdf, page 1 of 1\nTotal"


def test_search_says_which_pages_it_could_not_search():
    files = {"a.pdf": pdf(words("Total"), SCAN, SCAN, words("x"), SCAN), "b.png": picture()}
    with inline_runtime(files=files):
        assert search_files("total").splitlines()[1:] == [
            "a.pdf, page 1: Total",
            "Not searched: a.pdf has a scan or picture as its pages 2-3, 5. Look from page=1 on.",
        ]
        assert "Not searched: b.png" in search_files("total", "b.png")


def test_many_threads_can_read_scans():
    def scanned(number):
        return color_of(read("a.pdf", pdf(words(f"Page {number}"), SCAN)).images[0])

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(scanned, range(24))) == {RED}


def test_the_pictures_of_a_file():
    given = {"a.PNG": picture(), "b.pdf": pdf(words("x"), SCAN), "c.txt": b"x", "d.pdf": b"damaged"}
    files = Workspace().with_files(given)
    names = [image.name for path in given for image in pictures_of(files, path)]
    assert names == ["a.PNG", "b.pdf, page 2 of 2"]
