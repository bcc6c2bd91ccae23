"""Filtering, searching, sorting and paging, with a line for each question. Knows no widget and no workflow."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from toolkit.core.records import Json
from toolkit.metrics.standard import SCORE
from toolkit.runs.rows import JUDGE, Row, as_text, records
from toolkit.runs.wording import percent
from toolkit.widgets.browser.answers import VERDICTS, Answers, option
from toolkit.widgets.browser.cells import glance, label, words

ALL, WRONG = "all", "counted wrong"
COUNTED_WRONG = ("wrong", "no answer", "cut off")
DISAGREE, OTHER_ANSWER, UNSTEADY = "runs disagree", "answers differ", "samples disagree"
OVERRIDDEN, MISJUDGED = "overridden", "label differs"
GROUPS = ("dataset", "task", "length", "depth", "change", "question_id", "type")
MOST_GROUPS, MOST_VALUES, MOST_MARKS = 8, 200, 8  # menus; entries in one; samples that get a mark each
NUMBERS = ("tokens", "reasoning_tokens", "top", "kl")  # of an answer, and shown in the table
UNSEARCHED = ("server", "status", "finish_reason", "state_hash", "dataset", "model", "run", "placement", "control")


@dataclass(frozen=True)
class Query:
    """What is on view. `side` confines `show` and `search` to one run, and `sort` is a column's place."""

    show: str = ALL
    side: int | None = None
    groups: Mapping[str, str] = field(default_factory=dict)
    search: str = ""
    sort: int | None = None
    descending: bool = False
    start: int = 0
    size: int = 15
    ticked: Sequence[int] = ()


@dataclass(frozen=True)
class Column:
    """Of the question, or with a `side` of that run's answers."""

    name: str
    side: int | None = None
    kind: str = "short"  # or "long", "number" or "verdict"


