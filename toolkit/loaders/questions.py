"""Turn a table into items: find its columns and check every row. Knows no file format and no named dataset."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

from toolkit.core.errors import InputError
from toolkit.core.records import Item, Json
from toolkit.loaders.cells import NUMBER, Shown, blank, fold, quoted, stored, text
from toolkit.loaders.doubts import warn_of_answers, warn_of_missing_options, warn_of_options, warn_of_other_options
from toolkit.loaders.items import Items
from toolkit.loaders.options import Posed, answer_letters, is_marked, marked_options, option_columns, read_options
from toolkit.loaders.tables import Column, Record, Table

QUESTION = ("question", "problem")
ANSWER = ("answer", "answerKey")
REFERENCE = ("reference", "reference answer")
LIKE_AN_ANSWER = r"answer|truth|response|^a$|\b(?:ans|gold|target|label|solution|expected|correct|key|result|output)\b"


def to_items(
    table: Table,
    *,
    question: str | None = None,
    answer: str | Literal[False] | None = None,
    choices: str | Sequence[str] | None = None,
    id: str | None = None,
    answer_base: int | None = None,
    answer_is_text: bool = False,
) -> Items:
    if answer_base not in (None, 0, 1) or (answer_base is not None and answer_is_text):
        raise InputError("pass answer_base=0, answer_base=1 or answer_is_text=True, and only one of them")
    asked = table.require(*names(question, QUESTION), argument="question")
    asked = table.find(".".join([*asked, "stem"])) or asked
    key = table.find("id") if id is None else table.require(id, argument="id")
    if answer is False or (answer is None and not choices and _has_no_answers(table, [asked, key])):
        return _open_questions(table, asked, key)
    try:
        gold = table.require(*names(answer, (*ANSWER, *REFERENCE)), argument="answer")
    except InputError as error:
        raise InputError(f"{error}; for questions that have no answers, pass answer=False") from None
    if choices is None and is_marked(table.records[0].get(gold)):
        listed = [gold]  # the answer marks the right one among its own options
    elif choices is None:
        listed = option_columns(table, gold)
        listed = [] if asked in listed or gold in listed else listed
    else:
        named = [choices] if isinstance(choices, str) else choices
        listed = [table.require(name, argument="choices") for name in named]
    items, posed = [], {}
    for index, record in enumerate(table):
        wording = cell(table, record, asked, "question")
        if listed == [gold]:
            options, given = marked_options(table, record, gold)
        else:
            options, labels = read_options(table, record, listed)
            given = _answer(table, record, gold, free=not options)
            if options:
                posed[index] = Posed(record, given, options, labels)
        identity = cell(table, record, key, "id").strip() if key else str(index)
        about = without(record.values, [asked, gold, key or (), *listed])
        if not options and "####" not in given and (working := text(record.get(gold)).rpartition("####")[0].strip()):
            about = {"solution": working} | about
        items.append(Item(identity, wording, given, options, about))
    check_ids(table.label, [(record.row, item.id) for record, item in zip(table, items, strict=True)])
    warn_of_answers(table, items, gold)
    if choices is None and not listed:
        warn_of_missing_options(table, items, gold)
    elif choices is None:
        warn_of_other_options(table, items, listed)
    if listed == [gold] and len(items) > 1 and {item.answer for item in items} == {"A"}:
        table.warn(table.records[0], "here and in every row the right choice is the first, which a model may favour")
    base = None if answer_base is None else int(answer_base)
    for index, letter in zip(posed, answer_letters(table, list(posed.values()), base, answer_is_text), strict=True):
        items[index] = replace(items[index], answer=letter)
    warn_of_options(table, items, listed)
    columns = {"question": ".".join(asked), "answer": ".".join(gold), "choices": [".".join(part) for part in listed]}
    settled = {"answer_is_text": True} if answer_is_text else {} if base is None else {"answer_base": base}
    return Items(items, table.name, {**table.source, "columns": columns, **settled})


def _has_no_answers(table: Table, used: Sequence[Column | None]) -> bool:
    """Not where a column may be the answer under another name, or holds options. Any other column gets a warning."""
    if gold := table.find(*ANSWER, *REFERENCE):
        return all(blank(record.get(gold)) for record in table) and not option_columns(table, gold)
    others = [name for name in table.columns if (name,) not in used]
    if any(re.search(LIKE_AN_ANSWER, fold(name)) for name in others) or option_columns(table):
        return False
    if others:
        table.warn(
            table.records[0],
            f"no column holds answers, so a judge must grade the replies; if {' or '.join(map(quoted, others[:9]))} "
            "does, name it with answer=, and if not, pass answer=False",
        )
    return True


def _open_questions(table: Table, asked: Column, key: Column | None) -> Items:
    items = [
        Item(
            cell(table, record, key, "id").strip() if key else str(index),
            cell(table, record, asked, "question"),
            "",
            metadata=without(record.values, [asked, key or ()]),
        )
        for index, record in enumerate(table)
    ]
    check_ids(table.label, [(record.row, item.id) for record, item in zip(table, items, strict=True)])
    return Items(items, table.name, {**table.source, "columns": {"question": ".".join(asked), "answer": False}})


def names(given: str | Literal[False] | None, usual: Sequence[str]) -> Sequence[str]:
    return usual if given is None or given is False else [given]


def cell(table: Table, record: Record, column: Column, role: str) -> str:
    """The text of a cell that must hold one value."""
    value = record.get(column)
    if blank(value):
        raise table.error(record, f"the {role} is missing")
    if isinstance(value, list | dict):
        inner = f'"{".".join(column)}.{next(iter(value))}"' if value and isinstance(value, dict) else None
        fix = f"name a field inside it, such as {role}={inner}" if inner else f"name another column with {role}="
        raise table.error(record, f"the {role} is a {'list' if isinstance(value, list) else 'record'}, not text; {fix}")
    return text(value)


def check_ids(where: str, ids: Iterable[tuple[int, str]]) -> None:
    first: dict[str, int] = {}
    for row, identity in ids:
        if first.setdefault(identity, row) != row:
            raise InputError(
                f"{where}, row {row}: duplicate id {quoted(identity)}, first used in row {first[identity]}"
            )


def without(values: Json, used: Sequence[Column]) -> Json:
    """What is left of a record for an item's metadata."""
    kept = {}
    for key, value in values.items():
        inner = [column[1:] for column in used if column[:1] == (key,)]
        if not inner:
            kept[key] = stored(value)
        elif all(inner) and isinstance(value, dict) and (rest := without(value, inner)):
            kept[key] = rest
    return kept


def _answer(table: Table, record: Record, column: Column, *, free: bool) -> str:
    value, classes = record.get(column), table.classes.get(column[0])
    if classes and isinstance(value, int):
        if not 0 <= value < len(classes):  # the hub marks a withheld label -1
            raise table.error(record, "the answer is missing; try another split")
        return classes[value]
    if free and isinstance(value, Shown) and not isinstance(value.stored, str):
        # A reply is compared with the number, which a format can only round or dress.
        telling = re.fullmatch(r"-?[\d.]+%|-?[\d ]+/\d+|0\d+", value) and not value.rounded
        return text(value if telling else value.stored)
    given = cell(table, record, column, "answer")
    if closing := re.search(rf"\n(?:A|Answer): *({NUMBER})\s*$", given):  # GSM8K's other way to end a solution
        return closing[1].replace(",", "")
    _, marked, final = given.rpartition("####")
    return final.strip().replace(",", "") if marked and re.fullmatch(NUMBER, final.strip()) else given
