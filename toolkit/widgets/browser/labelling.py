"""The kernel's half of labelling: which reply is next, and keeping each label. Knows nothing of the page."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

from toolkit.core.checks import whole_number
from toolkit.core.errors import InputError
from toolkit.core.files import PathLike, check_writable
from toolkit.core.records import Json
from toolkit.evaluation.label_files import keep, read_kept
from toolkit.evaluation.labelled import labeller
from toolkit.evaluation.labels import Label, drawn, logs_of, lot, reply_of
from toolkit.evaluation.result import EvalRun
from toolkit.runs import Run
from toolkit.runs.rows import Row, records
from toolkit.widgets.browser.answers import Sources
from toolkit.widgets.browser.reading import blind
from toolkit.widgets.kernel import attended
from toolkit.widgets.typed import FOLDER

USUAL, MORE = 30, 10  # replies of each run in a sample, and in an addition to it


class Labeller:
    """It changes the evaluations in `source`. With nobody at the notebook, only a file that is named is used."""

    def __init__(self, source: Sources, path: PathLike | None, by: str, wanted: int | None) -> None:
        self.source, self.by = source, labeller(by)
        self.runs = [run for run in dict.fromkeys(_evaluations(source)) if run.takes_labels]
        if (wanted or path) and not self.runs:
            raise InputError("labels are of an evaluation's replies; browse one or several runs of tk.evaluate")
        self.wanted = 0 if wanted is None else whole_number("label", wanted, 0)
        self._path = path or (Path(FOLDER, "labels.json") if attended() else None)
        if self._path and self.runs:
            self._file = Path(self._path).expanduser().absolute()
            kept = read_kept(check_writable(self._file) if self.wanted else self._file)
            for run in self.runs if kept else ():
                run.add_labels(kept)

    def card(self, at: int | None = None) -> Json:
        """The reply at this place in the queue. None can be passed over, or the sample would not be random.

        A place beyond the end makes the sample larger.
        """
        self.wanted = self.wanted or USUAL
        while at is not None and self._size < min(at, len(self._queue)):
            self.wanted += 1
        size, given = self._size, {run: logs_of(run.rows, "label") for run in self.runs}
        done = next((n for n, (_, run, place) in enumerate(self._queue[:size]) if place not in given[run]), size)
        at = done if at is None else min(at, done)
        card = {"at": at, "done": done, "size": size, "kept": f"saved in {self._path}" if self._path else ""}
        if at == size:
            return card | {"more": sum(self.wanted <= turn < self.wanted + MORE for turn, _, _ in self._queue)}
        _, run, place = self._queue[at]
        [row], scale = records(run.rows.take([place])), run.scale
        rubric = [f"{name}: " * (len(scale.criteria) > 1) + text for name, text in scale.criteria.items()]
        blocks = [{"title": "Rubric", "parts": ["\n".join(rubric)]}] * bool(rubric) + blind(row, run)
        return card | {"question": scale.question, "blocks": blocks} | _choices(run, row, "label")

    def label(self, at: int, word: str) -> Json:
        """Gives the next card or, unless this one had a label, the first that has none."""
        _, run, place = self._queue[at]
        following = at + 1 if place in logs_of(run.rows, "label") else None
        self._give(run, records(run.rows.take([place]))[0], "blind", word)
        return self.card(following)

    def offer(self, run: Run | None, row: Row) -> Json:
        """What an open row needs for an override, if it can have one."""
        own = next((one for one in self.runs if one is run), None)
        return _choices(own, row, "override") if own and row["reply"] is not None else {}

    def override(self, run: Run | None, row: Row, word: str | None) -> None:
        self._give(next(one for one in self.runs if one is run), row, "override", word)

    def _give(self, run: EvalRun, row: Row, use: str, word: str | None) -> None:
        """It is saved first, so that nothing seems to be kept that is not."""
        score = None if word is None else run.scale.score(word, row["gold"])
        label = Label(**reply_of(row), use=use, score=score, by=self.by, rubric=run.scale.rubric)  # type: ignore[arg-type]
        if self._path:
            keep(self._file, label)
        for one in self.runs:  # as when the file is next read, it holds for whichever gave that reply
            one.add_labels([label])

    @property
    def _size(self) -> int:
        return sum(turn < self.wanted for turn, _, _ in self._queue)

    @cached_property
    def _queue(self) -> list[tuple[int, EvalRun, int]]:
        """(turn, run, row) for each reply without a label from a table. In each turn the runs are shuffled."""
        queue = []
        for number, run in enumerate(self.runs):
            loaded = {at for at, log in logs_of(run.rows, "label").items() if log["use"] == "sample"}
            places = [at for at in drawn(run.rows) if at not in loaded]
            queue += [(turn, lot(turn, number), run, at) for turn, at in enumerate(places)]
        return [(turn, run, at) for turn, _, run, at in sorted(queue, key=lambda one: one[:2])]


def _choices(run: EvalRun, row: Row, slot: str) -> Json:
    scale, log = run.scale, (row.get("label_log") or {}).get(slot)
    return {"choices": [*scale.choices(row["gold"])], "chosen": log and scale.word(log["score"], row["gold"])}


def _evaluations(source: object) -> Iterator[EvalRun]:
    if isinstance(source, Mapping | list | tuple):
        for one in source.values() if isinstance(source, Mapping) else source:
            yield from _evaluations(one)
    elif isinstance(source, EvalRun):
        yield source
