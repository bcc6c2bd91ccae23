"""Labels in files: any table of the user's, and the file in which the row browser keeps them."""

import json
import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import BaseModel, ValidationError

from toolkit.core.errors import InputError
from toolkit.core.files import PathLike, check_version, read_bytes, read_json, write_atomically
from toolkit.core.notes import Note
from toolkit.core.records import Json, split_reasoning
from toolkit.evaluation.labels import Label, reply_of
from toolkit.evaluation.scales import Scale
from toolkit.loaders import Record, Table, read_table
from toolkit.loaders.cells import blank, fold, quoted, text
from toolkit.loaders.questions import QUESTION, names
from toolkit.runs.rows import Row, records
from toolkit.runs.storage import first_fault
from toolkit.runs.wording import counted

FORMAT, VERSION = "evalbook-labels", 1
USUAL = {  # the columns that are looked for, by the argument that names another
    "label": ("label",),
    "id": ("id",),
    "question": (*QUESTION, "prompt"),
    "reply": ("reply", "response", "completion", "output"),
}


class Kept(BaseModel):
    format: Literal["evalbook-labels"]
    labels: list[Label]


def is_kept(source: object) -> bool:
    is_json = isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".json"
    return is_json and bool(re.search(rf'"format"\s*:\s*"{FORMAT}"'.encode(), read_bytes(str(source))))


def read_kept(path: PathLike) -> list[Label]:
    """A file that is not there yet has none."""
    if Path(path).suffix.lower() == ".json" and not Path(path).expanduser().exists():
        return []
    if not is_kept(path):
        raise InputError(
            f"{path} is not a JSON file in which the row browser keeps labels; run.with_labels reads a table"
        )
    try:
        check_version(document := read_json(path), VERSION, path)
        return Kept.model_validate(document).labels
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {first_fault(error)}") from error


def keep(path: PathLike, label: Label) -> None:
    """The file is read anew, since another notebook may share it."""
    latest = {(one.id, one.sample, one.question, one.reply, one.slot): one for one in [*read_kept(path), label]}
    lines = ",\n".join(json.dumps(one.model_dump(), ensure_ascii=False) for one in latest.values())
    write_atomically(path, f'{{"format": "{FORMAT}", "version": {VERSION}, "labels": [\n{lines}\n]}}\n')


def write_sheet(path: PathLike, sheet: pd.DataFrame) -> None:
    """A notebook that is run again must not erase the labels that were typed in since."""
    from toolkit.paper.files import csv_text

    if Path(path).suffix.lower() != ".csv":
        raise InputError(f"the sheet is written as CSV, so its name must end in .csv, unlike {path}")
    if Path(path).expanduser().is_file() and not _is_unfilled(path):
        warnings.warn(
            f"{path} may hold labels, so it is left as it is; name another file for a new sheet", stacklevel=3
        )
    else:
        write_atomically(path, csv_text(sheet).encode("utf-8-sig"))


def _is_unfilled(path: PathLike) -> bool:
    try:
        table = read_table(path, expect=USUAL["label"])
        column = table.require(*USUAL["label"])
    except InputError:
        return False
    return all(blank(record.get(column)) for record in table)


