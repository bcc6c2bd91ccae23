"""The user's own questions, each tied to the one place in the text where its evidence stands. Knows no token."""

import os
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator, Sequence

import numpy as np

from toolkit.core.errors import InputError
from toolkit.core.records import Item, Json
from toolkit.loaders.cells import blank, fold, quoted, text
from toolkit.loaders.items import Items
from toolkit.loaders.questions import ANSWER, QUESTION, to_items
from toolkit.loaders.tables import Table, read_table
from toolkit.tail.questions import Question, malformed

EVIDENCE = ("evidence", "quote", "passage", "context")
COLUMNS = (*QUESTION, *ANSWER, *EVIDENCE)
MOST_NAMED = 20
# What copying and typesetting change: spaces, line breaks, hyphens, dashes, quotation marks and invisible characters.
IGNORED = re.compile(r"""[\s'"`\-\xab\xad\xbb\u02bc\u200b-\u201f\u2032\u2039\u203a\u2060\u2212\ufeff]""")


class Finder:
    """Finds a quotation in a text, whatever its spacing, letter case, quotation marks, hyphens and ligatures."""

    def __init__(self, whole: str) -> None:
        self.whole, folds = whole, _folds(whole)
        self._folded = whole.translate(folds)
        sizes = whole.translate({code: len(folded) for code, folded in folds.items()}).encode()
        self._ends = np.frombuffer(sizes, np.uint8).cumsum(dtype=np.uint32)  # of each character, in the folded text

    def spans(self, quotation: str) -> Iterator[tuple[int, int]]:
        wanted, at = quotation.translate(_folds(quotation)), -1
        while wanted and (at := self._folded.find(wanted, at + 1)) >= 0:
            first, last = self._ends.searchsorted(np.array([at, at + len(wanted) - 1], np.uint32), "right")
            yield int(first), int(last) + 1


def _folds(sample: str) -> dict[int, str]:
    return {ord(one): IGNORED.sub("", unicodedata.normalize("NFKD", one.casefold())) for one in set(sample)}


def read_questions(source: object, whole: str) -> tuple[dict[str, Question], Json]:
    """Each question under the name that a message gives it, and where they came from. All faults are named at once."""
    items, places = _items(source)
    columns = {fold(name): name for item in items for name in item.metadata}
    if not (column := next((columns[name] for name in EVIDENCE if name in columns), None)):
        others = ", ".join(map(quoted, list(columns.values())[:30])) or "none"
        raise InputError(f'the questions need a column "evidence", which quotes the text; their others are {others}')
    if not any(item.choices for item in items):
        raise InputError(
            'the questions need options: a column "choices", or columns A, B, C and so on; '
            "name any others with questions=tk.load(path, choices=[...])"
        )
    finder, questions, first, faults = Finder(whole), {}, dict[str, str](), []
    for item, place in zip(items, places, strict=True):
        try:
            start, end = _span(finder, item.metadata.get(column))
            if fault := malformed(item.question, item.choices, item.answer) if item.choices else "it has no options":
                raise InputError(fault)
            kind = text(item.metadata.get(columns.get("kind", ""))).strip() or "own"
            choices = tuple(map(str.strip, item.choices))
            question = Question(item.question.strip(), choices, item.answer, whole[start:end], start, kind=kind)
            if first.setdefault(question.id, place) != place:
                raise InputError(f"it repeats {first[question.id]}")
            questions[place] = question
        except InputError as error:
            faults.append(f"{place}: {error}")
    if faults:
        more = [f"and {len(faults) - MOST_NAMED} more"] * (len(faults) > MOST_NAMED)
        raise InputError("\n".join(faults[:MOST_NAMED] + more))
    return questions, {"name": items.name, "source": items.source}


def _items(source: object) -> tuple[Items, Sequence[str]]:
    if isinstance(source, list | tuple) and source and all(isinstance(item, Item) for item in source):
        return Items.of(source), [f"question {n}, {quoted(item.question)}" for n, item in enumerate(source, 1)]
    try:
        table = source if isinstance(source, Table) else read_table(source, expect=COLUMNS)
        return to_items(table), [f"{table.label}, row {record.row}" for record in table]
    except InputError as error:
        if re.search(r"(?<!\S)\w+=", str(error)):  # keywords of tk.load, two of which build has for the documents
            named = repr(os.fspath(source)) if isinstance(source, str | os.PathLike) else "table"
            error.args = (f"{error} (in questions=tk.load({named}, ...))",)
        raise


def _span(finder: Finder, evidence: object) -> tuple[int, int]:
    if isinstance(evidence, list) and len(evidence) == 1:
        [evidence] = evidence
    if blank(evidence) or isinstance(evidence, list | dict):
        raise InputError("the evidence is missing" if not evidence or blank(evidence) else "give one piece of evidence")
    spans = finder.spans(quotation := text(evidence))
    if not (span := next(spans, None)):
        raise InputError(f"the evidence {quoted(quotation)} is not in the text{_parting(finder, quotation)}")
    if again := next(spans, None):
        raise InputError(
            f"the evidence {quoted(quotation)} is in the text more than once, at characters {span[0]:,} and "
            f"{again[0]:,}; quote more of it"
        )
    return span


def _parting(finder: Finder, quotation: str) -> str:
    """Where a quotation that starts as the text does departs from it."""
    parts = quotation.split()
    held = bisect_left(range(1, len(parts)), True, key=lambda n: not any(finder.spans(" ".join(parts[:n]))))
    return f"; it departs from it at {quoted(' '.join(parts[held : held + 5]))}" if held >= 4 else ""
