"""Office files keep what they mean."""

import io
import zipfile
from datetime import date, datetime, time, timedelta

import pptx
import pytest
import xlsxwriter
from lxml import etree
from pptx.chart.data import CategoryChartData, XyChartData
from pptx.enum.chart import XL_CHART_TYPE

from qitos.kit.tools import read_file
from qitos.testing import inline_runtime
from support.documents import NAMESPACES, docx, picture, run, saved, table, xlsx

PLACE = (0, 2_000_000, 3_000_000, 2_000_000)
DRAWING = (
    '<w:r><w:drawing><wp:inline><wp:extent cx="900000" cy="900000"/>'
    '<wp:docPr id="1" name="p" descr="A map"/><a:graphic><a:graphicData '
    'uri="http://schemas.openxmlformats.org/drawingml/2006/picture"><pic:pic><pic:blipFill>'
    '<a:blip r:embed="image"/></pic:blipFill></pic:pic></a:graphicData></a:graphic></wp:inline>'
    "</w:drawing></w:r>"
)


def read(name, data, page=1):
    with inline_runtime(files={name: data}):
        return read_file(name, page).partition("\n")[2]


def test_a_merged_label_is_on_each_of_its_rows_and_columns():
    rows = [
        ["Report"],
        ["Region", 2023, None, "Fee"],
        [None, "H1", "H2"],
        ["North", 1, 2, 500],
        [None, 3, 4],
        [None, 5, 6],
        *[["South", 7, 8, 9]] * 3000,
    ]
    data = xlsx({"S": rows}, merged=["A1:D1", "A2:A3", "B2:C2", "D2:D3", "A4:A6", "D4:D5"])
    top = "## Sheet: S\nReport\nRegion,2023,2023 (merged),Fee\nRegion,H1,H2,Fee\n"
    assert read("a.xlsx", data).startswith(
        f"{top}North,1,2,500\nNorth,3,4,500 (merged)\nNorth,5,6\n"
    )
    assert read("a.xlsx", data, 2).startswith(f"{top}[...]\nSouth")


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (0.12345, "0%", "12.345%"),
        (1234.567, '"$"#,##0.00', "$1234.567"),
        (-5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "-$5"),
        (9.5, "#,##0.00\\ [$€-407];[Red]\\-#,##0.00\\ [$€-407]", "9.5 €"),
        (9.5, "[$CHF-807]\\ #,##0.00", "CHF 9.5"),
        (3, 'General" kg"', "3 kg"),
        (1234567, '0.0,,"M"', "1234567"),
        (1234567, "0.00E+00", "1234567"),
        (0.5, "# ?/?", "0.5"),
        (42, '"ID-"0000', "ID-0042"),
        (42, "@", "42"),
        (date(2024, 2, 1), "dd/mm/yy", "2024-02-01"),
        (datetime(2024, 2, 1, 9, 30), "m/d/yy h:mm", "2024-02-01 09:30:00"),
        (time(21, 30), "h:mm AM/PM", "21:30:00"),
        (timedelta(hours=36, minutes=5), "[h]:mm", "36:05:00"),
    ],
)
def test_a_number_keeps_its_unit_and_its_exact_value(value, number_format, text):
    assert read("a.xlsx", xlsx({"S": [[value]]}, {"A1": number_format})) == f"## Sheet: S\n{text}"


def workbook():
    data = io.BytesIO()
    with xlsxwriter.Workbook(data) as book:
        sheet = book.add_worksheet("S")
        for row in (1, 2, 3):
            sheet.write(f"A{row}", row)
            sheet.write_formula(f"B{row}", f"=A{row}*2", None, row * 2)
        sheet.write_formula("B4", "=SUM(B1:B3)")  # It saves 0 as the result.
        chart = book.add_chart({"type": "line"})
        chart.add_series({"values": "=S!$A$1:$A$3"})
        chart.set_title({"name": "Growth"})
        sheet.insert_chart("D1", chart)
        sheet.insert_image("D20", "a.png", {"image_data": io.BytesIO(picture())})
    return data.getvalue()


def test_a_sheet_gives_results_formulas_and_what_floats_over_it():
    assert read("a.xlsx", workbook()).splitlines()[1:] == [
        *("1,2", "2,4", "3,6", ",=SUM(B1:B3)"),
        "Formula: B1 =A1*2 gives 2, and 2 below it are alike",
        "[Picture: a.png. To see it, read a.xlsx/xl/media/image1.png]",
        "[Chart: Growth]",
    ]


def m(tag, *parts):
    inner = (part if part[0] == "<" else f"<m:r><m:t>{part}</m:t></m:r>" for part in parts)
    return f"<m:{tag}>{''.join(inner)}</m:{tag}>"


FRACTION = m("f", m("num", "a+1"), m("den", "2"))
SUM = m("naryPr", '<m:chr m:val="∑"/>')
EQUATIONS = {
    FRACTION: r"\frac{a+1}{2}",
    m("sSubSup", m("e", "x"), m("sub", "i"), m("sup", "2")): "x_{i}^{2}",
    m("rad", m("deg"), m("e", FRACTION)): r"\sqrt{\frac{a+1}{2}}",
    m("d", m("e", "a"), m("e", "b")): "(a|b)",
    m("nary", SUM, m("sub", "i"), m("sup"), m("e", "x")): "∑_{i} x",
    m("limLow", m("e", "argmax"), m("lim", "x")): "argmax_{x}",
    m("borderBox", m("e", "y")): "y",
}


