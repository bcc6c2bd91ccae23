"""From a table with a text and a label column to examples. Knows no file format."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any
from unicodedata import normalize

from toolkit.core.errors import InputError
from toolkit.core.records import LETTERS, Json
from toolkit.decisions.questions import MOST_OPTIONS, TYPES, Example, Question, parse_questions
from toolkit.loaders import Table
from toolkit.loaders.cells import blank, first_gap, fold, plain, quoted, text
from toolkit.loaders.tables import Column

TEXT = ("text", "state", "sentence", "context", "message", "passage")
LABEL = ("label", "category", "class", "intent", "answer")
ASKING = {"choice": "Which label fits the text?", "score": "Which level fits the text?"}
STRAYS = 26  # where more labels than this occur just once, they are rare ones and no slips
YES_NO = {"true": 0, "yes": 0, "y": 0, "false": 1, "no": 1, "n": 1}


@dataclass(frozen=True)
class Layout:
    """The arguments of `load_examples` that describe a table."""

    text: str | Sequence[str] | None
    label: str | None
    instructions: str | None
    instructions_column: str | None
    type: str | None
    options: Sequence[str] | Mapping[str, object] | None
    question_id: str | None
    questions: Mapping[str, Json] | None
    label_base: int | None

    @property
    def texts(self) -> list[str]:
        return [self.text] if isinstance(self.text, str) else list(self.text or [])

    def expected(self) -> list[str]:
        return [*(self.texts or TEXT), *(self.questions or ([self.label] if self.label else LABEL))]


def with_labels(table: Table, layout: Layout, labels: Sequence[str]) -> Table:
    """The rows that have one of these labels."""
    column = _label_column(table, layout)
    found, classes = _found(table, column), table.classes.get(column[-1])
    found |= {_key(name): str(index) for index, name in enumerate(classes or [])}
    if unknown := [label for label in labels if _key(label) not in found]:
        near = "".join(f"; did you mean {quoted(one)}?" for one in get_close_matches(_key(unknown[0]), found, 1))
        raise InputError(f"{table.label}: no row has the label {quoted(unknown[0])}{near}")
    wanted = {_key(found[_key(label)]) for label in labels}
    kept = [record for record in table if _key(record.get(column)) in wanted]
    if classes:  # by name, so that the options are the classes that are left
        kept = [row._replace(values=row.values | {column[-1]: classes[int(text(row.get(column)))]}) for row in kept]
    return replace(table, records=kept, classes={}, source=table.source | {"labels": list(labels)})


def columns_used(table: Table, layout: Layout) -> dict[str, str]:
    labels = layout.questions or [".".join(_label_column(table, layout))]
    return {"text": ", ".join(map(".".join, _text_columns(table, layout))), "label": ", ".join(labels)}


def _text_columns(table: Table, layout: Layout) -> list[Column]:
    return [table.require(name, argument="text") for name in layout.texts] or [table.require(*TEXT, argument="text")]


def _label_column(table: Table, layout: Layout) -> Column:
    return table.require(*([layout.label] if layout.label else LABEL), argument="label")


def examples(table: Table, layout: Layout) -> list[Example]:
    if layout.type not in (None, *TYPES) or layout.label_base not in (None, 0, 1) or isinstance(layout.options, str):
        raise InputError(f"type must be one of {', '.join(TYPES)}, label_base 0 or 1, and options a list")
    texts = _text_columns(table, layout)
    asking = layout.instructions_column and table.require(layout.instructions_column, argument="instructions_column")
    if layout.questions is not None:
        questions = parse_questions(plain(layout.questions))
        columns = {key: table.require(key) for key in questions}
    else:
        column = _label_column(table, layout)
        key = "label" if layout.question_id is None else layout.question_id
        questions, columns = parse_questions({key: _question(table, column, layout)}), {key: column}
    meanings = {key: _meanings(table, columns[key], question, layout) for key, question in questions.items()}
    made = []
    for record in table:
        parts = {column[-1]: record.get(column) for column in texts}
        if all(map(blank, parts.values())) or (asking and blank(record.get(asking))):
            raise table.error(record, "the text or its question is blank")
        labels = {}
        for key, column in columns.items():
            cell = record.get(column)
            if not blank(cell) and _key(cell) not in meanings[key]:
                known = ", ".join(map(quoted, questions[key].titles[:30])) + ", ..." * (len(questions[key].names) > 30)
                raise table.error(record, f"the label {quoted(cell)} is not one of the options ({known})")
            if not blank(cell):
                labels[key] = meanings[key][_key(cell)]
        if not labels:
            raise table.error(record, "the label is missing")
        asked = {k: replace(q, instructions=record.get(asking)) for k, q in questions.items()} if asking else questions
        made.append(Example(parts if len(parts) > 1 else record.get(texts[0]), asked, labels))
    return made


def _key(cell: object) -> str:
    """A label whatever its case and spacing, and a whole number however a spreadsheet wrote it."""
    label = " ".join(normalize("NFKC", text(cell)).casefold().split()).removeprefix("__label__")  # fastText's mark
    number = re.fullmatch(r"([+-]?\d{1,9})(?:[.,]0*)?", label)
    return str(int(number[1])) if number else label


def _found(table: Table, column: Column) -> dict[str, str]:
    """Each distinct label, in its commonest spelling."""
    spellings = Counter(text(cell).strip() for record in table if not blank(cell := record.get(column)))
    ranked = sorted(spellings, key=lambda spelling: (spellings[spelling], spelling))
    return {_key(spelling): spelling for spelling in ranked}


def _whole(key: str) -> bool:
    return bool(re.fullmatch(r"-?\d{1,9}", key))


def _warn_of_strays(table: Table, column: Column) -> None:
    """Where the labels found are the options, a gap or a slip of the pen becomes one more."""
    cells = [record.get(column) for record in table]
    keys = list(map(_key, cells))
    counts, fix = Counter(keys), "it is now an option of its own; correct it, or name the options with options="
    if (gap := first_gap(cells)) is not None:
        table.warn(table.records[gap], f"the label {quoted(cells[gap])} looks like a missing one, but {fix}")
    singles = [key for key in counts if counts[key] == 1 and not re.search(r"\d", key)]
    for key in singles if len(singles) <= STRAYS else ():
        if like := get_close_matches(key, [other for other in counts if counts[other] > 1], 1, 0.88):
            table.warn(
                table.records[keys.index(key)], f"the label {quoted(key)} resembles {quoted(like[0])}, but {fix}"
            )


def _levels(table: Table, used: list[int]) -> list[str]:
    """A scale in even steps, since a level that no row happens to have still lies between its neighbours."""
    scale = range(used[0], used[-1] + 1, math.gcd(*(level - used[0] for level in used)))
    levels = list(scale) if len(scale) <= min(2 * len(used), len(LETTERS)) else used
    if len(scale) > len(used):
        warnings.warn(
            f"{table.label}: the labels {', '.join(map(str, used))} leave gaps, and the levels are taken to be"
            f" {', '.join(map(str, levels))}, one step apart; name others with options=",
            stacklevel=2,
        )
    return list(map(str, levels))


def _question(table: Table, column: Column, layout: Layout) -> Json:
    found = _found(table, column)
    options: Any = plain(layout.options) if layout.options is not None else table.classes.get(column[-1])
    kind = layout.type or ("noul" if options is None and found and found.keys() <= YES_NO.keys() else "choice")
    if options is None and kind != "noul":
        if not 2 <= len(found) <= MOST_OPTIONS:
            some = ", ".join(sorted(found.values(), key=str.casefold)[:100])
            raise InputError(
                f"{table.label}: column {quoted(column[-1])} has {len(found)} different labels, and a question takes 2 "
                f"to {MOST_OPTIONS:,} options; "
                + (
                    "name them all with options="
                    if len(found) < 2
                    else f"keep only the rows of some labels, with labels= among {some}"
                )
            )
        _warn_of_strays(table, column)
        numbers = all(map(_whole, found))
        if kind == "score" and not numbers:
            odd = next(row for row in table if not (blank(row.get(column)) or _whole(_key(row.get(column)))))
            raise table.error(
                odd,
                f"the label {quoted(odd.get(column))} is no whole number, and a score needs its levels in order; "
                "correct it, or pass them, lowest first, as options=",
            )
        options = sorted(found, key=int) if numbers else list(found.values())
        options = _levels(table, list(map(int, options))) if kind == "score" else options
    if kind == "choice" and not isinstance(options, Mapping):
        options = dict.fromkeys(map(text, options))
    criteria = options if kind != "noul" or isinstance(options, Mapping) else None
    if kind == "noul" and layout.instructions is None and not layout.instructions_column:
        raise InputError(f"{table.label} has yes/no labels; say what they answer with instructions=")
    instructions = ASKING.get(kind, layout.instructions_column) if layout.instructions is None else layout.instructions
    return {"type": kind, "instructions": instructions, "criteria": criteria}


def _meanings(table: Table, column: Column, question: Question, layout: Layout) -> dict[str, int]:
    """The option that each way of writing a label stands for."""
    found, size, classes = _found(table, column), len(question.names), table.classes.get(column[-1])
    if question.type == "noul":
        named = {str(index): YES_NO[fold(name)] for index, name in enumerate(classes or []) if fold(name) in YES_NO}
        return YES_NO | {"1": 0, "0": 1} | named
    by_name = {_key(title): index for index, title in enumerate(question.titles)}
    if len(by_name) < size:
        raise InputError(f"{table.label}: two options differ only in case or spacing, so labels cannot tell them apart")
    if classes and all(_key(name) in by_name for name in classes):
        return {str(index): by_name[_key(name)] for index, name in enumerate(classes)}
    numbers = {int(key) for key in found if _whole(key)}
    if not numbers or (layout.label_base is None and not classes and any(map(_whole, by_name))):
        return by_name
    base = 0 if classes else layout.label_base
    if base is None:
        if (0 in numbers) == (size in numbers):
            raise InputError(f"{table.label}: the labels could count the options from 0 or from 1; pass label_base=")
        base = int(size in numbers)
    listed = [question.names.index(name) for name in question.criteria] if question.type == "choice" else range(size)
    return by_name | {str(place): index for place, index in enumerate(listed, base)}
