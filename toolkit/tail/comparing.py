"""Several long-context runs in one table and one figure, paired by question. Leaves the drawing to `plots`."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from toolkit.core.errors import InputError
from toolkit.core.notes import Note
from toolkit.core.records import LETTERS, Json
from toolkit.metrics.change import holm
from toolkit.metrics.metric import paired
from toolkit.metrics.standard import SCORE
from toolkit.runs import Run
from toolkit.runs.rows import answered, as_text, records, table
from toolkit.runs.wording import TESTS, counted, listed, model_words
from toolkit.tail.result import CONTROLS, PLACE, TailRun, accuracy_cell, line_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COMPARED = ("length", "all", "kind", *reversed(CONTROLS))  # the lines of a run's summary, in the table's order
PAIRED = {"delta": "float64", "delta_low": "float64", "delta_high": "float64", "p_value": "float64"}
PAIRED |= {"p_holm": "float64", "test": "str", "paired_questions": "Int64"}
SETTINGS = ("method", "samples", "sampling", "grader", "in_chat")
SHARED_NOTES = ("clustered", "cached", "partial")  # which a comparison words itself, or has no use for


class TailComparison(Run):
    """The rows of several runs, each with its `model`. Every difference is a model's accuracy minus the first's."""

    kind = "tail-comparison"

    @classmethod
    def of(cls, given: Sequence[TailRun]) -> "TailComparison":
        runs, names = _named(given)
        if len(runs) < 2:
            raise InputError("a comparison takes two or more results of tail.test")
        for run, name in zip(runs[1:], names[1:], strict=True):
            if not _counterparts(runs[0], run, f"{names[0]} and {name}"):
                raise InputError(
                    f"{names[0]} and {name} have no question in common, so they cannot be paired; "
                    "test both on one benchmark"
                )
        rows, controls = (
            pd.concat([part.assign(model=name) for part, name in zip(parts, names, strict=True)], ignore_index=True)
            for parts in ([run.rows for run in runs], [run.controls for run in runs])
        )
        return cls(rows, {"models": names, "runs": [run.provenance for run in runs]}, {"controls": controls})

    @cached_property
    def runs(self) -> dict[str, TailRun]:
        """By the names in the table, and without the benchmark's text."""

        def own(rows: pd.DataFrame, name: str) -> pd.DataFrame:
            return rows[rows["model"] == name].drop(columns="model").reset_index(drop=True)

        return {
            name: TailRun(own(self.rows, name), about, {"controls": own(self.tables["controls"], name)})
            for name, about in zip(self.provenance["models"], self.provenance["runs"], strict=True)
        }

    @property
    def summary(self) -> pd.DataFrame:
        """Each model's own accuracy by `length`, over `all`, by `kind` and under the controls; then its `delta` from
        the first model on the windows that both answered, with a 95% interval, a `p_value`, and `p_holm`, which is
        corrected for the other tests of the same `by`."""
        return self._summary.copy()

    @cached_property
    def _summary(self) -> pd.DataFrame:
        first, *_ = self.runs.values()
        ids = {name: _counterparts(first, run, name) for name, run in self.runs.items()}
        lines = [
            line | {"model": name} | ({} if run is first else _difference(first, run, ids[name], line))
            for name, run in self.runs.items()
            for line in records(run.summary)
            if line["by"] in COMPARED
        ]
        whole = table(lines, first.summary.dtypes.drop(["depth", "overlap"]).to_dict() | PAIRED, others=False)
        whole["p_holm"] = whole.dropna(subset="p_value").groupby("by")["p_value"].transform(holm)
        order = whole.assign(by=whole["by"].map(COMPARED.index)).sort_values(["by", "length", "kind"], kind="stable")
        return whole.loc[order.index].reset_index(drop=True)

    @property
    def partial(self) -> bool:
        return False  # of itself; a run that was stopped is marked by name

    @property
    def headline(self) -> str:
        first, *_ = self.runs
        whole = records(self._summary[self._summary["by"] == "all"])[1:]
        gaps = [
            f"{line['model']} {_gap(line)}" + (f", p = {line['p_holm']:.2g}" if line["test"] else "") for line in whole
        ]
        return f"Points over the grid against {first}: {'; '.join(gaps)}"

    @property
    def notes(self) -> list[Note]:
        notes = [Note("partial", f"{name} is PARTIAL.") for name, run in self.runs.items() if run.partial]
        notes += self._unlike()
        own = {name: [note for note in run.notes if note.code not in SHARED_NOTES] for name, run in self.runs.items()}
        for name, said in own.items():
            notes += [note if all(note in others for others in own.values()) else note.about(name) for note in said]
        return list(dict.fromkeys(notes))

    def _unlike(self) -> list[Note]:
        runs, notes = self.provenance["runs"], []
        if differing := [name for name in SETTINGS if any(run.get(name) != runs[0].get(name) for run in runs)]:
            notes.append(Note("settings_differ", f"The runs also differ in: {', '.join(differing)}."))
        if len({run["benchmark"].get("sha256") for run in runs}) > 1:
            text = "The runs are not on one build of the benchmark, so a question's windows may differ."
            notes.append(Note("benchmarks_differ", text))
        return notes

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw every model's accuracy by length. `tk.tail.heatmap` takes a comparison too.

        Args:
            ax: Your own axes to draw on.

        Returns:
            The figure.

        Example:
            >>> tk.tail.compare([small, large]).plot()
        """
        return line_plot(self, ax)

    def display_table(self) -> pd.DataFrame:
        from toolkit.paper.style import short_names
        from toolkit.paper.tables import Cell

        short = dict(zip(self.runs, short_names(self.runs, width=1000), strict=True))
        body: list[list[str | Cell]] = []
        for line in records(self._summary):
            if line["by"] != "kind" or self.rows["kind"].nunique() > 1:
                value, _, interval = _gap(line).partition(" ")
                gap = Cell(value, interval) if line["test"] else ""
                p = "" if not line["test"] else "<0.001" if line["p_holm"] < 0.001 else f"{line['p_holm']:.3f}"
                body.append([line_name(line), short[line["model"]], accuracy_cell(line), gap, p])
        body += [["effective length", short[name], run.reach, "", ""] for name, run in self.runs.items()]
        return pd.DataFrame(body, columns=["over", "model", "accuracy [95% interval]", "difference", "p"])

    def to_latex(self) -> str:
        """Set the table for a paper, with a heading above each length.

        Returns:
            A booktabs `tabular`.

        Example:
            >>> print(tk.tail.compare([small, large]).to_latex())
        """
        from toolkit.paper.tables import latex

        return latex(self.display_table(), headings="over", footnotes=self.footnotes())

    def footnotes(self) -> list[str]:
        first, *_ = self.runs
        sizes = sorted(set(self._summary.loc[self._summary["by"] == "length", "paired_questions"].dropna()))
        fewest = f"{sizes[0]}–" if len(sizes) > 1 else ""
        questions = f" ({fewest}{counted(sizes[-1], 'question')} a length)" if sizes else ""
        lines = [f"Differences are in points from {first}, on the windows that both answered{questions}."]
        lines += ["p is Holm-corrected.", *self._unlike()]
        return lines + [f"{name}: {line}" for name, run in self.runs.items() for line in run.footnotes()]

    def _methods(self) -> list[str]:
        first, runs = self.provenance["models"][0], self.runs
        tests = [TESTS[test] for test in self._summary["test"].dropna().unique()]
        parts = {name: run.method_parts("the model") for name, run in runs.items()}
        shared = [part for part in parts[first] if all(part in own for own in parts.values())]
        apart = {name: [part for part in own if part and part not in shared] for name, own in parts.items()}
        return [
            f"We compared {listed(model_words(run.provenance['model']) for run in runs.values())}.",
            *(part.replace("tested the model", "tested each") for part in shared),
            *(f"For {name}: {' '.join(own)}" for name, own in apart.items() if own),
            f"Differences from {first} are paired by question, on the windows that both models answered.",
            f"A difference has {', or '.join(tests)}." * bool(tests),
            "The p-values are Holm-corrected across models and lengths.",
            *self._unlike(),
            *(f"The run of {name} was stopped early." for name, run in self.runs.items() if run.partial),
        ]


Runs = TailRun | Iterable[TailRun] | TailComparison


def compare(runs: TailRun | Iterable[TailRun], *more: TailRun) -> TailComparison:
    """Set several models side by side, and test each against the first at every length.

    Args:
        runs, more: Results of `tk.tail.test` on one benchmark, as a list or one by one.

    Returns:
        A TailComparison, with one table, one figure and the paired tests.

    Example:
        >>> print(tk.tail.compare([small, large]).to_latex())
    """
    return TailComparison.of([*_named(runs)[0], *more])


def heatmap(runs: Runs, ax: "Axes | None" = None, *, by: str | None = None) -> "Figure":
    """Draw accuracy by depth and length. A cell shows its interval and n where it has room.

    Args:
        runs: A result of `tk.tail.test`, a list of them or a comparison. Each run gets a panel.
        ax: Your own axes, for one panel.
        by: "kind" gives each kind of question its own panel.

    Returns:
        The figure.

    Example:
        >>> tk.tail.heatmap([small, large])
    """
    from toolkit.tail.plots import plot_cells

    return plot_cells(*_drawn(runs, by), ax)


def line_plot(runs: Runs, ax: "Axes | None" = None, *, by: str | None = None) -> "Figure":
    """Draw accuracy by length with its 95% band, against each model's controls and chance.

    Args:
        runs: A result of `tk.tail.test`, a list of them or a comparison.
        ax: Your own axes to draw on.
        by: "kind" gives each kind of question its own line.

    Returns:
        The figure.

    Example:
        >>> tk.tail.line_plot([small, large])
    """
    from toolkit.tail.plots import plot_lengths

    return plot_lengths(*_drawn(runs, by), ax)


def _drawn(given: Runs, by: str | None) -> tuple[list[pd.DataFrame], list[tuple[str, str]]]:
    if by not in (None, "kind"):
        raise InputError(f'by must be "kind" or None, not {by!r}')
    parts: dict[tuple[str, str], TailRun] = {}
    for run, name in zip(*_named(given), strict=True):
        kinds = {
            (name, f", {kind}"): TailRun(rows, run.provenance, {"controls": run.controls[run.controls["kind"] == kind]})
            for kind, rows in (run.rows.groupby("kind") if by else [])
        }
        parts |= kinds or {(name, ""): run}
    return [run.summary.assign(chance=run.chance, stopped=run.partial) for run in parts.values()], list(parts)


def _named(given: Runs) -> tuple[list[TailRun], list[str]]:
    """Two runs of one model are told apart by a number."""
    if isinstance(given, TailComparison):
        return list(given.runs.values()), list(given.runs)
    runs = list(given) if isinstance(given, Iterable) else [given]
    if not runs or not all(isinstance(run, TailRun) for run in runs):
        raise InputError("this takes a result of tail.test, or a list of them")
    names = [run.model for run in runs]
    return runs, [f"{n} #{names[: i + 1].count(n)}" if names.count(n) > 1 else n for i, n in enumerate(names)]


def _counterparts(a: TailRun, b: TailRun, names: str) -> dict[str, str]:
    """For each of b's questions that a has too, its id there. Its options may come in another order.

    A question that is edited keeps its id. TAIL's files have no ids, so theirs are known by their wording.
    """
    first, second = (
        {
            row["id"]: (row["question"], *sorted(row["choices"]), row["choices"][LETTERS.index(row["gold"])])
            for row in records(run.rows.drop_duplicates("id"))
        }
        for run in (a, b)
    )
    shared = {id: id for id in first if id in second}
    if other := [id for id in shared if first[id] != second[id]]:
        raise InputError(f"{names} cannot be paired: they differ in {counted(len(other), 'question')} ({other[0]})")
    worded = {wording: id for id, wording in first.items()}
    return shared or {id: worded[wording] for id, wording in second.items() if wording in worded}


def _difference(first: TailRun, run: TailRun, ids: Mapping[str, str], line: Json) -> Json:
    """Windows are matched before they are averaged, so that a depth which one model lacks counts for neither."""
    by = line["by"]

    def windows(one: TailRun) -> pd.Series:
        if by in CONTROLS:
            rows, place = one.controls[one.controls["control"] == by], ["control"]
        else:
            rows, place = one.rows if by == "all" else one.rows[one.rows[by] == line[by]], [*PLACE]
        rows = rows if one is first else rows.assign(id=as_text(rows["id"].map(ids)))
        return answered(rows).groupby(["id", *place])["score"].mean()

    sides = windows(first).align(windows(run), join="inner")
    a, b = (SCORE.questions(side.reset_index().assign(status="ok")) for side in sides)
    if not (change := paired(SCORE, a, b)):
        return {}
    interval = {"delta": change.delta, "delta_low": change.low, "delta_high": change.high}
    return interval | {"p_value": change.p, "test": change.test, "paired_questions": change.n}


def _gap(line: Json) -> str:
    if not line["test"]:
        return "not paired"
    return "{:+.1f} [{:+.1f}, {:+.1f}]".format(*(100 * line[name] for name in ("delta", "delta_low", "delta_high")))