@pytest.mark.parametrize(("equation", "latex"), EQUATIONS.items(), ids=EQUATIONS.values())
def test_equations(equation, latex):
    body = f"<w:p>{run('So ')}{m('oMath', equation)}</w:p>"
    body += f"<w:p>{m('oMathPara', m('oMath', equation))}</w:p>"
    assert read("a.docx", docx(body)).startswith(f"So ${latex}$\n\n${latex}$")


def contract():
    raised, lowered = (f'<w:vertAlign w:val="{way}script"/>' for way in ("super", "sub"))
    change = 'w:id="1" w:author="Editor"'
    paragraphs = [
        run("10") + run("6", raised) + run(" t of CO") + run("2", lowered),
        f"{run('Pay in ')}<w:del {change}><w:r><w:delText>30</w:delText></w:r></w:del>"
        f'<w:ins {change}>{run("60")}</w:ins><w:r><w:footnoteReference w:id="2"/></w:r>',
        DRAWING,
    ]
    rows = [
        ["Region", ("Sales", '<w:gridSpan w:val="2"/>')],
        [("North", '<w:vMerge w:val="restart"/>'), "1", "2"],
        [("", "<w:vMerge/>"), "3", "4"],
    ]
    body = "".join(f"<w:p>{one}</w:p>" for one in paragraphs) + table(rows)
    return docx(body, run("Days, or ") + m("oMath", FRACTION))


def test_a_docx_keeps_its_meaning():
    with inline_runtime(files={"a.docx": contract()}):
        text = read_file("a.docx")
        assert read_file("a.docx/word/media/1.png").images[0].data == picture()
    assert "10<sup>6</sup> t of CO<sub>2</sub>" in text
    assert "Pay in [deleted: 30][inserted: 60]<sup>[[1]]" in text
    assert r"1. Days, or $\frac{a+1}{2}$" in text
    assert "| Region | Sales | Sales |\n| North | 1 | 2 |\n| North | 3 | 4 |" in text
    assert "[Picture: A map. To see it, read a.docx/word/media/1.png]" in text
    assert text.count("1.png") == 1


def test_a_picture_outside_the_text_is_named_too():
    assert read("a.docx", docx("")).endswith("read a.docx/word/media/1.png]")


def test_oddities_of_word_do_no_harm():
    box = '<w:r><w:pict><imagedata xmlns="urn:schemas-microsoft-com:vml"/></w:pict></w:r>'
    data = io.BytesIO(docx(f"<w:p>{run('Text')}{box}</w:p>"))
    with zipfile.ZipFile(data, "a") as zipped:
        zipped.writestr("customXml/item1.xml", "<a/>")
    odd = data.getvalue().replace(b"customXml", b"customXML", 1)
    assert read("a.docx", odd).startswith("Text\n")


def test_a_slide_keeps_a_shape_with_an_equation():
    slides = pptx.Presentation()
    slide = slides.slides.add_slide(slides.slide_layouts[6])
    box = slide.shapes.add_textbox(*PLACE).element
    math = f'<m xmlns="urn:a14" {NAMESPACES}>{m("oMath", FRACTION)}</m>'
    box.find(".//{*}p").append(etree.fromstring(math))
    forms = etree.SubElement(box.getparent(), "{urn:mc}AlternateContent")
    etree.SubElement(forms, "{urn:mc}Choice").append(box)
    assert read("a.pptx", saved(slides.save)) == "## Slide 1\n$\\frac{a+1}{2}$"


def deck():
    slides = pptx.Presentation()
    first, second, third = (slides.slides.add_slide(slides.slide_layouts[5]) for _ in range(3))
    first.shapes.title.text = "Area in m"
    power = first.shapes.title.text_frame.paragraphs[0].add_run()
    power.text = "2"
    power.font._element.set("baseline", "30000")
    first.notes_slide.notes_text_frame.text = "Mention the flood."
    cells = first.shapes.add_table(3, 2, *PLACE).table
    for at, text in enumerate(["Region", "Area", "North", "1", "", "2"]):
        cells.cell(*divmod(at, 2)).text = text
    cells.cell(1, 0).merge(cells.cell(2, 0))
    bars, dots = CategoryChartData(number_format="0%"), XyChartData()
    bars.categories = [date(2024, 1, 1), date(2024, 2, 1)]
    bars.add_series("Share", [0.25, None])
    bars.add_series("Goal", [0.3, 0.4])
    dots.add_series("Load").add_data_point(1.5, 7)
    second.shapes.add_chart(XL_CHART_TYPE.COLUMN_CLUSTERED, *PLACE, bars)
    second.shapes.add_chart(XL_CHART_TYPE.XY_SCATTER, *PLACE, dots)
    third.shapes.add_group_shape().shapes.add_picture(io.BytesIO(picture()), 0, 0)
    third.element.set("show", "0")
    order = slides.element.sldIdLst
    order.insert(0, order[2])
    return saved(slides.save)


def test_a_pptx_gives_its_slides_in_order():
    assert read("a.PPTX", deck()).split("\n\n") == [
        "## Slide 1 (hidden)\n[Picture: image.png. To see it, read a.PPTX/ppt/media/image1.png]",
        "## Slide 2\nArea in m<sup>2</sup>\n"
        "| Region | Area |\n| --- | --- |\n| North | 1 |\n| North | 2 |\n"
        "Speaker notes: Mention the flood.",
        "## Slide 3\n[Chart]\n|  | Share | Goal |\n| --- | --- | --- |\n"
        "| 2024-01-01 | 25% | 30% |\n| 2024-02-01 |  | 40% |\n"
        "[Chart]\n|  | Load |\n| --- | --- |\n| 1.5 | 7 |",
    ]
