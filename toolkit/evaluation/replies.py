"""Replies that were produced elsewhere, as an evaluation. Knows no file format, and asks no model under test."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from toolkit.core.errors import InputError
from toolkit.core.notes import Note
from toolkit.core.records import Item, Json, Reply
from toolkit.core.thinking import answer_start
from toolkit.evaluation.evaluate import REFUSALS
from toolkit.evaluation.result import EvalRun
from toolkit.graders import GraderSpec
from toolkit.loaders import Items
from toolkit.loaders.cells import quoted
from toolkit.metrics.metric import MetricSpec
from toolkit.runs.grading import gradable, regraded
from toolkit.runs.provenance import as_saved, data_provenance, environment, grader_provenance, with_notes
from toolkit.runs.rows import PENDING, Case, Row, failed, item_of, scored, table
from toolkit.runs.wording import counted
from toolkit.tasks import RunContext, Task
from toolkit.tasks.registry import task_of
from toolkit.tasks.stored import describe_task


@dataclass(frozen=True)
class Replies:
    """Rows whose `gold` is None have no gold answer. With a `grader`'s description, they came scored by `metrics`."""

    rows: list[Row]
    name: str
    model: str
    source: Json
    metrics: Sequence[MetricSpec] = ()
    grader: Json | None = None
    notes: Sequence[Note] = ()


def reply_cells(content: str | None) -> Row:
    """No reply at all is a failure. One that ends inside its thought was cut off."""
    if content is None:
        return failed("error", "the file has no reply here")
    reply = Reply.from_content(content)
    cut = scored(0, "cut_off") if answer_start(reply.raw) is None else {}
    return {"reply": reply.raw, "reasoning": reply.reasoning} | cut


def as_run(replies: Replies, items: Items | None, grader: GraderSpec, context: RunContext) -> EvalRun:
    """`items` are the questions that were answered, with their ids, gold answers and task."""
    rows, notes = replies.rows, [*replies.notes]
    written = not any("logprobs" in row for row in rows)
    if not written and (grader is not None or items is not None):
        raise InputError(f"{replies.name} was scored by likelihood: it has no replies for a grader= or for items=")
    if items is None:
        task = Task(replies.name, metrics=replies.metrics)
        distinct = {row["id"]: item_of(row) for row in rows}
        items = Items(distinct.values(), replies.name, replies.source)
    else:
        task, (rows, more) = replace(task_of(items), method="generate"), _matched(rows, items)
        notes += more
    if task.solver.leads or not task.solver.graded:
        raise InputError(f"{task.name} has no grader for replies; leave items= out")
    about = {"grader": replies.grader if task.metrics == replies.metrics else None, "votes": False}
    judge = None
    if grader is not None or (not about["grader"] and any(row["gold"] for row in rows)):
        asked = replace(task, grader=task.grader if grader is None else grader)
        judge = asked.make_grader([*map(item_of, gradable(rows))], context)
        assert judge
        rows, about = [*map(task.scoring.measured, regraded(rows, judge, progress=True))], grader_provenance(judge)
    graded = {*map(id, gradable(rows, judge))} if about["grader"] else set()
    rows = [row | failed("ok", None) if _unscored(row, id(row) in graded) else row for row in rows]
    provenance = {
        "model": {"name": replies.model},
        "data": {"name": task.name, **data_provenance(items)},
        "task": describe_task(task) | ({} if written else {"leads": True}),
        "method": "generate" if written else "likelihood",
        "sampling": {},
        "replies": replies.source,
        **about,
        **environment(),
    }
    provenance = with_notes(provenance, *notes, *[REFUSALS] * (task.kind == "refusal"))
    return EvalRun(table(rows), as_saved(provenance), made_by=(task, context))


def _unscored(row: Row, graded: bool) -> bool:
    """A reply that was cut off counts as wrong only where a whole one would have been graded."""
    return row["status"] == PENDING or (row["status"] == "cut_off" and not graded)


def _matched(rows: list[Row], items: Items) -> tuple[list[Row], list[Note]]:
    """By the question's text, since ids are seldom the same in two tools. Where items share one, the id decides."""
    by_text: dict[str, list[Item]] = {}
    for item in items:
        by_text.setdefault(" ".join(item.question.split()), []).append(item)
    kept, strays, samples = [], [], dict[str, int]()
    for row in rows:
        found = by_text.get(" ".join(row["question"].split()), [])
        if len({(item.answer, item.choices) for item in found}) > 1:
            found = [item for item in found if item.id == row["id"] or list(item.choices) == row["choices"]][:1]
        if not found:
            strays.append(row)
            continue
        item = next((item for item in found if item.id == row["id"]), found[0])
        samples[item.id] = samples.get(item.id, -1) + 1
        known = Case(item, row["prompt"], samples[item.id]).row() | reply_cells(row["reply"])
        kept.append(known | {"metadata": row["metadata"] | known["metadata"]})
    example = quoted(strays[0]["question"]) if strays else ""
    if not kept:
        raise InputError(f"none of these questions is in {items.name}, such as {example}; name them with question=")
    text = f"Left out, as not among the items of {items.name}: {counted(len(strays), 'reply', 'replies')} ({example})."
    return kept, [Note("not_among_items", text)] * bool(strays)
