"""Which of another run's questions each loaded reply answers, since two tools seldom number them alike."""

from toolkit.evaluation.result import EvalRun
from toolkit.runs.rows import Row, records


def aligned(loaded: EvalRun, other: EvalRun) -> EvalRun:
    """`loaded` with the other's id and wording for each question that they share, and for the rest ids of its own."""
    theirs = {row["id"]: row for row in _questions(other)}
    by_text: dict[str, list[Row]] = {}
    for row in theirs.values():
        by_text.setdefault(_plain(row["question"]), []).append(row)
    if "" in by_text and len(by_text) == 1:  # llama-eval's files do not hold the questions
        return loaded
    ids, texts, taken = {}, {}, set()
    for row in sorted(_questions(loaded), key=lambda one: _plain(one["question"]) not in by_text):  # equal texts first
        same = sorted(by_text.get(_plain(row["question"]), []), key=lambda one: _unlikeness(row, one))
        same += [theirs[row["id"]]] if row["id"] in theirs and _wrapped(row, theirs[row["id"]]) else []
        match = next((one for one in same if one["id"] not in taken), None)
        ids[row["id"]] = match["id"] if match else f"{row['id']} of {loaded.model}"
        texts[row["id"]] = (match or row)["question"]
        taken.add(ids[row["id"]])
    rows = loaded.rows
    return EvalRun(rows.assign(id=rows["id"].map(ids), question=rows["id"].map(texts)), loaded.provenance)


def _questions(run: EvalRun) -> list[Row]:
    return records(run.rows[["id", "question", "prompt", "choices", "gold"]].drop_duplicates("id"))


def _plain(text: str | None) -> str:
    return " ".join((text or "").split())


def _unlikeness(a: Row, b: Row) -> tuple[bool, ...]:
    """For questions of one wording."""
    return sorted(a["choices"]) != sorted(b["choices"]), a["gold"] != b["gold"], a["id"] != b["id"]


def _wrapped(a: Row, b: Row) -> bool:
    """Whether the two are one question, which one side knows only inside its prompt."""
    if a["choices"] and a["choices"] == b["choices"] and _plain(a["prompt"]) == _plain(b["prompt"]):
        return True
    inner, outer = sorted((_plain(a["question"]), _plain(b["question"])), key=len)
    return bool(inner) and f" {inner} " in f" {outer} "
