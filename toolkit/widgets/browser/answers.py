"""Any result as one table with a row for each answer, whichever run gave it. Knows nothing of how it is shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from toolkit.core.errors import InputError
from toolkit.core.records import LETTERS
from toolkit.runs import Run
from toolkit.runs.rows import WORDS, as_text

Source: TypeAlias = Run | pd.DataFrame
Sources: TypeAlias = Source | Sequence[Source] | Mapping[str, Source]

PAIRS = (("a", "b"), ("base", "candidate"))  # the suffixes of a table that holds two models' answers in one row
PLACE = ("task", "id", "length", "depth", "state", "question")  # answers that agree on these are to one question
VERDICTS = ("correct", "wrong", "scored", *WORDS.values())


@dataclass(frozen=True)
class Side:
    """One model's rows, and the run that they came from."""

    name: str
    rows: pd.DataFrame
    run: Run | None = None


class Answers:
    """`rows` holds the sides' own columns. `marks` has, for each of them, its `line` (the question, numbered in order
    of appearance), its `side` and its `run` (places in `names` and `sides`), its `verdict`, `score` and `answer`,
    whether it is `overridden`, and the `label gap` between its grader and its label."""

    def __init__(self, source: Sources) -> None:
        self.sides = _sides(source)
        names = _distinct(self.sides)
        self.names = list(dict.fromkeys(names))
        frames = [side.rows.rename(columns=str) for side in self.sides]
        self.rows = rows = pd.concat([own.loc[:, ~own.columns.duplicated()] for own in frames], ignore_index=True)
        run = np.repeat(range(len(frames)), [len(frame) for frame in frames])
        side = np.array([self.names.index(name) for name in names])[run]
        score = pd.to_numeric(self.column("score"), errors="coerce").astype(float)
        right = pd.to_numeric(self.column("correct"), errors="coerce").astype(float)
        score, right = score.fillna(right), right.fillna(score)  # they differ in a comparison by another metric
        ends = [(score == end) & (right == end) for end in (1, 0)]
        verdict = pd.Series(np.select([*ends, score.notna()], VERDICTS[:3], ""), dtype="str")
        verdict = as_text(self.column("status").map(WORDS)).fillna(verdict)
        marks = {"line": _lines(rows, run, side), "side": side, "run": run, "verdict": verdict, "score": score}
        own = rows if "label_log" in rows else rows[[]]
        label, graded, overridden = (own.get(name, np.nan) for name in ("sample_label", "grader_score", "overridden"))
        marks |= {"overridden": overridden == 1, "label gap": abs(label - graded)}
        self.marks = pd.DataFrame(marks | {"answer": self.spelled("extracted")})

    def column(self, name: str) -> pd.Series:
        return self.rows[name] if name in self.rows else pd.Series(None, self.rows.index, dtype=object)

    def has(self, name: str) -> bool:
        return name in self.rows and bool(self.rows[name].notna().any())

    def spelled(self, name: str) -> pd.Series:
        """The column with an option's text in place of its letter, which depends on the options' order."""
        cells = as_text(self.column(name))
        if "choices" not in self.rows or "options" in self.rows:  # a decision's answer is the text already
            return cells
        pairs = zip(cells.tolist(), self.rows["choices"].tolist(), strict=True)
        return pd.Series([option(cell, choices) or cell for cell, choices in pairs], dtype="str")


def option(letter: object, choices: object) -> str | None:
    if isinstance(choices, list | tuple) and isinstance(letter, str) and len(letter) == 1:
        return str(choices[place]) if 0 <= (place := LETTERS.find(letter)) < len(choices) else None
    return None


