"""A question's options, and which of them an answer means. Knows nothing of files or of the other columns."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple
from unicodedata import normalize

from toolkit.core.errors import InputError
from toolkit.core.records import LETTERS
from toolkit.loaders.cells import Cell, blank, fold, plain, quoted, text
from toolkit.loaders.tables import Column, Record, Table

STRING = r"""'(?>(?:[^'\\]|\\.)*)'|"(?>(?:[^"\\]|\\.)*)\""""
STEMS = re.compile(  # of the names of options' columns
    r"|(?:mcq?|answer)?(?:op|opt|option|choice|ans|answer|alt|alternative|response|ending|sol|solution|candidate)"
    r"|antwort|opci[oó]n|opção|opzione|alternativa|respuesta|réponse|choix|вариант|选项|選項|選択肢|보기"
)


class Posed(NamedTuple):
    """A row's answer as written, with its options and whatever labels the file gives them."""

    record: Record
    answer: str
    options: tuple[str, ...]
    labels: tuple[str, ...]


def option_columns(table: Table, gold: Column | None = None) -> list[Column]:
    """`choices` or `options`, else a run of columns such as A, B, ... or choice0, choice1, ... or option_a, ...

    Names that other things have too, such as `Answer 1`, count where the answers in `gold` point at them.
    """
    if column := table.find("choices", "options", "question.choices", "answer choices", "answer options"):
        return [column]
    runs = column_runs(table)
    for stem in ("", "choice", "option"):
        if stem in runs and (stem or not re.search(r"\d", runs[stem][0][0])):
            return runs[stem]
    return next(
        (run for stem, run in runs.items() if gold and STEMS.fullmatch(stem) and points_at(table, gold, run)), []
    )


def column_runs(table: Table) -> dict[str, list[Column]]:
    """Columns whose names differ only in a letter from A on, or a number from 0 or 1 on; by what they share."""
    marked: dict[str, dict[str, Column]] = {}
    for name in table.columns:
        if parts := re.fullmatch(
            r"(.*?)(\d{1,2}|[a-z])(?:text)?", re.sub(r"[\W_]", "", normalize("NFKC", name).casefold())
        ):
            marked.setdefault(parts[1], {}).setdefault(parts[2], (name,))
    runs: dict[str, list[Column]] = {}
    for stem, columns in marked.items():
        for marks in (LETTERS.lower(), range(26), range(1, 27)):
            if len(run := [columns[mark] for mark in takewhile(columns.__contains__, map(str, marks))]) > 1:
                runs.setdefault(stem, run)
    return runs


def points_at(table: Table, gold: Column, columns: Sequence[Column]) -> bool:
    """Whether most answers are the letter, number or name of one of these columns, or the text in one of them."""
    labels = tuple(fold(column[-1]) for column in columns)
    lettered = not re.search(r"\d", labels[0])  # Answer 1 and Answer 2 may be two wordings of the answer
    hits = 0
    for record in table:
        row = Posed(record, text(record.get(gold)), tuple(text(record.get(column)) for column in columns), labels)
        ways = {way for way, place in _readings(row).items() if place is not None}
        hits += bool(ways if lettered else ways - {"text"})
    return 2 * hits > len(table)


