"""A user's documents as text. Knows nothing of what they are for."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypedDict

from toolkit.core.errors import InputError, MissingFileError
from toolkit.core.files import decode, read_bytes
from toolkit.loaders.pdf import pdf_text
from toolkit.loaders.tables import SUFFIXES, read_table, split_name

PLAIN = (".txt", ".text", ".md", ".markdown", ".rst", ".tex")
TABLES = (*(suffix for suffix in SUFFIXES if suffix not in PLAIN), ".xls")
LAID_OUT = (".doc", ".docx", ".odt", ".rtf", ".epub")
ENDINGS = (*PLAIN, *TABLES, *LAID_OUT, ".pdf", ".gz")
MOST_CHARACTERS = 100_000_000
DEMO_TOPICS = ("execmodel", "objects", "exceptions", "types", "compound", "specialnames", "import", "debugger")


class Reading(TypedDict):
    encoding: str | None
    sheet: str | None


def read_documents(source: object, *, encoding: str | None = None, sheet: str | None = None) -> list[str]:
    """The documents in a text, a file, a folder, a record with `text`, a table of those, or a list of any of them."""
    documents, size = [], 0
    for text in _documents(source, {"encoding": encoding, "sheet": sheet}, alone=True):
        if (size := size + len(text)) > MOST_CHARACTERS:
            raise InputError(f"the documents hold more than the limit of {MOST_CHARACTERS:,} characters")
        if text.strip():
            documents.append(text.encode(errors="replace").decode())  # half a surrogate pair cannot be tokenised
    if not documents:
        raise InputError("the documents hold no text")
    return documents


def _documents(source: object, reading: Reading, *, alone: bool = False) -> Iterator[str]:
    if isinstance(source, str) and alone and source == "demo":
        from pydoc_data.topics import topics

        yield from (topics[name] for name in DEMO_TOPICS)
    elif isinstance(source, os.PathLike) or (isinstance(source, str) and _is_path(source, alone)):
        yield from _path(Path(source).expanduser(), reading)
    elif isinstance(source, str):
        yield source
    elif isinstance(source, Mapping) or hasattr(source, "columns") or hasattr(source, "column_names"):
        yield from _table(source, reading)
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        for part in source:
            yield from _documents(part, reading)
    else:
        raise InputError(f'a document is a text, a path or a record with "text", not {type(source).__name__}')


def _is_path(text: str, alone: bool) -> bool:
    """In a list, a bare word is a document even if a folder has that name."""
    if not text.strip() or len(text) > 1000 or "\n" in text:
        return False
    if os.path.exists(os.path.expanduser(text)):  # noqa: PTH110, PTH111 (Path raises on a name that is too long)
        return alone or "/" in text or text.lower().endswith(ENDINGS)
    word = bool(re.fullmatch(r"[!-~]{1,255}", text))
    return (alone and word) or ((alone or word) and text.lower().endswith(ENDINGS))


def _path(path: Path, reading: Reading) -> Iterator[str]:
    if not os.path.exists(path):  # noqa: PTH110
        raise MissingFileError(f"{path}: no such file or folder")
    if path.is_dir():
        yield from _folder(path, reading)
    elif split_name(path)[1] in TABLES:
        yield from _table(path, reading)
    elif split_name(path)[1] == ".pdf":
        yield pdf_text(path, MOST_CHARACTERS)
    elif split_name(path)[1] in LAID_OUT:
        raise InputError(f"{path} is not plain text; convert it to .txt, .md or .pdf first")
    else:
        yield decode(read_bytes(path), path, reading["encoding"])


def _folder(folder: Path, reading: Reading) -> Iterator[str]:
    """Its files in the order of their names, with 2 before 10. A benchmark saved among them is no document."""

    def order(path: Path) -> list[int | str]:
        return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]

    visible = (p for p in folder.rglob("*") if not any(part[0] == "." for part in p.relative_to(folder).parts))
    files, skipped, unread = sorted(filter(Path.is_file, visible), key=order), [], []
    for path in files:
        suffix = split_name(path)[1]
        if suffix == ".pdf":
            try:
                yield pdf_text(path, MOST_CHARACTERS)
            except InputError as error:  # one scan among many papers should not stop the rest
                unread.append(str(error))
        elif suffix in PLAIN or (
            suffix in (".json", ".jsonl") and read_table(path, expect=["text"], **reading).find("text")
        ):
            yield from _path(path, reading)
        else:
            skipped.append(path.name)
    if len(skipped) + len(unread) == len(files):
        raise InputError(
            unread[0] if unread else f'{folder} holds no text, Markdown or PDF file, and no JSON file with "text"'
        )
    for cause in unread:
        warnings.warn(f"left out: {cause}", stacklevel=2)
    if skipped:
        warnings.warn(f"{folder}: left out {len(skipped)} files that are not text, such as {skipped[0]}", stacklevel=2)


def _table(source: object, reading: Reading) -> Iterator[str]:
    table = read_table(source, expect=["text"], **reading)
    column = table.require("text")
    for record in table:
        if not isinstance(text := record.get(column), str):
            raise table.error(record, '"text" is missing' if text is None else '"text" must be one string')
        yield text
