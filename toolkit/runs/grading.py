"""From replies to verdicts, as a stream of (case number, row). Asks the graded model nothing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from queue import Empty, SimpleQueue
from threading import Event, Thread

from toolkit.core.records import Grader, Item, split_reasoning
from toolkit.core.stopping import GLANCE, check_stop, keeping, stop_signal
from toolkit.runs.progress import progress_bar
from toolkit.runs.rows import JUDGE, PENDING, Row, failed, item_of, scored, unscored

Rows = Generator[tuple[int, Row], None, None]


class BatchGrader(ABC):
    """A model that grades. It takes all the replies at once, so that its backend can pack them."""

    extracts, threads = False, 0
    reference: bool | None  # True if it needs gold answers, and False if it never sees them

    @abstractmethod
    def check(self, items: Sequence[Item]) -> None:
        """Raise InputError for an item that it cannot grade."""

    @abstractmethod
    def judged(self, answers: Mapping[int, tuple[str, Row]]) -> Rows:
        """Each row, given with its reply's answer, as it is once graded or failed."""

    @abstractmethod
    def unasked(self, row: Row) -> Row:
        """A row that has nothing to grade, with this grader's columns."""


def graded(rows: Iterable[tuple[int, Row]], grader: Grader, progress: bool | None = False) -> Rows:
    """Grade the pending rows and pass the others on. A slow grader works in threads, so that it holds up no reply."""
    if isinstance(grader, BatchGrader):
        yield from _in_one_batch(rows, grader, progress)
        return
    if not grader.threads:
        yield from ((index, _grade(row, grader)) for index, row in rows)
        return
    pool, leave = ThreadPoolExecutor(grader.threads), Event()
    # Graded rows as futures, and at the end how many there will be.
    done: SimpleQueue[Future[tuple[int, Row]] | tuple[int, BaseException | None]] = SimpleQueue()

    def feed() -> None:
        stop_signal.set(leave)
        count, failure = 0, None
        try:
            for index, row in rows:
                pool.submit(lambda i, r: (i, _grade(r, grader)), index, row).add_done_callback(done.put)
                count += 1
                check_stop()
        except BaseException as error:
            failure = error
        done.put((count, failure))

    feeder = Thread(target=feed, daemon=True)
    feeder.start()
    passed, total, failure = 0, None, None
    try:
        while passed != total:
            check_stop()
            try:
                finished = done.get(timeout=GLANCE)
            except Empty:
                continue
            if isinstance(finished, tuple):
                total, failure = finished
            else:
                passed += 1
                yield finished.result()
        if failure:
            raise failure
    finally:
        leave.set()
        feeder.join()
        pool.shutdown(wait=False, cancel_futures=True)


def _in_one_batch(rows: Iterable[tuple[int, Row]], grader: BatchGrader, progress: bool | None) -> Rows:
    answers = {}
    for index, row in rows:
        if row["status"] == PENDING and (answer := split_reasoning(row["reply"] or "")[0]).strip():
            answers[index] = answer, row
        else:
            yield index, grader.unasked(_grade(row, grader))  # type: ignore[arg-type]
    with progress_bar(len(answers), "judging", "reply", progress) as bar, closing(grader.judged(answers)) as judged:
        for done in judged:
            bar.update()
            yield done
            check_stop()


def regraded(
    rows: Sequence[Row],
    grader: Grader,
    *,
    progress: bool | None = None,
    so_far: Callable[[list[Row], int], object] = lambda rows, waiting: None,
) -> list[Row]:
    """Only a model that grades draws a bar.

    After an interrupt or an error, `so_far(every row, how many still wait)` goes on the exception as `partial`.
    """
    wanted = {*map(id, gradable(rows, grader))}
    again = ((index, ungraded(row)) for index, row in enumerate(rows) if id(row) in wanted)
    done: dict[int, Row] = {}

    def merged() -> list[Row]:
        return [done.get(index) or _without_verdict(row, waits=id(row) in wanted) for index, row in enumerate(rows)]

    with (
        keeping(lambda _: so_far(merged(), len(wanted) - len(done)) if done else None),
        closing(graded(again, grader, progress)) as verdicts,
    ):
        done.update(verdicts)
    return merged()


def _without_verdict(row: Row, *, waits: bool) -> Row:
    """A row that the grader has not reached, or one with no gold answer, which a rubric may have judged before."""
    return unscored(ungraded(row)) if waits or f"{JUDGE}prompt" in row else row


def gradable(rows: Sequence[Row], grader: Grader | None = None) -> Sequence[Row]:
    """Loaded replies may lack a gold answer. If all do, the grader must be one that needs none."""
    if isinstance(grader, BatchGrader) and not grader.reference:
        return rows
    return [row for row in rows if row["gold"] is not None] or rows


def ungraded(row: Row) -> Row:
    """The row as it was before grading, if it holds a reply that a grader was or would have been shown."""
    if f"{JUDGE}prompt" in row:
        row = {name: cell for name, cell in row.items() if not name.startswith(JUDGE)}
    if row["status"] == "cut_off":
        return row | scored(0, "cut_off")
    if row["reply"] is None or row["status"] == "too_long":
        return dict(row)
    if row["finish_reason"] == "length" and not split_reasoning(row["reply"])[0].strip():
        return dict(row)
    return row | failed(PENDING, None) | {"grader_log": {}}


def _grade(row: Row, grader: Grader) -> Row:
    if row["status"] != PENDING or row["reply"] is None:
        return row
    answer, _ = split_reasoning(row["reply"])
    if not answer.strip():
        return row | scored(0, "no_answer")
    try:
        verdict = grader(answer, item_of(row))
        score, log = verdict.score, dict(verdict.log)
    except Exception as error:  # the reply stays, to be graded again
        return row | failed("error", f"grading failed: {error}")
    if isinstance(verdict.correct, float):  # a number, even where it happens to be 0 or 1
        log["score"] = score
    status = "ok" if score or verdict.extracted is not None else "no_answer"
    return row | scored(score, status) | {"extracted": verdict.extracted, "grader_log": log}