def table_labels(
    table: Table,
    named: Json,
    values: Mapping[object, object],
    rows: pd.DataFrame,
    model: str,
    scale: Scale,
    about: Json,
) -> tuple[list[Label], list[Note]]:
    """`named` has the user's names for the columns, and `about` the fields that all the labels share."""
    required = [role for role in USUAL if named[role] or role == "label"]
    found = {role: table.find(*USUAL[role]) for role in USUAL.keys() - required}
    found |= {role: table.require(*names(named[role], USUAL[role]), argument=role) for role in required}
    found |= {role: table.find(role) for role in ("sample", "model")}
    columns = {role: column for role, column in found.items() if column}
    if not (key := next((role for role in ("question", "id", "reply") if role in columns), None)):
        table.require("id", argument="id=, question= or reply")
    known: dict[str, list[Row]] = {}
    for row in records(rows[rows["reply"].notna()].filter(["id", "sample", "question", "reply", "gold"])):
        own = reply_of(row)
        known.setdefault(_loose(own[str(key)]), []).append(own | {"gold": row["gold"]})
    meant = {_word(word): meaning for word, meaning in values.items()}
    labels, met, strays = dict[tuple[str, int], Label](), set(), dict[str, Record]()
    for record, cells in _filled(table, columns, model):
        asked = _loose(cells[str(key)])
        if not (row := _row(table, record, cells, known.get(asked, []), labels)):
            strays.setdefault(asked, record)
            continue
        try:
            score = scale.score(meant.get(_word(cells["label"]), cells["label"]), row["gold"])
        except InputError as error:
            raise table.error(record, f"{error}; say what it means with values=") from None
        label = Label(**row, **about, score=score)
        if labels.setdefault((label.id, label.sample), label) != label:
            raise table.error(record, f"the reply to item {label.id} has another label above; keep one")
        met.add(asked)
    left = {asked: record for asked, record in strays.items() if asked not in met}
    other = [record for asked, record in left.items() if asked in known]
    if not labels or (about["use"] == "sample" and len(other) > len(met)):  # which replies coincide is not random
        why = f"the reply is not the one that {model} gave" if other else f"this run has no reply with that {key}"
        raise table.error((other or [*left.values()])[0], f"{why}, and so it is for most labels in the file")
    if "reply" not in columns:
        warnings.warn(f"{table.label} has no replies, so its labels are taken to be of those of {model}", stacklevel=3)
    words = f"Left out, as labels of replies that this run lacks: {counted(len(left), 'question')} of {table.label}"
    return [*labels.values()], [Note("labels_left_out", f"{words} (row {one.row}).") for one in [*left.values()][:1]]


def _filled(table: Table, columns: Mapping[str, tuple[str, ...]], model: str) -> Iterable[tuple[Record, Json]]:
    """The records that have a label. Of several models' labels, this one's."""
    found = [(record, {role: text(record.get(column)) for role, column in columns.items()}) for record in table]
    if not (found := [(record, cells) for record, cells in found if not blank(cells["label"])]):
        raise InputError(f"{table.label} has nothing under {quoted('.'.join(columns['label']))}")
    own = [(record, cells) for record, cells in found if fold(cells.get("model")) == fold(model)]
    if not own and "model" in columns and "reply" not in columns:
        raise table.error(found[0][0], f"this is a label of {quoted(found[0][1]['model'])}, and none is of {model}")
    return own or found


def _row(table: Table, record: Record, cells: Json, rows: list[Row], taken: Mapping[tuple[str, int], Label]) -> Row:
    """The reply that a record is about, among those to its question. Ids are seldom the same in two tools."""
    if "reply" in cells:
        said = _loose(split_reasoning(cells["reply"])[0])
        rows = [row for row in rows if _loose(row["reply"]) == said]
    rows = [row for row in rows if row["id"] == cells.get("id", "").strip()] or rows
    if not blank(cells.get("sample")):
        same = [row for row in rows if str(row["sample"]) == cells["sample"].strip()]
        rows = same or rows * ("reply" in cells)
    if len({(row["question"], row["reply"]) for row in rows}) > 1:
        raise table.error(record, f"this could be any of {len(rows)} replies; give both the question and the reply")
    return min(rows, key=lambda row: (row["id"], row["sample"]) in taken, default={})


def _loose(content: str) -> str:
    """A text without what a spreadsheet changes: its spacing, and the apostrophe that disarms a formula."""
    return " ".join(unicodedata.normalize("NFC", content).lstrip("'").split())


def _word(label: object) -> str:
    """A label in any case. Its dashes count, as in -1 and 1, or B- and B."""
    return _loose(text(label)).casefold()