def _sides(source: object) -> list[Side]:
    if isinstance(source, Mapping) and source:
        parts = [(str(name), _sides(one)) for name, one in source.items()]
        return [
            Side(name if len({side.name for side in own}) == 1 else f"{name}: {side.name}", side.rows, side.run)
            for name, own in parts
            for side in own
        ]
    if isinstance(source, list | tuple) and source:
        return [side for one in source for side in _sides(one)]
    if isinstance(source, pd.DataFrame):
        return _split(source, None)
    if not isinstance(source, Run):
        raise InputError(f"browse takes a run, a table of rows, or a list or dict of them, not {source!r:.60}")
    if runs := getattr(source, "runs", None):
        sides = _sides(runs)
        for place in source.provenance.get("places", ()):  # a study names what tells its runs apart
            if (at := place["run"]) is not None:
                name = ", ".join(filter(None, [place["model"], *place["setting"].values()]))
                sides[at] = Side(name, sides[at].rows.assign(dataset=place["dataset"]), runs[at])
        return sides
    rows = source.rows
    if "controls" in source.tables:  # they stand where a length does
        controls = source.tables["controls"]
        controls = controls.assign(length=controls["control"].str.replace("_", " "))
        rows = pd.concat([rows.astype({"length": object, "depth": "Int64"}), controls], ignore_index=True)
        if "questions" in source.tables:
            rows["evidence"] = rows["id"].map(source.tables["questions"].set_index("id")["evidence"])
    if dataset := getattr(source, "dataset", None):
        rows = rows.assign(dataset=dataset)
    return _split(rows, source)


def _split(rows: pd.DataFrame, run: Run | None) -> list[Side]:
    """A side for each model that the table holds."""
    for marks in PAIRS:
        if all(f"reply_{mark}" in rows for mark in marks):
            first, second = (_one_of(rows, mark, marks) for mark in marks)
            if len(getattr(run, "models", ())) > 2 and "model_a" in rows:  # each row is of two of the models
                both = pd.concat([first.assign(against=second["model"]), second.assign(against=first["model"])])
                return [Side(str(name), own, run) for name, own in both.groupby("model", sort=False)]
            if "model" not in rows or rows.empty:
                names = getattr(run, "models", None) or [f"model {m}" for m in marks]
                return [Side(name, own, run) for name, own in zip(names, (first, second), strict=True)]
            # An audit repeats the base's answer for each candidate, and what changed is said of the candidate.
            same = [name for name in ("task", "id", "status", "reply", "score") if name in first]
            first = first[first["status"].notna()].drop_duplicates(same)
            first = first.drop(columns=["model", "change", "kl"], errors="ignore")
            second = second.assign(status=second["status"].fillna(rows["status"]))
            own = [Side(str(name), part, run) for name, part in second.groupby("model", sort=False)]
            return [Side(getattr(run, "base", "base"), first, run), *own]
    if run and run.kind == "decisions-comparison":  # it pairs questions by their place, whatever their ids
        groups = [own for _, own in rows.groupby("run", sort=False)]
        return [Side(own["run"].iloc[0], own.assign(id=groups[0]["id"].to_numpy()), run) for own in groups]
    return [Side(str(getattr(run, "model", "") or "run"), rows, run)]


def _one_of(rows: pd.DataFrame, mark: str, marks: Sequence[str]) -> pd.DataFrame:
    """One model's columns under their plain names, with those of the pair. A score of the pair is not that model's."""
    own = {name: name.removesuffix(f"_{mark}") for name in rows if str(name).endswith(f"_{mark}")}
    shared = [name for name in rows if name not in own.values() and str(name).rpartition("_")[2] not in marks]
    return rows[[*shared, *own]].rename(columns={"score": "score of the pair", "correct": "pair correct"} | own)


def _distinct(sides: Sequence[Side]) -> list[str]:
    """A model's runs on different datasets share a name, and its runs on one dataset are numbered."""
    keys = [(side.name, *side.rows.get("dataset", ())[:1]) for side in sides]
    return [f"{key[0]} #{keys[: at + 1].count(key)}" if keys.count(key) > 1 else key[0] for at, key in enumerate(keys)]


def _lines(rows: pd.DataFrame, run: np.ndarray, side: np.ndarray) -> np.ndarray:
    """A dataset's name counts only where one model has several: two files may hold the same questions."""
    if "id" not in rows:
        return pd.Series(run).groupby(run).cumcount().to_numpy()
    keys = pd.DataFrame({name: as_text(rows[name]) for name in PLACE if name in rows})
    if "dataset" in rows and rows["dataset"].groupby(side).nunique().max() > 1:
        keys["dataset"] = rows["dataset"]
    if "question" in keys:  # llama-eval's files do not hold the questions
        keys["question"] = keys["question"].str.strip()
        if keys["question"].isna().any():
            keys["question"] = keys["question"].fillna(keys.groupby("id")["question"].transform("first"))
    return keys.groupby(list(keys), sort=False, dropna=False).ngroup().to_numpy()
