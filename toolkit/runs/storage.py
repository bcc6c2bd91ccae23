"""The file format of a saved run: JSON, so that opening one runs nothing. Knows nothing of what the tables hold.

The head is the first line and each row is one more, so a file of any size is written and read a little at a time, and
listing reads no row.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO, Literal

import pandas as pd
from pydantic import BaseModel, ValidationError

from toolkit.core.errors import InputError
from toolkit.core.files import MAX_BYTES, PathLike, check_version, parse_json, write_atomically
from toolkit.core.records import Json
from toolkit.runs.rows import records

FORMAT = "evalbook-run"
VERSION = 3  # laid out as 2, for what a reader of 2 would misread
DTYPES = ("str", "bool", "boolean", "int64", "Int64", "float64", "Float64", "object")
TEXT = pd.Series(dtype="str").dtype  # before pandas 3 it is `object`, which other columns have too
OPENINGS = [f'{{"format": "{FORMAT}", "version": {version}, '.encode() for version in range(2, VERSION + 1)]
ROWS_FOLLOW = b'"records": ['
CHUNK = 4 << 20  # bytes of rows in hand at a time
SHORTEST_SHARED = 200  # characters of a text that is worth storing as a stretch of another in its row

Tables = dict[str, pd.DataFrame]


class Head(BaseModel):
    kind: str
    listing: Json = {}
    provenance: Json
    tables: dict[str, dict[str, Literal[DTYPES]]]  # type: ignore[valid-type]


def write_run(
    path: PathLike, kind: str, listing: Json, provenance: Json, tables: Tables, beside: Json, version: int = 2
) -> Path:
    """`beside` holds another tool's keys, which come last."""
    types = {name: {str(key): _dtype(table[key]) for key in table} for name, table in tables.items()}
    head = {"format": FORMAT, "version": version, "kind": kind, "listing": listing, "provenance": provenance}

    def parts() -> Iterator[str]:
        yield _json(head | {"tables": types, "records": []}).removesuffix("]}")
        lines = (line for name, table in tables.items() for line in _lines(name, table, list(types[name].values())))
        yield from (f"{',' * bool(number)}\n{line}" for number, line in enumerate(lines))
        yield "\n]"
        yield from (f",\n{_json(key)}: {_json(value)}" for key, value in beside.items() if key not in head)
        yield "}\n"

    return write_atomically(path, parts())


def read_head(path: Path) -> Head | None:
    """None unless the file lies in lines as it was written, and reaches its end."""
    with suppress(OSError):  # reading it whole will say what is wrong
        if path.is_file():
            with path.open("rb") as file:
                if (opening := file.read(len(OPENINGS[0]))) in OPENINGS:
                    line = opening + file.readline(MAX_BYTES).rstrip()
                    file.seek(-3, os.SEEK_END)
                    if line.endswith(ROWS_FOLLOW) and file.read().rstrip().endswith(b"}"):
                        return checked(parse_json(line + b"]}", path), path)
    return None


def checked(document: Json, path: PathLike) -> Head:
    check_version(document, VERSION, path)
    try:
        return Head.model_validate(document)
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {first_fault(error)}") from error


def read_tables(head: Head, path: Path) -> Tables:
    with path.open("rb") as file:
        file.readline()
        return as_tables(head, _chunks(file, path))


def as_tables(head: Head, chunks: Iterable[list[list[Any]]]) -> Tables:
    parts: dict[str, list[pd.DataFrame]] = {name: [] for name in head.tables}
    for chunk in chunks:
        for name, rows in groupby(chunk, lambda record: record[0]):
            parts[name].append(_frame([record[1:] for record in rows], head.tables[name]))
    return {name: pd.concat(own or [_frame([], head.tables[name])], ignore_index=True) for name, own in parts.items()}


@contextmanager
def as_damage(path: PathLike) -> Iterator[None]:
    """What fails on reading a file's content is the file's fault."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{path} is damaged: {error} is missing or misplaced") from error
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{path} is damaged: a value is missing or of the wrong kind ({error})") from error


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"


def plain(value: object) -> object:
    """A JSON value for whatever a user put in an item's metadata or a grader's log."""
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, skipkeys=True, default=plain)


def _dtype(column: pd.Series) -> str:
    if column.dtype == TEXT and pd.api.types.infer_dtype(column) == "string":
        return "str"
    return str(column.dtype) if str(column.dtype) in DTYPES else "object"


def _lines(name: str, table: pd.DataFrame, types: list[str]) -> Iterator[str]:
    """A text that lies within another of its row, as reasoning does in a reply, becomes [column, start, end]."""
    texts = [place for place, dtype in enumerate(types) if dtype == "str"]
    step = max(1, CHUNK * len(table) // int(table.memory_usage().sum() + 1))
    for start in range(0, len(table), step):
        for row in records(table[start : start + step]):
            cells = list(row.values())
            long = sorted(
                (at for at in texts if len(cells[at] or "") >= SHORTEST_SHARED), key=lambda at: len(cells[at])
            )
            for rank, at in enumerate(long):
                for other in reversed(long[rank + 1 :]):  # the longest that holds it lies within no other
                    if (found := cells[other].find(cells[at])) >= 0:
                        cells[at] = [other, found, found + len(cells[at])]
                        break
            yield _json([name, *cells])


def _chunks(file: BinaryIO, path: Path) -> Iterator[list[list[Any]]]:
    while lines := file.readlines(CHUNK):
        end = next((at for at, line in enumerate(lines) if line.startswith(b"]")), None)
        yield parse_json(
            b"[" + b"".join(lines[:end]).rstrip().removesuffix(b",") + b"]", f"{path} is damaged: its rows"
        )
        if end is not None:
            return
    raise InputError(f"{path} is damaged: it breaks off among its rows")


def _frame(rows: list[list[Any]], types: Mapping[str, str]) -> pd.DataFrame:
    if any(len(row) != len(types) for row in rows):
        raise ValueError(f"a row does not have {len(types)} cells")
    columns = {}
    for place, (name, dtype) in enumerate(types.items()):
        cells = [row[place] for row in rows]
        if dtype == "str":
            cells = [row[c[0]][c[1] : c[2]] if isinstance(c, list) else c for row, c in zip(rows, cells, strict=True)]
        columns[name] = pd.Series(cells, dtype=dtype)
    return pd.DataFrame(columns)