class Table:
    def __init__(self, answers: Answers) -> None:
        self.answers, self.marks = answers, answers.marks
        self._line = self.marks["line"].to_numpy()
        self.size = int(self._line.max(initial=-1)) + 1
        self._searched = "", np.ones(len(self._line), bool)
        self._orders: dict[tuple[int, bool], np.ndarray] = {}

    @cached_property
    def columns(self) -> list[Column]:
        has, rows = self.answers.has, self.answers.rows
        lead = next((name for name in ("state", "question", "prompt") if has(name)), None)
        if not (self.marks["verdict"] != "").any() and not has("reply") and not has("kl"):  # no answers: a log, say
            kinds = {name: "number" if pd.api.types.is_numeric_dtype(rows[name]) else "short" for name in rows}
            return [Column(name, kind="long" if name == lead else kinds[name]) for name in list(rows)[:8]]
        columns = [Column(name) for name in ("id", "length") if has(name)]
        columns += [Column("depth", kind="number")] * has("depth")
        columns += [Column("task" if has("task") else "dataset")] * bool({"task", "dataset"} & self.groups.keys())
        columns += [Column(str(lead), kind="long")] * bool(lead) + [Column("gold")] * bool(
            has("gold") and rows["gold"].dropna().ne("").any()
        )
        columns += [Column(name) for name in ("winner_a_first", "winner_b_first") if has(name)]
        said = "answer" if has("extracted") and not has(f"{JUDGE}prompt") else "reply"  # a judge extracts nothing
        for side in range(len(self.answers.names)):
            own = (self.marks["side"] == side).to_numpy()
            columns += [Column(said, side), Column("verdict", side, "verdict")]
            columns += [Column(name, side, "number") for name in NUMBERS if has(name) and rows[name][own].count()]
        return columns

    @cached_property
    def groups(self) -> dict[str, pd.Series]:
        """The columns and metadata that part the answers into a few groups, as texts."""
        rows = self.answers.rows
        found = {name: rows[name] for name in GROUPS if name in rows}
        metadata = [one if isinstance(one, Mapping) else {} for one in self.answers.column("metadata").tolist()]
        for name in dict.fromkeys(name for one in metadata[:: len(metadata) // 100 + 1] for name in one):
            cells = [cell if isinstance(cell := one.get(name), str | int | float) else None for one in metadata]
            found.setdefault(str(name), pd.Series(cells, dtype=object))
        if self.answers.has("state") and self.answers.has("gold"):
            found["gold"] = rows["gold"]
        groups = {}
        for name, column in found.items():
            values = column.dropna().unique()
            if 1 < len(values) <= MOST_VALUES and (name in GROUPS or len(values) < self.size):
                ordered = sorted(values, key=lambda value: (isinstance(value, str), value))
                texts = {value: glance(value) or "(blank)" for value in ordered}
                groups[name] = column.map(texts).astype(pd.CategoricalDtype(list(dict.fromkeys(texts.values()))))
        return dict(list(groups.items())[:MOST_GROUPS])

    @cached_property
    def filters(self) -> dict[str, np.ndarray]:
        """For each choice of `show` that can find something, the answers that it keeps."""
        marks, verdict = self.marks, self.marks["verdict"]
        found = {ALL: np.ones(len(marks), bool), WRONG: verdict.isin(COUNTED_WRONG).to_numpy()}
        found |= {name: (verdict == name).to_numpy() for name in VERDICTS}
        found |= {OVERRIDDEN: marks["overridden"].to_numpy(bool), MISJUDGED: (marks["label gap"] > 1e-9).to_numpy()}
        scored = marks[marks["score"].notna()]  # a failure is no answer, and disagrees with none
        scored = scored.assign(answer=pd.factorize(scored["answer"])[0])
        by_side = scored.groupby(["line", "side"])
        means, varied = by_side["score"].mean().round(9).groupby("line"), by_side[["score", "answer"]].nunique()
        found[DISAGREE] = self._among(means.max() > means.min())
        given = scored[["line", "side", "answer"]].drop_duplicates().groupby(["line", "answer"]).size()
        found[OTHER_ANSWER] = self._among(given.groupby("line").min().lt(means.size()))
        found[UNSTEADY] = self._among(varied.max(axis=1).groupby("line").max() > 1)
        return {name: kept for name, kept in found.items() if name == ALL or kept.any()}

    def plan(self) -> Json:
        """What does not depend on the query."""
        return {
            "runs": self.answers.names,
            "columns": [vars(column) | {"name": label(column.name)} for column in self.columns],
            "groups": [[name, label(name), list(own.cat.categories)] for name, own in self.groups.items()],
            "total": self.size,
        }

    def page(self, query: Query) -> Json:
        narrowed = self._narrowed(query)
        kept = self.kept(query)
        lines = self._ordered(kept, query)
        start = max(0, min(query.start, len(lines) - 1)) // query.size * query.size
        shown = lines[start : start + query.size]
        places = np.flatnonzero(np.isin(self._line, shown))
        own: dict[int, list[Row]] = {line: [] for line in shown.tolist()}
        for place, answer in zip(places, self.records(places), strict=True):
            own[answer["line"]].append(answer | {"kept": kept[place]})
        counts = {name: int(self._lines(narrowed & one).sum()) for name, one in self.filters.items()}
        if query.show != "wrong" and np.array_equal(self.filters.get(WRONG, ()), self.filters.get("wrong", ())):
            counts.pop("wrong", None)
        return {
            "start": start,
            "found": len(lines),
            "counts": list(map(list, counts.items())),
            "scores": self._scores(query),
            "lines": [self._shown(line, answers, query.search.strip()) for line, answers in own.items()],
        }

    def kept(self, query: Query) -> np.ndarray:
        """For each answer, whether it passes every filter. A question is shown if any of its answers does."""
        return self._narrowed(query) & self.filters.get(query.show, False)

    def selection(self, query: Query) -> pd.DataFrame:
        """The answers that pass, or all those of the ticked questions, in the table's order."""
        kept = np.isin(self._line, query.ticked) if query.ticked else self.kept(query)
        rank, lines = np.zeros(self.size, int), self._ordered(kept, query)
        rank[lines] = np.arange(len(lines))
        places = np.flatnonzero(kept)[np.argsort(rank[self._line[kept]], kind="stable")]
        rows, marks = self.answers.rows.iloc[places], self.marks.iloc[places]
        added = {"run": marks["side"].map(dict(enumerate(self.answers.names)))} if len(self.answers.names) > 1 else {}
        added |= {"verdict": marks["verdict"]} if (self.marks["verdict"] != "").any() else {}
        own = rows.drop(columns=list(added), errors="ignore")
        return pd.concat([pd.DataFrame(added, rows.index), own], axis=1).reset_index(drop=True)

    def places(self, line: int) -> np.ndarray:
        return np.flatnonzero(self._line == line)

    def records(self, places: np.ndarray) -> list[Row]:
        """Each answer's marks, with its `row`."""
        rows, marks = (records(frame.take(places)) for frame in (self.answers.rows, self.marks))
        return [mark | {"row": row} for row, mark in zip(rows, marks, strict=True)]

    def _among(self, lines: pd.Series) -> np.ndarray:
        return np.isin(self._line, lines.index[lines.to_numpy(bool)])

    def _lines(self, kept: np.ndarray) -> np.ndarray:
        return np.bincount(self._line[kept], minlength=self.size) > 0

    def _grouped(self, query: Query) -> np.ndarray:
        kept = np.ones(len(self._line), bool)
        for name, value in query.groups.items():
            kept &= (self.groups[name] == value).to_numpy()
        return kept

    def _narrowed(self, query: Query) -> np.ndarray:
        kept = self._grouped(query) & self._holding(query.search.strip())
        return kept if query.side is None else kept & (self.marks["side"] == query.side).to_numpy()

    @cached_property
    def _texts(self) -> list[pd.Series]:
        rows, texts = self.answers.rows, []
        for name in rows:
            if name in ("metadata", "choices", "id") and rows[name].dtype != "str":
                texts.append(pd.Series([words(cell) if cell else "" for cell in rows[name].tolist()], dtype="str"))
            elif name not in UNSEARCHED and pd.api.types.infer_dtype(rows[name]) == "string":
                texts.append(as_text(rows[name]))
        return texts

    def _holding(self, text: str) -> np.ndarray:
        if text != self._searched[0]:
            found = np.full(len(self._line), not text)
            for column in self._texts if text else ():
                found |= column.str.contains(text, case=False, regex=False, na=False).to_numpy(bool)
            self._searched = text, found
        return self._searched[1]

    def _ordered(self, kept: np.ndarray, query: Query) -> np.ndarray:
        shown = self._lines(kept)
        if query.sort is None:
            return np.flatnonzero(shown)
        if (key := (query.sort, query.descending)) not in self._orders:
            values = self._sort_key(self.columns[query.sort]).reindex(range(self.size))
            self._orders[key] = values.sort_values(ascending=not query.descending, kind="stable").index.to_numpy()
        return self._orders[key][shown[self._orders[key]]]

    def _sort_key(self, column: Column) -> pd.Series:
        """A value for each line. Numbers go by size, also within a text such as `q10`; what is missing goes last."""
        own = {"verdict": "score", "answer": "answer"}.get(column.name) if column.side is not None else None
        values = (self.marks[own] if own else self.answers.rows[column.name]).set_axis(self._line)
        values = (values if column.side is None else values[(self.marks["side"] == column.side).to_numpy()]).dropna()
        if pd.api.types.is_numeric_dtype(values):
            return values.astype(float).groupby(level=0).mean()
        texts = values[~values.index.duplicated()].astype("str").str.slice(0, 60).str.lower()
        padded = pc.replace_substring_regex(pa.array(texts), r"\d+", "0" * 12 + r"\0")
        padded = pc.replace_substring_regex(padded, r"0*(\d{12})", r"\1").to_pandas().set_axis(texts.index)
        keys = pd.DataFrame({"number": pd.to_numeric(texts, errors="coerce"), "text": padded})
        return pd.Series(range(len(keys)), keys.sort_values(list(keys)).index)

    def _scores(self, query: Query) -> list[list[str]]:
        """Each run's accuracy in the chosen group, which is not for a group that is chosen by its outcome."""
        if not query.groups or "change" in query.groups or not self.answers.has("id"):
            return []
        marks = self.marks[self._grouped(query) & self.marks["score"].notna()]
        if not marks["score"].between(0, 1).all():
            return []
        marks = marks.assign(id=self.answers.rows["id"][marks.index], status="ok")
        return [
            [self.answers.names[side], f"{percent(score.value, score.ci_low, score.ci_high)}, n = {score.n:,}"]
            for side, own in marks.groupby("side")
            for score in [SCORE.measure(own)]
        ]

    def _shown(self, line: int, answers: Sequence[Row], search: str) -> Json:
        cells = [_cell(column, [a for a in answers if column.side in (None, a["side"])]) for column in self.columns]
        on_view = search.lower() in words(cells).lower()
        return {"line": line, "cells": cells, "match": "" if on_view else _match(answers, search)}


def lettered(row: Row, name: str) -> str:
    """A gold answer or a given one, with the option's text after its letter."""
    text = None if "options" in row else option(row.get(name), row.get("choices"))
    return f"{row[name]}. {text}" if text else words(row.get(name))


def _cell(column: Column, answers: Sequence[Row]) -> str | Json:
    rows = [answer["row"] for answer in answers]
    if column.kind == "verdict":
        verdicts, scores = [a["verdict"] for a in answers], [a["score"] for a in answers if a["score"] is not None]
        if "scored" in verdicts:
            text = f"{np.mean(scores):.3g}"
        elif len(verdicts) > 1 and scores:
            text = f"{verdicts.count('correct')}/{len(scores)}"
        else:
            text = ", ".join(dict.fromkeys(verdicts))
        text += ", overridden" * any(answer["overridden"] for answer in answers)
        return {"text": text, "marks": verdicts if len(verdicts) <= MOST_MARKS else list(dict.fromkeys(verdicts))}
    if column.side is None:
        texts = (lettered(row, "gold") if column.name == "gold" else words(row[column.name]) for row in rows)
        return glance(next(filter(None, texts), ""))
    if column.kind == "number":
        numbers = [row[column.name] for row in rows if row[column.name] is not None]
        return format(np.mean(numbers), ",.0f" if "tokens" in column.name else ".3g") if numbers else ""
    name = "extracted" if column.name == "answer" else column.name
    given = Counter(filter(None, (glance(lettered(row, name)) for row in rows)))
    return glance(", ".join(text + f" ×{count}" * (count > 1) for text, count in given.most_common()))


def _match(answers: Sequence[Row], search: str) -> str:
    """Where the search matched, with the words around it."""
    pattern = re.compile(re.escape(search), re.I)
    for row in (answer["row"] for answer in answers if answer["kept"]):
        for name, cell in row.items():
            if name not in UNSEARCHED and (found := pattern.search(text := words(cell))):
                return f"{label(name)}: …{glance(text[max(0, found.start() - 15) : found.end() + 60])}"
    return ""
