"""`read_file` on PDF, Word and spreadsheet files. For speed, most tests call the readers directly."""

import asyncio
import datetime
import io
import os
import zipfile

import docx
import openpyxl
import pytest
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.documents import cache, conversion, office, text
from hermes_gateway.tools.documents.formats import OLE, is_document
from hermes_gateway.tools.documents.text import Unreadable
from hermes_gateway.tools.documents.word_lists import ListLabels
from tests.web.documents import pdf, read, saved


def zipped(parts):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def workbook(**cells):
    book = openpyxl.Workbook()
    for name, value in cells.items():
        book.active[name] = value
    return book


def test_a_pdf_shows_its_pages_links_and_form_and_says_which_pages_are_scans():
    body = pdf("Café\nprices", "", link="https://a.example/x y", typed="Ada", owner_password="no copying")
    found = read(body, "document")
    assert found.content.splitlines() == [
        *("[Page 1 of 2]", "Café", "prices", "Ada", "Link: https://a.example/x%20y"),
        *("[Page 2 of 2]", "[No text]"),
    ]
    assert (found.title, "OCR" in found.note) == ("Field report", True)


def test_a_word_file_keeps_its_order_numbers_and_what_is_not_in_plain_runs():
    document = docx.Document()
    document.add_heading("Lease", 2)
    for words, style in (("Rent", "List Number"), ("monthly", "List Bullet"), ("Notice", "List Number")):
        paragraph = document.add_paragraph(words, style)
    document.add_comment(paragraph.runs, "Too short?")
    table = document.add_table(2, 3)
    table.cell(0, 0).merge(table.cell(0, 1)).text = "Sum"
    table.cell(0, 2).text, table.cell(1, 2).text = "a|b", "租金\n900"
    document.sections[0].footer.paragraphs[0].text = "Draft"
    relations = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    link = document.part.relate_to("https://a.example/", f"{relations}/hyperlink", is_external=True)
    note = f'<w:footnotes {nsdecls("w")}><w:footnote w:id="1">'
    note += "<w:p><w:r><w:t>Net.</w:t></w:r></w:p></w:footnote>"
    notes = Part(
        PackURI("/word/footnotes.xml"), "text/xml", f"{note}</w:footnotes>".encode(), document.part.package
    )
    document.part.relate_to(notes, f"{relations}/footnotes")
    compatibility = "http://schemas.openxmlformats.org/markup-compatibility/2006"
    box = "<w:txbxContent><w:p><w:r><w:t>Boxed</w:t></w:r></w:p></w:txbxContent>"
    document.element.body.append(
        parse_xml(f"""<w:sdt {nsdecls("w", "r")}><w:sdtContent><w:p>
            <w:del><w:r><w:delText>800</w:delText></w:r></w:del><w:ins><w:r><w:t>900</w:t></w:r></w:ins>
            <w:r><w:footnoteReference w:id="1"/><w:tab/></w:r>
            <w:hyperlink r:id="{link}" w:anchor="part 2"><w:r><w:t>terms</w:t></w:r></w:hyperlink></w:p>
            <w:p><w:r><mc:AlternateContent xmlns:mc="{compatibility}">
            <mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback></mc:AlternateContent></w:r></w:p>
            </w:sdtContent></w:sdt>""")
    )
    assert read(saved(document.save), "document").content.splitlines() == [
        *(
            "## Lease",
            "1. Rent",
            "- monthly",
            "2. Notice[comment 0]",
            "| Sum |  | a\\|b |",
            "|  |  | 租金 900 |",
        ),
        *(
            "900[footnote 1]\t[terms](https://a.example/#part%202)",
            "Boxed",
            "[footnote 1]: Net.",
            "[comment 0]: Too short?",
        ),
        "[footer]: Draft",
    ]


def test_the_labels_of_nested_lists_count_as_in_word():
    levels = "".join(
        f'<w:lvl w:ilvl="{depth}"><w:numFmt w:val="{form}"/><w:lvlText w:val="{label}"/></w:lvl>'
        for depth, (form, label) in enumerate([("upperRoman", "%1."), ("lowerLetter", "%1(%2)")])
    )
    labels = ListLabels(
        parse_xml(f"""<w:numbering {nsdecls("w")}><w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>
            <w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>
            <w:num w:numId="2"><w:abstractNumId w:val="0"/>
            <w:lvlOverride w:ilvl="0"><w:startOverride w:val="9"/></w:lvlOverride></w:num></w:numbering>""")
    )

    def label(list_id, depth):
        place = f'<w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="{list_id}"/></w:numPr>'
        return labels.next(parse_xml(f"<w:p {nsdecls('w')}><w:pPr>{place}</w:pPr></w:p>"), None).strip()

    found = [label(*item) for item in ["10", "11", "11", "10", "11", "00", "20", "20"]]
    assert found == ["I.", "I(a)", "I(b)", "II.", "II(a)", "", "IX.", "X."]


