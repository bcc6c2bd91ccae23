"""Reading the QA and result files that TAIL writes. Knows their layouts, and calls no model."""

import re
from bisect import bisect_left
from itertools import accumulate
from pathlib import Path
from typing import Annotated, TypeVar

import pandas as pd
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from toolkit.core.errors import InputError, NotARunError
from toolkit.core.files import PathLike
from toolkit.core.notes import Note
from toolkit.core.records import LETTERS, Item, Json, digest
from toolkit.runs.provenance import with_notes
from toolkit.runs.rows import Case, scored
from toolkit.runs.storage import first_fault
from toolkit.tail.benchmark import MISSING, Benchmark, candidate_table, question_row
from toolkit.tail.questions import Question
from toolkit.tail.result import TailRun, result_tables

TOKENIZER = {"name": "TAIL's tokenizer (o200k_base)"}
CONFOUNDED = Note("depth_confounded", "The depths have different questions, so depth is confounded with difficulty.")
OWN_VERDICTS = Note(
    "imported_verdicts",
    "These are the file's own verdicts. TAIL's extractor names a letter even for a reply that gives none; "
    "regrade() grades the replies by rule.",
)


def _only(value: object) -> object:
    """Published results hold their replies in lists of one."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _letter(value: object) -> object:
    """TAIL reads only the first character of a key."""
    return found[0].upper() if isinstance(value := _only(value), str) and (found := re.search(r"\w", value)) else value


def _options(value: object) -> object:
    if not isinstance(value, list | dict):
        return value
    keys, texts = (LETTERS, value) if isinstance(value, list) else (map(_letter, value), value.values())
    lettered = dict(zip(keys, texts, strict=False))
    if len(lettered) < len(value):
        raise ValueError(f"each of the {len(value)} options needs a letter of its own")
    return lettered


class Asked(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    question: str
    options: Annotated[dict[str, str], BeforeValidator(_options)]
    answer: Annotated[str, BeforeValidator(_letter)]

    @model_validator(mode="after")
    def _keyed(self) -> "Asked":
        if len(self.options) < 2 or set(self.options) != set(LETTERS[: len(self.options)]):
            raise ValueError(f"the options must be lettered from A, not {', '.join(self.options)}")
        if self.answer not in self.options:
            raise ValueError(f"the key {self.answer!r} is not one of the options")
        return self

    @property
    def choices(self) -> tuple[str, ...]:
        return tuple(text for _, text in sorted(self.options.items()))


class Posed(BaseModel):
    QA: Asked
    doc_index: int = 0
    depth: int = Field(ge=0, le=100)
    context: str = Field(pattern=r"\S")
    document_length: int = Field(gt=0)
    whole_document: Annotated[list[str], BeforeValidator(lambda text: [text] if isinstance(text, str) else text)]


class Answered(Asked):
    answer: Annotated[str, BeforeValidator(_letter)] = Field(alias="ground_truth")
    doc_index: int | None = None
    depth: int = Field(ge=0, le=100)
    token_lengths: int = Field(gt=0)
    result: bool
    LLM_original_answer: Annotated[str | None, BeforeValidator(_only)] = None
    LLM_extracted_answer: Annotated[str | None, BeforeValidator(_only)] = None


Layout = TypeVar("Layout", bound=BaseModel)


def open_tail(content: list[object], path: PathLike) -> Benchmark | TailRun:
    """What a parsed list of TAIL's records holds."""
    if content and isinstance(content[0], dict) and content[0].keys() & {"QA", "whole_document"}:
        return _benchmark(_validated(Posed, content, path), path)
    if content and isinstance(content[0], dict) and content[0].keys() & {"token_lengths", "ground_truth"}:
        return _results(_validated(Answered, content, path), path)
    raise NotARunError(f"{path} is not a saved run: it is a list, but not of TAIL's questions or results")


def _validated(layout: type[Layout], content: list[object], path: PathLike) -> list[Layout]:
    checked = []
    for number, record in enumerate(content, 1):
        try:
            checked.append(layout.model_validate(record))
        except ValidationError as error:
            fault = first_fault(error).removeprefix(": ").replace("Value error, ", "")
            raise InputError(f"{path}, record {number}: {fault}") from None
    return checked


