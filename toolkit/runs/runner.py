"""The one run loop: requests through the cache, grading, progress, Stop, failures and the close of the provenance.

Knows nothing of datasets, prompts or summaries. A workflow gives it jobs, and a function that makes its result.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from toolkit.core.records import FAILURES, Grader, Json, Outcome, Outcomes
from toolkit.core.stopping import check_stop, keeping
from toolkit.runs.grading import BatchGrader, Rows, graded
from toolkit.runs.progress import advance, progress_bar
from toolkit.runs.provenance import environment
from toolkit.runs.rows import PENDING, Case, Row, failed, unscored

BATCH = 4_000_000  # characters of distinct prompts held at a time, where cases are made as they are needed

Result = TypeVar("Result")


class Streams(Protocol):
    """A backend, or something that stands in front of backends."""

    def stream(self, requests: Sequence[Any]) -> Outcomes: ...

    def findings(self) -> Json: ...


class Solves(Protocol):
    """All that the runner needs of a solver."""

    def requests(self, case: Case) -> Sequence[object]: ...

    def read(self, case: Case, values: Sequence[Any]) -> Row:
        """The row's cells, from the value of each request. A reply that is left pending goes to the grader."""


@dataclass(eq=False)
class Job:
    """Cases to put to one model. `finish` completes each row; `on_reply` and `on_row` see it before and after that.

    `together` adds to the rows whatever depends on all of them.
    """

    label: str
    model: Streams
    solver: Solves
    cases: Iterable[Case]
    grader: Grader | None = None
    finish: Callable[[Row], Row] = lambda row: row
    on_reply: Callable[[int, Row], object] = lambda index, row: None
    on_row: Callable[[int, Row], object] = lambda index, row: None
    together: Callable[[list[Row]], list[Row]] = lambda rows: rows
    done: dict[int, Row] = field(default_factory=dict)
    waiting: dict[int, Row] = field(default_factory=dict)  # the replies as they were before a judge began
    _counts: Counter[str] = field(default_factory=Counter)
    _total: float = 0.0

    @property
    def rows(self) -> list[Row]:
        """Those that are done, and replies that still lack a judge's verdict, in the order of their cases."""
        rows = {index: unscored(row) for index, row in self.waiting.items()} | self.done
        return self.together([rows[index] for index in sorted(rows)])

    def tally(self) -> str:
        """The running score."""
        counts = self._counts
        score = f"{self._total:.0f}/{counts['answered']} right"
        if counts["graded by number"]:
            score = f"mean score {self._total / counts['answered']:.3g}"
        others = [f"{counts[name]} {name}" for name in ("failed", "from the cache") if counts[name]]
        return ", ".join([score] * bool(counts["answered"]) + others)

    def stream(self, progress: bool | None = False) -> Iterator[Row]:
        """Each case's row. For a judge they come ungraded: it begins once all are in, under a bar of its own."""
        # A notebook keeps the traceback of an interrupt, and with it requests that would go on unless closed.
        with ExitStack() as stack:
            stack.callback(self._mark_truncated)
            rows = stack.enter_context(closing(self._replies()))
            if later := isinstance(self.grader, BatchGrader):
                for index, row in rows:
                    self.waiting[index] = row
                    yield row
                rows = (pair for pair in [*self.waiting.items()])
            if self.grader:  # closed first, since its thread may be reading the replies
                rows = stack.enter_context(closing(graded(rows, self.grader, progress)))
            for index, row in rows:
                self.done[index] = row = self.finish(row)
                self._counts["failed"] += row["status"] in FAILURES
                self._counts["answered"] += row["score"] is not None
                self._counts["from the cache"] += row["cached"]
                self._counts["graded by number"] += row["score"] not in (None, 0, 1)
                self._total += row["score"] or 0
                self.on_row(index, row)
                if not later:
                    yield row

    def _mark_truncated(self) -> None:
        """A server's cap on prompts may show only after rows that had reached it."""
        if not (cap := self.model.findings().get("prompt_cap")):
            return
        cause = f"the server truncated the prompt: it cuts prompts to {cap} tokens; raise its context size"
        for index, row in self.done.items():
            if row["status"] not in FAILURES and (row["prompt_tokens"] or 0) >= cap:
                self.done[index] = self.finish(row | failed("too_long", cause))
                self.on_row(index, self.done[index])

    def _replies(self) -> Rows:
        for batch in _batches(self.cases):
            with closing(_solved(self.model, self.solver, batch)) as rows:
                for index, row in rows:
                    self.on_reply(index, row)
                    yield index, row


