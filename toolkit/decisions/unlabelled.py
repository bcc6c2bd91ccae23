"""The model's prior over the options, from texts without labels: reading the texts, and averaging over them."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from toolkit.core.errors import InputError
from toolkit.core.files import PathLike, decode, parse_json, read_bytes
from toolkit.core.records import Json
from toolkit.decisions.columns import TEXT
from toolkit.decisions.questions import Example, Question, state_hash
from toolkit.decisions.readout import Readout
from toolkit.loaders import read_table
from toolkit.loaders.cells import blank, is_number, plain
from toolkit.loaders.tables import is_lines, split_name
from toolkit.runs.rows import Case, Row

if TYPE_CHECKING:
    from pandas import DataFrame

TextSource: TypeAlias = "PathLike | Iterable[object] | DataFrame | None"


def load_texts(source: TextSource, columns: Sequence[str] = ()) -> list[object]:
    """The distinct states of a list, of examples, of a table, or of a .txt file that has one a line and no columns.

    A table's are in the `columns`, or else under a usual name, or in its only column. No label is read.
    """
    if source is None:
        return []
    content: Any = source
    where = os.fspath(source) if isinstance(source, str | os.PathLike) else "unlabelled"
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if (suffix := split_name(path)[1]) == ".txt":
            lines = [line.strip() for line in decode(read_bytes(path), path).splitlines() if line.strip()]
            content = path if lines and all("\t" in line for line in lines) else lines
        elif suffix == ".json":
            try:
                content = parse_json(decode(read_bytes(path), path), path)
            except InputError as error:
                if not is_lines(error):
                    raise
    if isinstance(content, Mapping):
        content = content.get("examples", content)
    if isinstance(content, str | os.PathLike | Mapping) or hasattr(content, "columns"):
        states = _tabled(source, columns)
    elif isinstance(content, Iterable):
        listed = list(content)
        if listed and all(isinstance(one, Mapping) for one in listed):
            listed = _tabled(listed, columns)
        states = [one.state if isinstance(one, Example) else plain(one) for one in listed]
    else:
        raise InputError(f"unlabelled is a list of texts, a table or a file, not {type(source).__name__}")
    found: dict[str, object] = {}
    for state in states:
        if not blank(state):
            found.setdefault(state_hash(state), state)
    if not found:
        raise InputError(f"{where}: there is no text")
    return list(found.values())


def _tabled(source: object, names: Sequence[str]) -> list[object]:
    table = read_table(source, expect=[*names, *TEXT])
    if len(names) > 1 and all(map(table.find, names)):
        return [{column[-1]: row.get(column) for column in map(table.require, names)} for row in table]
    lone = len(table.columns) == 1 and not all(is_number(cell) for row in table for cell in row.values.values())
    column = table.require(*names[:1], *TEXT, "request.state", *table.columns[:lone])
    return [row.get(column) for row in table]


def cases(solver: Readout, examples: Sequence[Example], texts: Sequence[object]) -> list[Case]:
    """Each question about each text that is no shot. Where its wording varies, the texts take the wordings in turn."""
    alike: dict[object, list[tuple[str, Question]]] = defaultdict(list)
    for example in examples if texts else ():
        for key in example.labels or example.questions:
            alike[key, example.questions[key].names].append((key, example.questions[key]))
    shown = set(solver.hashes())
    return [
        solver.pose(index, *asked[index % len(asked)], text)
        for index, text in enumerate(texts)
        if state_hash(text) not in shown
        for asked in alike.values()
    ]


def prior(rows: Iterable[Row], least: int = 1) -> Json:
    """The fields of a Scaling: how far each option's score lies above the others', on average over the rows.

    One more row, with no leaning, is counted, so that a few texts do not cancel themselves. An option
    that is in fewer than `least` rows gets none.
    """
    leanings: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    texts = set()
    for row in rows:
        texts.add(row["state_hash"])
        for name, value in zip(row["names"], np.subtract(row["logits"], np.mean(row["logits"])).tolist(), strict=True):
            leanings[row["question_id"]][name].append(value)
    means = {
        key: {name: sum(own) / (len(own) + 1) for name, own in names.items() if len(own) >= least}
        for key, names in leanings.items()
    }
    return {"prior": {key: own for key, own in means.items() if own}, "prior_texts": len(texts)}