def _benchmark(posed: list[Posed], path: PathLike) -> Benchmark:
    """A window that lies within a longer one of the same question is stored as offsets into that."""
    questions = [Question(p.QA.question, p.QA.choices, p.QA.answer, p.context, 0) for p in posed]
    ids = [digest(q.id, q.choices, p.doc_index)[:10] for q, p in zip(questions, posed, strict=True)]
    pieces: list[str] = []
    stored: dict[str, list[tuple[int, str, list[int]]]] = {}
    rows, windows, size = {}, {}, 0
    for index in sorted(range(len(posed)), key=lambda index: -posed[index].document_length):
        record, id = posed[index], ids[index]
        text, cuts = "".join(record.whole_document), [0, *accumulate(map(len, record.whole_document))]
        for base, longer, own in stored.setdefault(id, []):
            first = bisect_left(own, at := longer.find(text))
            if at >= 0 and own[first : first + len(cuts)] == [at + cut for cut in cuts]:
                start = base + at
                break
        else:
            stored[id].append((start := size, text, cuts))
            pieces += filter(None, record.whole_document)
            size += len(text)
        held = record.context in text or _holds_each_line(text, record.context)
        windows[index] = (
            id,
            record.document_length,
            record.depth,
            start,
            start + len(text),
            "from TAIL" if held else MISSING,
        )
        if id not in rows:
            offset = start + max(0, text.find(record.context))
            rows[id] = question_row(questions[index], record.doc_index, id) | {"offset": offset}
            del rows[id]["kind"], rows[id]["opening"]  # which the file does not say
    table = pd.DataFrame(
        [windows[i] for i in range(len(posed))], columns=["id", "length", "depth", "start", "end", "placement"]
    )
    table = table.drop_duplicates(ignore_index=True)
    provenance: Json = {"imported": str(path), "tokenizer": TOKENIZER, "writer": None}
    if repeats := len(posed) - len(table):
        provenance = with_notes(provenance, Note("repeats", f"{repeats} records repeat others, and were left out."))
    if (table.groupby("id")["depth"].nunique() < table["depth"].nunique()).any():
        provenance = with_notes(provenance, CONFOUNDED)
    tables = {"windows": table, "text": pd.DataFrame({"text": pieces}, dtype="str"), "candidates": candidate_table()}
    return Benchmark(pd.DataFrame([rows[id] for id in dict.fromkeys(ids)]), provenance, tables)


def _holds_each_line(text: str, evidence: str) -> bool:
    """Whatever the spacing. The facts of a chain or a count are exported a line each, and stand apart."""
    bare = "".join(text.split())
    return all("".join(line.split()) in bare for line in evidence.split("\n"))


def _results(answered: list[Answered], path: PathLike) -> TailRun:
    """With TAIL's own verdicts, so that its figures are reproduced."""
    rows, seen = [], dict[tuple[str, int, int], int]()
    for record in answered:
        item = Item(digest(record.question, record.choices)[:10], record.question, record.answer, record.choices)
        cell = item.id, record.token_lengths, record.depth
        seen[cell] = seen.get(cell, -1) + 1
        extracted = _letter(record.LLM_extracted_answer) or None
        known: Json = {"length": record.token_lengths, "depth": record.depth, "document": record.doc_index}
        known |= {"prompt": None, "reply": record.LLM_original_answer, "extracted": extracted}
        blank = record.LLM_extracted_answer == "" and not record.result
        rows.append(Case(item, "", seen[cell]).row() | known | scored(record.result, "no_answer" if blank else "ok"))
    provenance = {
        "model": {"name": Path(path).stem.removeprefix("result_")},
        "benchmark": {"tokenizer": TOKENIZER},
        "method": "generate",
        "imported": str(path),
    }
    grid, tables = result_tables(rows, None)
    return TailRun(grid, with_notes(provenance, OWN_VERDICTS), tables)