def run(
    jobs: Iterable[Job],
    result: Callable[[Json], Result],
    *,
    planned: int,
    progress: bool | None = False,
    tally: Callable[[], str] | None = None,
) -> Result:
    """Do the jobs in turn, under one bar, and give `result(the closing provenance)`.

    After an interrupt or an error that provenance has `partial`, and the result goes on the exception as `partial`.
    `planned` is the number of cases in all, and `tally` gives the running score in place of each job's own.
    """
    started, done, about = time.perf_counter(), 0, environment()
    with (
        keeping(lambda _: result(about | {"partial": {"done": done, "planned": planned}})),
        progress_bar(planned, "", "case", progress) as bar,
    ):
        for job in jobs:
            bar.set_description(job.label)
            try:
                with closing(job.stream(progress)) as rows:  # type: ignore[type-var]
                    for row in rows:
                        advance(bar, tally or job.tally, cached=row["cached"])
                        check_stop()
            finally:
                done += len(job.done)
    return result(about | {"seconds": time.perf_counter() - started})


def answer(job: Job, *, progress: bool | None = False, tally: Callable[[], str] | None = None) -> list[Row]:
    """The rows of one job that is a step towards something else, and no result of its own."""
    planned = len(job.cases) if isinstance(job.cases, Sequence) else 0
    return run(
        [job], lambda ending: [] if "partial" in ending else job.rows, planned=planned, progress=progress, tally=tally
    )


def _batches(cases: Iterable[Case]) -> Iterator[dict[int, Case]]:
    """A list goes to the model whole, which shares the most. Samples of one prompt always stay together."""
    batch: dict[int, Case] = {}
    size = 0
    for index, case in enumerate(cases):
        if not isinstance(cases, Sequence) and not (batch and batch[index - 1].prompt == case.prompt):
            if size >= BATCH:
                yield batch
                batch, size = {}, 0
            size += len(case.prompt)
        batch[index] = case
    yield batch


def _solved(model: Streams, solver: Solves, cases: dict[int, Case]) -> Rows:
    """Each case's row, as soon as all of its requests have ended."""
    requests: list[object] = []
    owners: list[int] = []
    waiting: dict[int, tuple[int, list[Outcome]]] = {}
    for index, case in cases.items():
        if case.known.get("reply") is not None or case.known.get("status", PENDING) != PENDING:
            yield index, case.row()
            continue
        own = solver.requests(case)
        requests += own
        owners += [index] * len(own)
        waiting[index] = len(own), []
    with closing(model.stream(requests)) as stream:
        for outcome in stream:
            size, outcomes = waiting[index := owners[outcome.index]]
            outcomes.append(outcome)
            if len(outcomes) == size:
                del waiting[index]
                yield index, _row(solver, cases[index], sorted(outcomes, key=lambda one: one.index))
            else:
                check_stop()


def _row(solver: Solves, case: Case, outcomes: Sequence[Outcome]) -> Row:
    row = case.row()
    row["prompt_tokens"] = max(outcome.prompt_tokens or 0 for outcome in outcomes) or None
    row["cached"] = all(outcome.cached for outcome in outcomes)
    if failure := next((outcome for outcome in outcomes if outcome.status != "ok"), None):
        return row | failed(failure.status, failure.error)
    return row | solver.read(case, [outcome.value for outcome in outcomes])
