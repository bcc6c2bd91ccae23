"""The user's own questions: tell what kind of source was given, and hand it to the reader for that kind."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from toolkit.core.errors import InputError
from toolkit.core.files import PathLike
from toolkit.core.records import Item
from toolkit.loaders.items import Items
from toolkit.loaders.questions import ANSWER, QUESTION, check_ids, names, to_items
from toolkit.loaders.sources import Source, choose_split, data_folder, from_hub
from toolkit.loaders.tables import SUFFIXES, read_table, split_name

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def read_items(
    source: object,
    *,
    data_dir: PathLike | None = None,
    split: str | None = None,
    config: str | None = None,
    revision: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    header: Sequence[str] | None = None,
    **columns: Any,
) -> Items:
    """Questions from a path, a hub id, a DataFrame, a Dataset or a list. `columns` are the keywords of `to_items`."""
    if isinstance(source, str | os.PathLike):
        if not (path := locate(source, data_dir)):
            hub = Source(os.fspath(source), config, split, revision)
            return to_items(from_hub(hub, "If you meant a file, there is none at that path"), **columns)
        source = path
    origin = {}
    if (datasets := sys.modules.get("datasets")) and isinstance(source, datasets.DatasetDict):
        origin["split"] = choose_split(source, split, "the DatasetDict")
        source, split = source[origin["split"]], None
    refuse("a file or a table in memory", split=split, config=config, revision=revision)
    if isinstance(source, list | tuple) and source and all(isinstance(item, Item) for item in source):
        refuse("a list of items", **columns)
        check_ids("the list", enumerate((item.id for item in source), 1))
        return Items.of(source)[:]
    if isinstance(source, list | tuple) and all(isinstance(text, str) for text in source):
        if source and all(re.fullmatch(r"[\w./:~-]+", text, re.A) for text in source):
            raise InputError(f"a list of texts is a list of questions, and these look like names: {source!r:.80}")
        source = [{"question": text} for text in source]
    expect = [*names(columns.get("question"), QUESTION), *names(columns.get("answer"), ANSWER)]
    table = read_table(source, expect=expect, encoding=encoding, sheet=sheet, header=header)
    table.source |= origin
    return to_items(table, **columns)


def locate(source: PathLike, data_dir: PathLike | None) -> Path | None:
    """The file that is meant, here or in data_dir, even if it is missing; None for what is no file's name."""
    path, root = Path(source).expanduser(), data_folder(data_dir)
    for candidate in [path, *([root / path] if root else [])]:
        if os.path.exists(candidate):  # noqa: PTH110 (Path.exists raises on a name that is too long)
            return candidate
    return path if not isinstance(source, str) or split_name(path)[1] in (*SUFFIXES, ".xls") else None


def refuse(what: str, **arguments: object) -> None:
    if given := [name for name, value in arguments.items() if value is not None]:
        raise InputError(f"{given[0]}= does not apply to {what}")