def read_options(table: Table, record: Record, columns: Sequence[Column]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The row's options and their labels. Empty cells at the end mean that it has fewer options, or none."""
    if len(columns) == 1:
        options, labels = _unpack(record.get(columns[0]))
    else:
        options, labels = [record.get(column) for column in columns], [column[-1] for column in columns]
    while options and blank(options[-1]):
        options = options[:-1]
    if len(options) == 1 or any(isinstance(option, list | dict) for option in options):
        raise table.error(
            record,
            f'cannot read two or more choices from {quoted(options[0])}; write a list such as ["yes", "no"], or one '
            "column per choice, and name the column or columns with choices=",
        )
    if len(options) > len(LETTERS):
        raise table.error(record, f"{len(options)} choices, and the limit is {len(LETTERS)}")
    if empty := [letter for letter, option in zip(LETTERS, options, strict=False) if blank(option)]:
        raise table.error(record, f"choice {empty[0]} is empty")
    return tuple(map(text, options)), tuple(map(fold, labels[: len(options)]))


def is_marked(cell: Cell) -> bool:
    marks = cell.get("labels", list(cell.values())) if isinstance(cell, dict) else None
    return isinstance(marks, list) and len(marks) > 1 and all(mark in (0, 1) for mark in marks)


def marked_options(table: Table, record: Record, column: Column) -> tuple[tuple[str, ...], str]:
    """The options and the right one's letter, from {text: 1 or 0} or from lists of `choices` and `labels`."""
    targets = nested(record.get(column))
    targets = targets if isinstance(targets, dict) else {}
    lists = targets.get("choices", [*targets]), targets.get("labels", [*targets.values()])
    options, marks = (part if isinstance(part, list) else [] for part in lists)
    if not (2 <= len(options) == len(marks) <= len(LETTERS) and marks.count(1) == 1):
        raise table.error(record, f"{column[-1]} must hold choices and as many labels, of which exactly one is 1")
    return tuple(map(text, options)), LETTERS[marks.index(1)]


def nested(cell: Cell) -> Cell:
    """The list or record that a cell holds, also where a flat file has it as text."""
    return _parse(cell.strip()) if isinstance(cell, str) and cell.strip() else cell


def _unpack(cell: Cell) -> tuple[list[Cell], list[Cell]]:
    cell = nested(cell)
    if isinstance(cell, list):
        records = [part for part in cell if isinstance(part, dict) and "text" in part]
        if len(records) == len(cell):
            return [part["text"] for part in records], [part.get("label") for part in records]
    if isinstance(cell, dict) and isinstance(texts := cell.get("text"), list):
        return texts, labels if isinstance(labels := cell.get("label"), list) else []
    if isinstance(cell, dict) and all(len(key) <= 2 for key in cell):  # {"A": ..., "B": ...}
        keys = sorted(cell, key=lambda key: (len(key), key))
        return [cell[key] for key in keys], [*keys]
    return cell if isinstance(cell, list) else [cell], []


def _parse(cell: str) -> Cell:
    """Options in one cell of text: JSON, a list as pandas writes it, or parted by one kind of separator."""
    if re.fullmatch(rf"\[(?:{STRING})(?:\s+(?:{STRING}))+\]", cell):  # a NumPy array has no commas
        cell = f"[{', '.join(re.findall(STRING, cell))}]"
    if cell[0] + cell[-1] in ("[]", "{}"):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return plain(parse(cell))
        return cell
    marks = [mark for mark in "|;\n" if mark in cell]
    return [part.strip() for part in cell.split(marks[0])] if len(marks) == 1 else cell


def _readings(row: Posed) -> dict[str, int | None]:
    """The position that the answer means under each way of reading it."""
    answer, options = row.answer.strip(), [option.strip() for option in row.options]
    mark = re.sub(r"^\(?(\w+)[).:]?$", r"\1", normalize("NFKC", answer))
    number = int(match[1]) if (match := re.fullmatch(r"(\d{1,3})(\.0*)?", answer)) else -1
    if answer not in options:
        answer, options = answer.casefold(), [option.casefold() for option in options]
    lettered = LETTERS.find(mark.upper()) if len(mark) == 1 and mark.isascii() else -1
    places = {
        "label": row.labels.index(fold(mark)) if re.fullmatch(r"\w[\w ]*", mark) and fold(mark) in row.labels else -1,
        "letter": lettered,
        "text": options.index(answer) if answer in options else -1,
        "0": number,
        "1": number - 1,
    }
    return {way: place if 0 <= place < len(options) else None for way, place in places.items()}


def answer_letters(table: Table, rows: Sequence[Posed], base: int | None, is_text: bool) -> list[str]:
    """Each row's letter. The whole column decides how answers are read, since one cell seldom can."""
    readings = [_readings(row) for row in rows]
    ways = ["text"] if is_text else [str(base)] if base is not None else ["label", "letter", "text", "0", "1"]
    fits = {way: sum(reading[way] is not None for reading in readings) for way in ways}
    best = max(ways, key=lambda way: fits[way])
    if best not in ("label", "letter") and fits[best] == len(rows):
        rivals = [way for way in ways if fits[way] == len(rows)]
        if "0" in rivals and all(re.fullmatch(r"\D*0\W?", "".join(row.labels[:1])) for row in rows):
            rivals = [way for way in rivals if way != "1"]  # the first option's column is named choice0
        for row, reading in zip(rows, readings, strict=True):
            if len({reading[way] for way in rivals}) > 1:
                raise _ambiguous(table, row, rivals)
    # People mix letters and texts in one column; a number is never guessed at row by row.
    order = [best] if best.isdigit() else [best, *(way for way in ways if not way.isdigit())]
    letters = []
    for row, reading in zip(rows, readings, strict=True):
        way, count = next((way for way in order if reading[way] is not None), best), len(row.options)
        if (place := reading[way]) is None:
            span = f"{best}-{int(best) + count - 1}" if best.isdigit() else f"A-{LETTERS[count - 1]}"
            raise table.error(row.record, f"answer {quoted(row.answer)} is not one of the {count} choices ({span})")
        if way == "text" and row.options.count(row.options[place]) > 1:
            raise table.error(row.record, f"answer {quoted(row.answer)} is the text of two choices; give its letter")
        letters.append(LETTERS[place])
    return letters


def _ambiguous(table: Table, row: Posed, ways: Sequence[str]) -> InputError:
    meanings = ["be a choice's text" if way == "text" else f"count from {way}" for way in ways]
    fixes = ["answer_is_text=True" if way == "text" else f"answer_base={way}" for way in ways]
    return table.error(
        row.record, f"answer {quoted(row.answer)} could {' or '.join(meanings)}; pass {' or '.join(fixes)}"
    )
