"""The one schema of rows, and the case that each starts from. Knows nothing of what was asked, or of whom."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from toolkit.core.records import FAILURES, STATUSES, Item, Json, Prompt, as_messages, split_reasoning

Row = Json

PENDING = "pending"  # the status until a reply has come and been graded
JUDGE = "judge_"  # begins the name of each column that a judge adds
COLUMNS = {
    "id": "str",
    "sample": "int64",
    "status": "str",
    "correct": "boolean",  # full marks; missing for a failure, so that no mean counts it as wrong
    "score": "float64",  # missing for a failure too
    "gold": "str",
    "extracted": "str",
    "reply": "str",
    "reasoning": "str",
    "question": "str",
    "choices": "object",
    "prompt": "str",
    "finish_reason": "str",
    "error": "str",
    "tokens": "Int64",
    "reasoning_tokens": "Int64",  # those of `tokens` that came before the answer
    "prompt_tokens": "Int64",
    "seconds": "float64",
    "tokens_per_second": "float64",
    "server": "str",
    "cached": "bool",
    "grader_log": "object",
    "metadata": "object",
}
OPTION_COLUMNS = {"correct_norm": "boolean", "extracted_norm": "str", "confidence": "float64", "logprobs": "object"}
OPTION_COLUMNS |= {"option_mass": "float64"}  # of the whole next-token distribution, where the options are letters
REPLY_DETAILS = ("reasoning", "finish_reason", "tokens", "reasoning_tokens", "seconds", "tokens_per_second", "server")
WORDS = {"no_answer": "no answer", "cut_off": "cut off", "too_long": "did not fit", "error": "error"}


@dataclass(frozen=True)
class Case:
    """One asking of an item. For likelihood scoring, `prompt` is the context and `options` are its continuations.

    `known` goes into its row. A case that is known to have a reply or to have failed is not put to the model.
    """

    item: Item
    prompt: Prompt
    sample: int = 0
    options: tuple[str, ...] = ()
    known: Row = field(default_factory=dict)

    def row(self) -> Row:
        item = self.item
        return dict.fromkeys(COLUMNS) | {
            "id": item.id,
            "sample": self.sample,
            "status": PENDING,
            "gold": item.answer,
            "question": item.question,
            "choices": list(item.choices),
            "prompt": as_messages(self.prompt)[-1]["content"],
            "cached": False,
            "grader_log": {},
            "metadata": dict(item.metadata),
            **self.known,
        }


def scored(score: float, status: str = "ok") -> Row:
    """The cells of an answer. One that was cut off or gave none scores 0."""
    return {"status": status, "score": float(score), "correct": bool(score == 1)}


def failed(status: str, cause: str | None) -> Row:
    """The cells of a failure, which is no answer of the model's and has no score."""
    return {"status": status, "error": cause, "score": None, "correct": None, "extracted": None}


def unscored(row: Row) -> Row:
    """A reply that no grader has seen. Being cut off counts as wrong only where a whole one would have been graded."""
    return row | failed("ok" if row["status"] == PENDING else row["status"], row["error"])


def in_thought(row: Row) -> bool:
    """Whether the reply was cut off before its answer began. Some services show no thought."""
    return row["status"] == "cut_off" and not split_reasoning(row["reply"] or "")[0].strip()


def item_of(row: Row) -> Item:
    return Item(row["id"], row["question"] or "", row["gold"] or "", tuple(row["choices"]), row["metadata"])


def table(rows: Sequence[Row], types: Mapping[str, str] = COLUMNS, *, others: bool = True) -> pd.DataFrame:
    """These columns with these types, whatever happened in the run, and then any `others` that the rows have."""
    names = dict.fromkeys([*types, *(name for row in rows for name in row if others)])
    columns = {}
    for name in names:
        values = [row.get(name) for row in rows]
        kinds = {type(value) for value in values if value is not None}
        usual = "str" if kinds <= {str} else "float64" if kinds == {float} else "object"
        columns[name] = pd.Series(values, dtype=types.get(name) or OPTION_COLUMNS.get(name, usual))
    return pd.DataFrame(columns)


def records(frame: pd.DataFrame) -> list[Row]:
    """The inverse of `table`: missing values are None again."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def as_text(column: pd.Series) -> pd.Series:
    """What is missing stays so. Before pandas 3, `astype("str")` alone turns it into "None" or "nan"."""
    return column.astype("str").where(column.notna())


def answered(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that are the model's own answers, right or wrong."""
    return rows[~rows["status"].isin(FAILURES)]


def status_counts(rows: pd.DataFrame) -> dict[str, int]:
    return {status: int((rows["status"] == status).sum()) for status in STATUSES}


def outcome(status: str, score: float | None) -> str:
    """A row's status in words, with `ok` told apart by its score."""
    if status == "ok" and pd.isna(score):
        return "not graded"
    return WORDS.get(status) or {1.0: "correct", 0.0: "wrong"}.get(score or 0, "scored")
