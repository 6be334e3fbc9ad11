"""Builds small files of each format."""

import io
import zipfile

import openpyxl
import PIL.Image

OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006"
PACKAGE = "http://schemas.openxmlformats.org/package/2006"
WORD_TYPE = "application/vnd.openxmlformats-officedocument.wordprocessingml"
NAMESPACES = (
    'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
    'xmlns:wp="http://schemas.openxmlformats.org/drawingml/2006/wordprocessingDrawing" '
    'xmlns:a="http://schemas.openxmlformats.org/drawingml/2006/main" '
    'xmlns:pic="http://schemas.openxmlformats.org/drawingml/2006/picture" '
    f'xmlns:m="{OFFICE}/math" xmlns:r="{OFFICE}/relationships"'
)
SCAN = b"q 600 0 0 800 0 0 cm /I Do Q "
"""What a page of `pdf` draws to be a scan. It is red."""


def saved(save, *arguments, **options):
    data = io.BytesIO()
    save(data, *arguments, **options)
    return data.getvalue()


def picture(kind="PNG", color="red", size=(60, 80), **options):
    return saved(PIL.Image.new("RGB", size, color).save, kind, **options)


def color_of(image):
    """At its middle, with each of red, green and blue as 0 or 1."""
    opened = PIL.Image.open(io.BytesIO(image.data)).convert("RGB")
    return tuple(round(n / 255) for n in opened.getpixel((opened.width // 2, opened.height // 2)))


def words(text):
    return b"BT /F 12 Tf 50 700 Td (%s) Tj ET " % text.encode()


def pdf(*contents, filter_entry=b"", trailer=b""):
    def stream(entries, content):
        return b"<</Length %d%s>>\nstream\n%s\nendstream" % (len(content), entries, content)

    kids = b" ".join(b"%d 0 R" % (5 + 2 * n) for n in range(len(contents)))
    image = b"/Subtype/Image/Width 60/Height 80/ColorSpace/DeviceRGB/BitsPerComponent 8"
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[%s]/Count %d>>" % (kids, len(contents)),
        stream(image + b"/Filter/DCTDecode", picture("JPEG")),
        stream(b"/Subtype/Form/BBox[0 0 1 1]/Resources<</XObject<</I 3 0 R>>>>", b"/I Do"),
    ]
    for content in contents:
        objects += [
            b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents %d 0 R"
            b"/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>"
            b"/XObject<</I 3 0 R/Form 4 0 R>>>>>>" % (len(objects) + 2),
            stream(filter_entry, content),
        ]
    body = b"".join(b"%d 0 obj\n%s\nendobj\n" % pair for pair in enumerate(objects, 1))
    return b"%PDF-1.4\n" + body + b"trailer\n<</Root 1 0 R" + trailer + b">>\n%%EOF\n"


def archive(members, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method, compresslevel=1) as zipped:
        for name, content in members.items():
            zipped.writestr(name, content)
    return data.getvalue()


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def table(rows):
    """A cell is its text, or that and its properties."""

    def cell(text, properties=""):
        return f"<w:tc><w:tcPr>{properties}</w:tcPr><w:p>{run(text)}</w:p></w:tc>"

    cells = ("".join(cell(one) if isinstance(one, str) else cell(*one) for one in r) for r in rows)
    return f"<w:tbl>{''.join(f'<w:tr>{row}</w:tr>' for row in cells)}</w:tbl>"


def docx(body, footnote=""):
    """It also holds a picture, whose id is `image`."""

    def links(**targets):
        each = (
            f'<Relationship Id="{kind}" Type="{OFFICE}/relationships/{kind}" Target="{target}"/>'
            for kind, target in targets.items()
        )
        return f'<Relationships xmlns="{PACKAGE}/relationships">{"".join(each)}</Relationships>'

    note = f'<w:footnote w:id="2"><w:p>{footnote}</w:p></w:footnote>'
    return archive(
        {
            "[Content_Types].xml": f'<Types xmlns="{PACKAGE}/content-types">'
            '<Default Extension="png" ContentType="image/png"/>'
            f'<Override PartName="/word/document.xml" ContentType="{WORD_TYPE}.document.main+xml"/>'
            "</Types>",
            "_rels/.rels": links(officeDocument="word/document.xml"),
            "word/_rels/document.xml.rels": links(image="media/1.png", footnotes="footnotes.xml"),
            "word/document.xml": f"<w:document {NAMESPACES}><w:body>{body}</w:body></w:document>",
            "word/footnotes.xml": f"<w:footnotes {NAMESPACES}>{note}</w:footnotes>",
            "word/media/1.png": picture(),
        }
    )


def xlsx(sheets, formats=None, merged=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    for cell, number_format in (formats or {}).items():
        book.worksheets[0][cell].number_format = number_format
    for cells in merged:
        book.worksheets[0].merge_cells(cells)
    return saved(book.save)