def test_a_workbook_shows_every_sheet_with_the_numbers_of_its_rows(monkeypatch):
    book = workbook(
        B2="Day", C2="Sum", B4=datetime.date(2026, 3, 1), C4=0.1 + 0.2, C5=4915112345678, C6="=C4*2"
    )
    book.create_sheet("Old").sheet_state = "hidden"
    book.create_chartsheet("Trend")
    found = read(saved(book.save), "document")
    assert found.content.splitlines() == [
        *("Sheets: Sheet, Old, Trend", "## Sheet (B2:C5)", "2: | Day | Sum |", "4: | 2026-03-01 | 0.3 |"),
        *("5: |  | 4915112345678 |", "## Old (empty, hidden)", "## Trend (a chart)"),
    ]
    assert "formulas have no saved result" in found.note
    monkeypatch.setattr(text, "MAX_TEXT_CHARS", 30)
    found = read(saved(workbook(A1="x" * 99).save), "document")
    assert (len(found.content), found.note) == (
        30,
        "Only the first 30 characters were read. For the rest, split the file.",
    )


def test_what_cannot_be_read_gives_cause_and_cure(monkeypatch):
    monkeypatch.setattr(office, "MAX_UNPACKED_BYTES", 1 << 20)
    for body, words in (
        (pdf("Salary", password="secret"), "password. Save a copy"),
        (pdf("", ""), "probably a scan. Add a text layer"),
        (OLE + "EncryptedPackage\0".encode("utf-16-le"), "password. Save a copy"),
        (OLE + "WordDocument\0".encode("utf-16-le"), "Save it as one of those"),
        (OLE + "Workbook\0".encode("utf-16-le"), "has a password, or is damaged"),
        (zipped({"ppt/presentation.xml": ""}), "Save it as one of those"),
        (zipped({"word/document.xml": " " * (2 << 20)}), "unpacks to more than 1 MiB"),
        (saved(docx.Document().save), "holds no text"),
        (zipped({"word/document.xml": ""}), "Save it as an ordinary docx"),
        (b"\0" * 99, "not the kind of file"),
    ):
        with pytest.raises(Unreadable, match=words):
            read(body, "document")


def test_a_document_is_known_by_its_content():
    sheet = saved(workbook(A1=1).save)[:1024]
    assert all(is_document(*it) for it in [(b"%PDF-1.7", "scan"), (sheet, "file"), (sheet, "A.XLSX")])
    others = [
        (b"a,b\n", "export.xls"),
        (b"<html>", "a.pdf"),
        (sheet, "a.zip"),
        (b"if b'%PDF-' in a:", "a.py"),
    ]
    assert not any(is_document(*it) for it in others)


async def test_read_file_pages_through_a_document_and_sees_it_change(bench, monkeypatch):
    path = bench.workspace / "Report.PDF"
    path.write_bytes(pdf("one\ntwo", "three"))
    page = await bench.run("read_file", path="Report.PDF", limit=2)
    assert (page["content"], page["total_lines"], page["truncated"]) == ("1|[Page 1 of 2]\n2|one", 5, True)
    monkeypatch.setattr(conversion, "MAX_SECONDS", 0)
    assert (await bench.run("read_file", path="Report.PDF", offset=5))["content"] == "5|three"
    path.write_bytes(pdf("changed"))
    with pytest.raises(ToolError, match=r"Report\.PDF cannot be read\. Reading it took more than 0 s"):
        await bench.run("read_file", path="Report.PDF")
    os.truncate(path, 51 << 20)
    with pytest.raises(ToolError, match="larger than 50 MiB"):
        await bench.run("read_file", path="Report.PDF")


@pytest.mark.slow
async def test_a_bad_file_costs_only_the_worker(bench):
    files = {
        "cut.pdf": (pdf("one")[:200], "It is damaged .* Get a new copy"),
        "cut.docx": (saved(docx.Document().save)[:2000], "It is damaged .* Get a new copy"),
        "locked.pdf": (pdf("one", password="secret"), "password"),
        # The library keeps every cell between these two.
        "sparse.xlsx": (saved(workbook(A1=1, ZZ100000=2).save), "memory"),
    }

    async def check(name, body, words):
        (bench.workspace / name).write_bytes(body)
        with pytest.raises(ToolError, match=f"{name} cannot be read.*{words}"):
            await bench.run("read_file", path=name)

    await asyncio.gather(*(check(name, *rest) for name, rest in files.items()))


def test_the_cache_is_bounded_in_size_number_and_age(monkeypatch):
    texts = cache.TextCache()
    for key in range(100):
        texts.put(key, "value", "short")
    assert [key for key in range(100) if texts.get(key)] == list(range(36, 100))
    texts.put("large", "value", "x" * cache.MAX_BYTES)
    assert (texts.get(99), texts.get("large")) == (None, "value")
    monkeypatch.setattr(cache, "MAX_AGE_SECONDS", 0)
    texts.put("old", "value", "short")
    assert texts.get("old") is None
