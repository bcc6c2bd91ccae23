"""A PDF's text, in the order of its pages. Reads no pictures."""

import io
import logging
import re
import unicodedata
import warnings
from pathlib import Path

from toolkit.core.errors import InputError
from toolkit.core.files import read_bytes

LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}
BROKEN_WORD = re.compile(r"\b([^\W\d_]+)( ?)[-‐\xad] *\n *([^\W\d_]+)")

logging.getLogger("pypdf").addHandler(logging.NullHandler())  # or each repair that it makes is a line on stderr


def pdf_text(path: Path, most: int) -> str:
    """Reading ends once there are more than `most` characters."""
    from pypdf import PdfReader
    from pypdf.errors import FileNotDecryptedError

    content, pages = io.BytesIO(read_bytes(path)), list[str]()
    try:
        for page in PdfReader(content).pages:
            pages.append(page.extract_text().translate(LIGATURES | {0: None}).strip())
            if (most := most - len(pages[-1])) < 0:
                break
    except FileNotDecryptedError:
        raise InputError(f"{path} is encrypted; save a copy without the password") from None
    except Exception as error:  # damage surfaces in pypdf as any kind of exception
        raise InputError(f"{path} is damaged, or is not a PDF: {error}") from error
    if not any(pages):
        raise InputError(f"{path} has no text; if it is a scan, run OCR on it first")
    if empty := [str(number) for number, text in enumerate(pages, 1) if not text]:
        which = ", ".join(empty[:10]) + ", …" * (len(empty) > 10)
        warnings.warn(f"{path}: no text on {len(empty)} of {len(pages)} pages ({which}); scans need OCR", stacklevel=2)
    return _mended("\n".join(filter(None, pages)))


def _mended(text: str) -> str:
    """Join the words that a line's end broke. The rest of the text tells them from a compound, and from a dash."""
    rest = BROKEN_WORD.sub(" ", text).casefold()
    known = {*re.findall(r"\w+", rest), *re.findall(r"\b(?=(\w+-\w+))", rest)}

    def joined(word: re.Match[str]) -> str:
        first, space, second = word.groups()
        if f"{first}-{second}".casefold() in known:
            return f"{first}-{second}"
        two_words = (second.istitle() and len(second) > 1) or {first.casefold(), second.casefold()} <= known
        if not two_words or (first + second).casefold() in known or "\xad" in word[0]:
            return first + second
        return f"{first}{space}-{space}{second}"

    return BROKEN_WORD.sub(joined, text).replace("\xad", "")
