"""Several models on several tasks, as one table, one figure and curves."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING

import pandas as pd

from toolkit.core.errors import InputError
from toolkit.core.notes import Note
from toolkit.core.records import Json
from toolkit.evaluation.cells import (
    AVERAGE,
    Entry,
    Metrics,
    averaged,
    averages,
    check_tasks,
    entries,
    in_blocks,
    mark_the_best,
)
from toolkit.evaluation.places import Place, arrange, grouped
from toolkit.evaluation.result import EvalRun
from toolkit.metrics.standard import label
from toolkit.runs import Run
from toolkit.runs.wording import as_cell, average_words, counted, listed, model_words

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Positions = str | Sequence[float] | Mapping[str, float]
STEP = re.compile(r".*(?:step|checkpoint|ckpt)[-_ =]?(\d+)|^(\d+)$", re.I)
AXES = {"few_shot": "Worked examples", "parameters": "Parameters", "step": "Step"}


class Overview(Run):
    """The rows of several evaluations, each marked with its `run` number, `model` and `dataset`."""

    kind = "eval-overview"

    @property
    def runs(self) -> list[EvalRun]:
        parts = self.provenance["runs"]
        return [
            EvalRun(self.rows.loc[self.rows["run"] == n, part["columns"]].reset_index(drop=True), part["provenance"])
            for n, part in enumerate(parts)
        ]

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each cell. `best` is what the table sets in bold, and `marks` what it says beside the figure."""
        return _lines(self._ranked[0])

    @property
    def averages(self) -> pd.DataFrame:
        """For each row of the table, the macro average over tasks, in the summary's columns."""
        return _lines(self._ranked[1]).reindex(columns=self.summary.columns)

    @property
    def headline(self) -> str:
        models, tasks = {place["model"] for place in self._places}, {place["dataset"] for place in self._places}
        settings = len({tuple(place["setting"].values()) for place in self._places})
        varied = f", in {settings} settings" * (settings > 1)
        return f"{counted(len(models), 'model')} on {counted(len(tasks), 'task')}{varied}"

    @property
    def notes(self) -> list[Note]:
        def subject(model: str, dataset: str, setting: dict[str, str]) -> str:
            return ", ".join([f"{model} on {dataset}", *setting.values()])

        notes, runs = super().notes, self.runs
        for place in self._places:
            own = [] if place["run"] is None else [note for note in runs[place["run"]].notes if note.code != "cached"]
            own += [Note("cell_failed", f"Failed: {place['error']}")] if "error" in place else []
            notes += [note.about(subject(place["model"], place["dataset"], place["setting"])) for note in own]
        for entry in self._cells:
            if entry.unlike:
                note = Note("not_alike", f"Not alike the others in its column: {', '.join(entry.unlike)}.")
                notes.append(note.about(subject(entry.model, entry.dataset, entry.setting)))
        return list(dict.fromkeys(notes))

    def plot(self, ax: "Axes | None" = None, *, metric: Metrics = None, task: str | None = None) -> "Figure":
        """Draw, for each task, each model's score with its interval. A marked cell has a hollow dot, and its marks.

        Args:
            ax: Your own axes to draw on.
            metric: Another that every run has.
            task: Draw this one alone, or "average".

        Returns:
            The figure.

        Example:
            >>> tk.combine(runs).plot(metric="accuracy_norm")
        """
        from toolkit.evaluation.plots import plot_overview

        return plot_overview(_lines(self._selected(metric, task)), ax)

    def plot_curve(
        self,
        x: Positions = "few_shot",
        ax: "Axes | None" = None,
        *,
        metric: Metrics = None,
        task: str | None = None,
        xlabel: str | None = None,
        log: bool | None = None,
    ) -> "Figure":
        """Draw the scores as lines, with their 95% intervals as bands.

        Args:
            x: "few_shot", for a line a model. For lines across the models: "parameters", which a study counts for
                local ones; "step", from names such as checkpoint-500; or your own numbers, in a list or by model.
            ax: Your own axes to draw on.
            metric: Another that every run has.
            task: The one to draw, or "average". By default each; over shots, their average.
            xlabel: What your own numbers are.
            log: Whether x is on a log scale. By default it is for parameters.

        Returns:
            The figure.

        Example:
            >>> table.plot_curve([1000, 2000, 4000], xlabel="Step")
        """
        from toolkit.evaluation.curves import plot_curve

        named = x if isinstance(x, str) else ""
        by_shots = named == "few_shot"
        chosen = self._selected(metric, task or (AVERAGE if by_shots and averaged(self._cells) else None))
        lines, tasks = _lines(chosen), {entry.dataset for entry in chosen}
        lines["x"] = lines["few_shot"] if by_shots else lines["model"].map(self._positions(x))
        lines["series"] = [
            ", ".join(
                [entry.model] * by_shots
                + [entry.dataset] * (len(tasks) > 1 or not by_shots)
                + [word for name, word in entry.setting.items() if name != named]
            )
            for entry in chosen
        ]
        if not (lines.dropna(subset="value").groupby("series")["x"].nunique() > 1).any():
            what = "numbers of shots; give x as parameters, step or your own numbers" if by_shots else "values of x"
            raise InputError(f"a curve needs results at two or more {what}")
        log = named == "parameters" if log is None else log
        return plot_curve(lines, xlabel or AXES.get(named, ""), log, ax)

    def to_latex(self, *, stacked: bool | None = None) -> str:
        """Set the table for a paper, with a footnote on its bold type and its marks.

        Args:
            stacked: Whether intervals go under their values. By default they do where a page would be too narrow.

        Returns:
            A booktabs `tabular`.

        Example:
            >>> print(table.to_latex(stacked=True))
        """
        from toolkit.paper.tables import latex

        headings = "setting" if in_blocks(self._cells) and self._cells[0].setting else None
        return latex(self.display_table(), headings=headings, footnotes=self.footnotes(), stacked=stacked)

    def methods(self) -> str:
        said: dict[tuple[str, str], dict[str, None]] = {}  # models of which the same is said share a paragraph
        for run in self.runs:
            before, model, after = run.methods().partition(f" {model_words(run.provenance['model'])} ")
            said.setdefault((before, after), {})[model.strip()] = None
        paragraphs, last = [], ""
        for (before, after), models in said.items():
            names = "the same models" if len(models) > 1 and listed(models) == last else listed(models)
            paragraphs.append(" ".join(filter(None, [before, names, after])))
            last = listed(models)
        return "\n\n".join(filter(None, [*paragraphs, " ".join(self._methods())]))

    def display_table(self) -> pd.DataFrame:
        cells, means = self._ranked
        columns = [*grouped(cells, lambda entry: entry.dataset).values(), *[means] * bool(means)]
        shown = [{entry.row: as_cell(entry.line()) for entry in column} for column in columns]
        blocks = grouped([*dict.fromkeys(entry.row for entry in cells)], lambda row: row[0])
        body = [[row[1], row[0], *(own.get(row) for own in shown)] for rows in blocks.values() for row in rows]
        headings = [AVERAGE if column is means else _heading(column) for column in columns]
        table = pd.DataFrame(body, columns=["model", "setting", *headings])
        return table.iloc[:, [at for at in range(table.shape[1]) if at != 1 or cells[0].setting]]

    def footnotes(self) -> list[str]:
        cells, tasks = self._ranked[0], averaged(self._cells)
        seeds, bold = max(len(entry.runs) for entry in cells), any(entry.best for entry in cells)
        what = "Accuracy" if any(entry.metric_name == "accuracy" and entry.runs for entry in cells) else "Values"
        within = " in its setting" * (in_blocks(cells) and bool(cells[0].setting))
        lines = [
            f"{what}{f' over {seeds} seeds' * (seeds > 1)}, with 95% intervals.",
            f"Bold: the best{within}, or not significantly worse (paired tests, Holm-corrected)." * bold,
            "A cell with missing or other questions is never bold." * (bold and not all(one.whole for one in cells)),
            f"The average is of {listed(tasks)}." * (0 < len(tasks) < len({entry.dataset for entry in cells})),
            "n counts the answers behind a value." * any(one.marks for one in cells if one.group.estimate.n),
        ]
        return [*filter(None, lines)]

    def tidy(self) -> pd.DataFrame:
        return _lines([*self._ranked[0], *self._ranked[1]])

    def _methods(self) -> list[str]:
        cells, means = self._ranked
        tasks = averaged(cells)
        parts = [entry.group for entry in cells if entry.dataset in tasks and entry.group.estimate.n]
        sentences = [
            "A cell pools its seeds, and its interval is clustered by question." * any(len(e.runs) > 1 for e in cells),
            average_words("task", all(part.is_share for part in parts)) * bool(means),
            "Bold marks the best result and those that a paired test by question (McNemar's, or a sign-flip test) does "
            "not find worse at the 5% level, with Holm's correction for all pairs of the results that are compared."
            * any(entry.best for entry in cells),
            *(note for note in self.notes if note.code in ("not_alike", "cell_failed")),
            "The study was stopped before its end." * self.partial,
        ]
        return [*filter(None, sentences)]

    @cached_property
    def _places(self) -> list[Place]:
        return self.provenance.get("places") or arrange(self.runs)  # the first release stored none

    @cached_property
    def _cells(self) -> list[Entry]:
        return entries(self._places, self.runs, self.provenance.get("metric"))

    @cached_property
    def _ranked(self) -> tuple[list[Entry], list[Entry]]:
        both = self._cells, averages(self._cells)
        for own in both:
            mark_the_best(own)
        return both

    def _selected(self, metric: Metrics, task: str | None) -> list[Entry]:
        cells = self._cells if metric is None else entries(self._places, self.runs, metric)
        if task is None:
            return cells
        if not (chosen := [entry for entry in cells if entry.dataset == task] or averages(cells) * (task == AVERAGE)):
            known = [*dict.fromkeys(entry.dataset for entry in cells), *[AVERAGE] * bool(averaged(cells))]
            raise InputError(f"the table has no task {task!r}; it has {', '.join(known)}")
        return chosen

    def _positions(self, x: Positions) -> dict[str, float]:
        """Each model's place on a curve."""
        models = list(dict.fromkeys(entry.model for entry in self._cells))
        if not isinstance(x, str | Mapping):
            if len(x := list(x)) != len(models):
                raise InputError(f"x has {counted(len(x), 'number')} for {counted(len(models), 'model')}")
            found: Json = dict(zip(models, x, strict=True))
        elif isinstance(x, Mapping):
            found = dict(x)
        elif x == "parameters":
            found = self.provenance.get("parameters", {})
        elif x == "step":
            found = {model: int(step[1] or step[2]) for model in models if (step := STEP.search(model))}
        else:
            raise InputError(f"x must be {', '.join(AXES)} or a number for each model, not {x!r}")
        if missing := [model for model in models if not isinstance(found.get(model), Real)]:
            raise InputError(f"x has no number for {listed(missing)}; give one for each model, in a list or a dict")
        return found


