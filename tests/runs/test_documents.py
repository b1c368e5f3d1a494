import os
import random
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from reportlab.lib.pdfencrypt import StandardEncryption

from tests.support.documents import SCAN, pdf, word, workbook, zipped
from tiercron.core.errors import Failed
from tiercron.runs.inputs.documents import child, document_text
from tiercron.runs.inputs.documents.child import in_child


def test_a_pdf_gives_its_pages_in_order():
    data = pdf("Café Müller\nTotal: 12,50 €", "", "A well-\nknown firm")
    assert document_text(data) == "Café Müller\nTotal: 12,50 €\n\nA well-\nknown firm"


def test_a_filled_form_gives_its_values():
    data = pdf(("Amount:", lambda page: page.acroForm.textfield(value="420.00", x=120, y=735)))
    assert document_text(data).split() == ["Amount:", "420.00"]


def test_a_scanned_page_among_others_is_marked():
    assert document_text(pdf("One", SCAN, "Three")) == (
        "One\n\n[Page 2 is a picture, and its text could not be read.]\n\nThree"
    )


def test_a_scan_that_has_been_through_ocr_is_read():
    text = "Invoice 17 from Acme\nFour boxes of paper at 12.00\nTotal 48.00, due in March"
    assert document_text(pdf((SCAN, text))) == text


def test_a_pdf_that_only_forbids_editing_is_read():
    lock = StandardEncryption("", "owner", canModify=0)
    assert document_text(pdf("Open", encrypt=lock)) == "Open"


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: pdf(SCAN), "PDF with no text; a scan needs OCR"),
        (lambda: pdf(""), "PDF with no text"),
        (lambda: pdf((SCAN, "Scanned with an app")), "PDF with no text"),
        (lambda: pdf("Cover letter", SCAN, SCAN), "no text on 2 of its 3 pages"),
        (lambda: pdf("Hidden", encrypt="word"), "encrypted PDF"),
        (lambda: pdf("Cut short")[:400], "damaged PDF"),
        (lambda: pdf(*[""] * 5001), "5,000 pages"),
        (lambda: workbook(A=[["cut"]])[:-60], "damaged XLSX"),
        (lambda: word(), "DOCX with no text"),
        (lambda: word("Cut short")[:-200], "damaged DOCX"),
        (lambda: zipped({"word/document.xml": "<a><p>"}), "damaged DOCX"),
        (lambda: zipped({"word/document.xml": b" " * 65 * 2**20}), "unpacks to more than"),
        (lambda: b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), "encrypted or an old Office"),
    ],
)
def test_a_document_that_cannot_be_read_says_why_and_harms_no_other(make, words):
    with pytest.raises(Failed, match=words):
        document_text(make())
    assert document_text(pdf("Next")) == "Next"


def test_a_pdf_that_unpacks_without_end_fails():
    packer = zlib.compressobj()
    piece = packer.compress(b" " * 2**20) + packer.flush(zlib.Z_FULL_FLUSH)
    stream = piece + piece[2:] * 900
    data = (
        b"%%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
        b"2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        b"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 9 9]/Contents 4 0 R>>endobj\n"
        b"4 0 obj<</Filter/FlateDecode/Length %d>>stream\n%b\nendstream endobj\n"
        b"trailer<</Root 1 0 R>>\n%%%%EOF" % (len(stream), stream)
    )
    with pytest.raises(Failed, match="memory" if sys.platform == "linux" else None):
        document_text(data)


def test_damage_anywhere_gives_text_or_a_reason():
    chance = random.Random(14)
    for good in pdf("One", "Two"), word("One"):
        for _ in range(15):
            data, at = bytearray(good), chance.randrange(8, len(good) - 20)
            data[at : at + 20] = chance.randbytes(20)
            try:
                assert document_text(bytes(data)).strip()
            except Failed as error:
                assert str(error).startswith("it ")


def test_a_word_document_gives_paragraphs_and_tables_in_order():
    def edit(document):
        document.sections[0].header.paragraphs[0].text = "Acme Ltd"
        table = document.add_table(2, 3)
        table.cell(0, 0).merge(table.cell(0, 1)).text = "Goods"
        table.cell(0, 2).text = "Price"
        for column, text in enumerate(["A|B", "two\nlines", "5"]):
            table.cell(1, column).text = text
        document.add_paragraph("Due\tMarch").paragraph_format.tab_stops.add_tab_stop(900)

    assert document_text(word("Invoice", edit=edit)) == (
        "Acme Ltd\n\nInvoice\n| Goods |  | Price |\n| A\\|B | two lines | 5 |\nDue\tMarch"
    )


def test_a_workbook_gives_each_sheet():
    data = workbook(May=[["name", "sum"], ["Lee, Ann", 5]], Empty=[], June=[["none"]])
    assert document_text(data) == '## May\nname,sum\n"Lee, Ann",5\n\n## June\nnone\n'


def test_tracked_changes_are_accepted_and_content_controls_are_read():
    xml = f"""<w:sdt {nsdecls("w")}><w:sdtContent><w:p><w:r><w:t>Pay </w:t></w:r>
    <w:del><w:r><w:delText>10</w:delText></w:r></w:del><w:ins><w:r><w:t>20</w:t></w:r></w:ins>
    <w:moveFrom><w:r><w:t>moved</w:t></w:r></w:moveFrom></w:p></w:sdtContent></w:sdt>"""
    assert document_text(word(edit=lambda d: d.element.body.insert(0, parse_xml(xml)))) == "Pay 20"


@pytest.mark.parametrize("data", [b"", b"It starts with %PDF-1.4", zipped({"a.txt": "a"})])
def test_other_bytes_are_no_document(data):
    assert document_text(data) is None


def run(expression):
    return in_child("builtins:eval", expression.encode())


def test_one_child_serves_many_documents_and_has_no_secrets(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "hush")
    with pytest.raises(Failed, match="damaged"):
        run("__import__('os').abort()")
    assert run("__import__('os').getpid()") == run("__import__('os').getpid()") != os.getpid()
    assert "SOME_API_KEY" not in run("print('noise') or list(__import__('os').environ)")


def test_a_child_is_limited_in_time_and_memory(monkeypatch):
    if sys.platform == "linux":
        with pytest.raises(Failed, match="within 512 MiB"):
            run("len(bytearray(600 * 2**20))")
    monkeypatch.setattr(child, "SECONDS", 0.2)
    with pytest.raises(Failed, match=r"within 0\.2s"):
        run("sum(range(10**15))")


def test_threads_get_their_own_results():
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(run, map(str, range(60)))) == list(range(60))
