"""The user's labels, as columns of a run's rows. Knows no file and no widget, and computes no statistic."""

from collections.abc import Callable, Iterable
from hashlib import sha256
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, FiniteFloat

from toolkit.core.records import split_reasoning
from toolkit.runs.rows import Row, records, scored

COLUMNS = ["grader_score", "sample_label", "overridden", "label_log"]
REPLY = {"id", "sample", "question", "reply"}


class Label(BaseModel):
    """A score for one reply, whose text it holds. With no score, it takes an earlier one back.

    Its `use` is "override"; "sample", where the user vouches that it is of a random sample; or "blind", where it was
    given in the order of `drawn`, with the verdict hidden. `rubric` marks the criteria that the run had then.
    """

    id: str
    sample: int
    question: str
    reply: str
    use: Literal["blind", "sample", "override"]
    score: FiniteFloat | None
    by: str
    rubric: str = ""

    @property
    def slot(self) -> str:
        """A reply has room for one label and one override."""
        return "override" if self.use == "override" else "label"


def reply_of(row: Row) -> Row:
    """The fields by which a label finds its reply. As for a grader, the thought is no part of it."""
    answer = split_reasoning(row["reply"])[0].strip()
    return {"id": row["id"], "sample": int(row["sample"]), "question": row["question"] or "", "reply": answer}


def lot(*parts: object) -> bytes:
    """A place in a random order that is the same in every process."""
    return sha256("\0".join(map(str, parts)).encode(errors="replace")).digest()


def drawn(rows: pd.DataFrame) -> list[int]:
    """The places of one reply to each question, in a random order that neither a reply nor a verdict bears on.

    So a sample can always be made larger, and two models' samples are of the same questions.
    """
    cells = zip(rows["id"].tolist(), rows["question"].tolist(), rows["sample"].tolist(), strict=True)
    lots = [(lot(id, question), lot(id, sample)) for id, question, sample in cells]
    firsts: dict[bytes, int] = {}
    for at in sorted(np.flatnonzero(rows["reply"].notna()).tolist(), key=lots.__getitem__):
        firsts.setdefault(lots[at][0], at)
    return list(firsts.values())


def logs_of(rows: pd.DataFrame, slot: str) -> dict[int, Row]:
    """What is known of each "label" or each "override", by its row's place."""
    return {at: log[slot] for at, log in enumerate(rows.get("label_log", ())) if isinstance(log, dict) and slot in log}


def labels_of(rows: pd.DataFrame) -> list[Label]:
    found = [pair for slot in ("label", "override") for pair in logs_of(rows, slot).items()]
    own = records(rows.take([at for at, _ in found]))
    return [Label(**reply_of(row), **log) for row, (_, log) in zip(own, found, strict=True)]


def unlabelled(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows as the grader left them."""
    return _changed(rows.drop(columns=COLUMNS), logs_of(rows, "graded")) if "label_log" in rows else rows


def placed(rows: pd.DataFrame, labels: Iterable[Label]) -> list[tuple[int, Label]]:
    """Each label whose reply is among the rows, with its place. Of equal replies, the sample's number picks one."""
    labels, known = list(labels), dict[tuple[str, str, str], dict[int, int]]()
    places = np.flatnonzero(rows["id"].isin({label.id for label in labels}) & rows["reply"].notna()).tolist()
    for at, one in zip(places, map(reply_of, records(rows[list(REPLY)].take(places))), strict=True):
        known.setdefault((one["id"], one["question"], one["reply"]), {})[one["sample"]] = at
    found = ((known.get((label.id, label.question, label.reply)), label) for label in labels)
    return [(equal.get(label.sample, min(equal.values())), label) for equal, label in found if equal]


def labelled(rows: pd.DataFrame, labels: Iterable[Label], measured: Callable[[Row], Row]) -> pd.DataFrame:
    """The rows with these labels besides their own, which they replace. `measured` gives a row its task's columns."""
    plain, logs = unlabelled(rows), dict[int, Row]()
    for (at, slot), label in {(at, one.slot): one for at, one in placed(plain, [*labels_of(rows), *labels])}.items():
        if label.score is not None:
            logs.setdefault(at, {})[slot] = label.model_dump(exclude=REPLY)
    if not logs:
        return plain
    overridden, changes = [at for at, log in logs.items() if "override" in log], {}
    for at, row in zip(overridden, records(plain.take(overridden)), strict=True):
        new = row | scored(logs[at]["override"]["score"]) | {"error": None}
        new |= {name: cell for name, cell in measured(new).items() if cell is not None and name in row}
        changes[at] = {name: cell for name, cell in new.items() if cell is not row[name] and cell != row[name]}
        logs[at]["graded"] = {name: row[name] for name in changes[at]}
    sample, places = _sample(plain, logs), range(len(plain))
    return _changed(plain, changes).assign(
        grader_score=plain["score"],
        sample_label=[sample.get(at, np.nan) for at in places],
        overridden=[at in changes for at in places],
        label_log=[logs.get(at, {}) for at in places],
    )


def _sample(rows: pd.DataFrame, logs: dict[int, Row]) -> dict[int, float]:
    """Blind labels count up to the first reply in the order that has none.

    Those beyond it were given in another run that has some of these replies, and which those are is not random.
    """
    given = {at: log["label"] for at, log in logs.items() if "label" in log}
    sample = {at: label["score"] for at, label in given.items() if label["use"] == "sample"}
    for at in drawn(rows) if len(sample) < len(given) else ():
        if at not in given:
            break
        sample[at] = given[at]["score"]
    return sample


def _changed(rows: pd.DataFrame, changes: dict[int, Row]) -> pd.DataFrame:
    columns = {name: rows[name].array.copy() for name in {name for cells in changes.values() for name in cells}}
    for at, cells in changes.items():
        for name, cell in cells.items():
            columns[name][at] = cell
    return rows.assign(**columns)