def _heading(column: Sequence[Entry]) -> str:
    """A task, with its metric unless that is the accuracy, and its shots if all its cells have the same."""
    name = max(column, key=lambda entry: entry.group.estimate.n).metric_name
    counts = {entry.shots for entry in column if entry.runs and "few_shot" not in entry.setting}
    details = [label(name)] * (name != "accuracy") + [f"{count}-shot" for count in counts if count and len(counts) == 1]
    return column[0].dataset + f" ({', '.join(details)})" * bool(details)


def _lines(cells: Sequence[Entry]) -> pd.DataFrame:
    lines = pd.DataFrame(entry.line() for entry in cells)
    return lines.astype({"few_shot": "Int64"}) if len(lines) else lines


def tabled(runs: Sequence[EvalRun], places: Sequence[Place], provenance: Json) -> Overview:
    """The table of runs whose places are settled."""
    where = {place["run"]: {"model": place["model"], "dataset": place["dataset"]} for place in places}
    frames = [run.rows.assign(run=n, **where[n]) for n, run in enumerate(runs)]
    rows = pd.concat(frames or [pd.DataFrame(columns=["run", "model", "dataset"])], ignore_index=True)
    parts = [{"provenance": run.provenance, "columns": list(run.rows)} for run in runs]
    return Overview(rows, {"runs": parts, "places": list(places), **provenance})


def combine(runs: Iterable[EvalRun], *, metric: Metrics = None) -> Overview:
    """Make one table and one figure from evaluations of several models on several tasks.

    Runs of one model on one task are told apart by what differs, and pooled if that is only the seed.

    Args:
        runs: From `tk.evaluate` or `tk.open_run`.
        metric: A name in every run's summary, with or without its task's name before it, as in "ece"; or a dict of
            such names by task. By default each run's first metric.

    Returns:
        An Overview.

    Example:
        >>> print(tk.combine([base_on_arc, tuned_on_arc], metric="accuracy_norm").to_latex())
    """
    runs = list(runs)
    if runs and (against := getattr(runs[0], "against", None)):  # another workflow's results pair themselves
        return against(*runs[1:])
    if not runs or not all(isinstance(run, EvalRun) for run in runs):
        raise InputError("combine takes one or more runs made by evaluate or opened with open_run")
    places = arrange(runs)
    check_tasks("metric", metric, [*(place["dataset"] for place in places), *(run.dataset for run in runs)])
    entries(places, runs, metric)  # a metric that a run lacks is refused here
    return tabled(runs, places, {"metric": dict(metric) if isinstance(metric, Mapping) else metric})
