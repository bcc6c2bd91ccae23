import gzip
import io

import pytest
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject

import toolkit as tk
from tests.tail.world import build, story
from toolkit.loaders.documents import read_documents


def named(**entries):
    return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})


def pdf(*pages, password=None):
    """In this font's encoding, character 0o256 is the ligature "fi"."""
    writer, file = PdfWriter(), io.BytesIO()
    font = named(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    font[NameObject("/Encoding")] = NameObject("/StandardEncoding")
    for text in pages:
        page, content = writer.add_blank_page(600, 800), ContentStream(None, None)
        lines = " ".join(f"({line}) Tj T*" for line in text.splitlines())
        content.set_data(f"BT /F1 9 Tf 11 TL 40 780 Td {lines} ET".encode("latin-1"))
        page[NameObject("/Resources")] = named(Font=named(F1=font))
        page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(file)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.pdf", pdf("One.", "Two.")),
        ("A PAPER.PDF", pdf("One.", "Two.")),
        ("a.pdf.gz", gzip.compress(pdf("One.", "Two."))),
        ("no-printing.pdf", pdf("One.", "Two.", password="")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_pages_are_read_in_order(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_documents(str(tmp_path / name)) == read_documents(tmp_path) == ["One.\nTwo."]


def test_broken_words_and_ligatures_are_mended(tmp_path):
    pages = "The \256rst har-\nbour is well-\nknown to Anglo-\nSaxon crews of 1790-\n1800, a well-known com-", "pany."
    (path := tmp_path / "a.pdf").write_bytes(pdf(*pages))
    mended = "The first harbour is well-known to Anglo-Saxon crews of 1790-\n1800, a well-known company."
    assert read_documents(path) == [mended]


def test_two_words_stay_two_unless_the_text_joins_them(tmp_path):
    rest = "Put one comma, separated, in to it: into it."
    (path := tmp_path / "a.pdf").write_bytes(pdf("A comma-\nseparated one -\nput in-\nto a har -\nbour.", rest))
    assert read_documents(path) == [f"A comma-separated one - put into a harbour.\n{rest}"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pdf("", ""), "has no text; .*OCR"),
        (pdf("One.", password="secret"), "is encrypted"),
        (pdf("One.")[:300], "is damaged"),
        (b"<html>Not found</html>", "is damaged, or is not a PDF"),
        (b"", "is damaged"),
    ],
    ids=["scan", "encrypted", "truncated", "web page", "empty"],
)
def test_one_that_cannot_be_read_says_why_and_is_left_out_of_a_folder(tmp_path, content, message):
    (tmp_path / "bad.pdf").write_bytes(content)
    for source in (tmp_path / "bad.pdf", tmp_path):
        with pytest.raises(tk.EvalbookError, match=f"bad.pdf {message}"):
            read_documents(source)
    (tmp_path / "good.txt").write_text("Good.")
    with pytest.warns(UserWarning, match=f"left out: .*bad.pdf {message}"):
        assert read_documents(tmp_path) == ["Good."]


def test_pages_with_no_text_are_named_and_the_rest_make_a_benchmark(tmp_path):
    (path := tmp_path / "a.pdf").write_bytes(pdf(story(20), "", story(20, 20), ""))
    with pytest.warns(UserWarning, match=r"no text on 2 of 4 pages \(2, 4\)"):
        bench = build(path)
    assert all(f"The keeper of station {n} is Name{n}x." in bench.text for n in range(40))
