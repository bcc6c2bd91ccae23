"""Benchmarks side by side, paired by question."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from toolkit.core.errors import InputError
from toolkit.core.notes import Note, as_stored
from toolkit.core.records import Json, digest
from toolkit.decisions import metrics
from toolkit.decisions.baselines import MAJORITY, METHOD, TFIDF, beside, costs
from toolkit.decisions.benchmarking import Benchmark
from toolkit.decisions.examples import ExampleSource, load_examples
from toolkit.decisions.labelled_run import reading_words
from toolkit.metrics.clustered import Clustered
from toolkit.metrics.metric import paired
from toolkit.paper.tables import Cell
from toolkit.runs import Run
from toolkit.runs.rows import Row, answered
from toolkit.runs.wording import counted, model_label, model_words, percent, with_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

KEPT = ["id", "example", "state", "question", "gold", "label", "extracted", "correct", "top", "probabilities"]
KEPT += ["status", "score", "type", "soft", "option_mass"]
HEADLINE = ["accuracy", "nll", "ece"]
CHANGE = ("delta", "delta_low", "delta_high", "p_value")


class Comparison(Run):
    """A row for each run and each question that all of them answered. Differences are from the first run."""

    kind = "decisions-comparison"

    @cached_property
    def summary(self) -> pd.DataFrame:  # type: ignore[override]
        """Each run's metrics, and `delta` with its own 95% interval. A rate has a `p_value`, by an exact test.

        Beside baselines, `delta` is from the commonest label, and the columns that end in `_tfidf` are from TF-IDF.
        """
        names = dict.fromkeys([*(metric.name for metric in metrics.main(self.provenance["ece_bins"])), *self._leading])
        by_run, runs = zip(*map(self._lines, names), strict=True), self.provenance["runs"]
        return pd.DataFrame(line | costs(runs[line["run"]]) for lines in by_run for line in lines)

    @property
    def headline(self) -> str:
        first, *_, last = self.provenance["runs"]
        first, column = (TFIDF, "delta_tfidf") if self._has_baselines else (first, "delta")
        delta = self.summary[self.summary["run"] == last].set_index("metric")[column]
        changes = ", ".join(
            f"{metric.description} " + (f"{100 * delta[name]:+.1f} points" if metric.rate else f"{delta[name]:+.3f}")
            for name in self._leading
            for metric in [self._known(last)[name]]
        )
        return f"{last} minus {first}, on {(self.rows['run'] == first).sum()} questions: {changes}"

    @property
    def notes(self) -> list[Note]:
        count = self.provenance["left_out"]
        text = f"Left out because a run did not ask them or failed on them: {count} questions."
        return [*super().notes, Note("left_out", text)] if count else super().notes

    def plot(self, ax: "Axes | None" = None, *, metric: str | None = None) -> "Figure":
        """Draw each run's value with its interval; beside baselines, also its time per decision.

        Args:
            ax: Your own axes to draw on, which take one metric: by default the first.
            metric: Any that `compare` takes. By default the one it was given, or else accuracy, NLL and ECE.

        Returns:
            The figure.

        Example:
            >>> tk.decisions.compare(base=base, tuned=tuned).plot(metric="brier")
        """
        from toolkit.decisions.plots import plot_comparison, plot_worth

        runs, names = self.provenance["runs"], [metric] if metric else self._leading[: 1 if ax else None]
        tables, known = {name: pd.DataFrame(self._lines(name)) for name in names}, self._known(next(iter(runs)))
        panels = {known[name]: table for name, table in tables.items()}
        models = [model_label(run["model"]) for run in runs.values()]
        if not self._has_baselines:
            return plot_comparison(models, panels, ax)
        [(measured, table)] = panels.items()
        return plot_worth(models, measured, table.join(pd.DataFrame(map(costs, runs.values()))), ax)

    def display_table(self) -> pd.DataFrame:
        if self._has_baselines:
            leading = self.summary[self.summary["metric"] == self._leading[0]]
            return pd.DataFrame(map(self._beside_baselines, leading.to_dict("records")))

        def cells(line: Row) -> Row:
            return {
                "metric": self._known(line["run"])[line["metric"]].description,
                "run": line["run"],
                "value [95% interval]": self._value(line),
                "paired change": self._change(line, "", " points"),
                "p": line["p_value"],
            }

        by_metric = self.summary.groupby("metric", sort=False)
        return pd.DataFrame(cells(line) for _, lines in by_metric for line in lines.to_dict("records"))

    def footnotes(self) -> list[str]:
        asked = counted(len(self.rows) // len(self.provenance["runs"]), "question")
        text = f"On {asked}, with 95% intervals. Differences are paired. Labels: the examples that a run learnt from."
        return [*super().footnotes(), *[text] * self._has_baselines]

    def _beside_baselines(self, line: Row) -> Row:
        value, _, interval = self._value(line).partition(" ")
        cells = {"run": line["run"], "labels": "" if pd.isna(line["labels"]) else f"{line['labels']:,.0f}"}
        cells[self._known(line["run"])[line["metric"]].description] = Cell(value, interval)
        for name, ending in [("commonest", ""), (TFIDF, "_tfidf")]:
            change, _, interval = self._change(line, ending, "").partition(" ")
            tested = (
                "" if pd.isna(p := line[f"p_value{ending}"]) else " (p < 0.001)" if p < 0.001 else f" (p = {p:.2g})"
            )
            cells[f"minus {name}"] = Cell(change + tested, interval)
        return cells | {"ms each": metrics.milliseconds(line["ms_per_decision"])}

    def _value(self, line: Row) -> str:
        rate = self._known(line["run"])[line["metric"]].rate
        return percent(line["value"], line["ci_low"], line["ci_high"]) if rate else metrics.in_figures(line)

    def _change(self, line: Row, ending: str, unit: str) -> str:
        delta, low, high = (line[name + ending] for name in CHANGE[:3])
        if pd.isna(delta):
            return ""
        if self._known(line["run"])[line["metric"]].rate:
            return f"{100 * delta:+.1f}{unit} [{100 * low:+.1f}, {100 * high:+.1f}]"
        return with_interval(delta, low, high, "+.3f")

    @property
    def _has_baselines(self) -> bool:
        return "baselines" in self.provenance

    @property
    def _leading(self) -> list[str]:
        return [name] if (name := self.provenance.get("metric")) else HEADLINE[: 1 if self._has_baselines else None]

    def _known(self, run: str) -> dict[str, Clustered]:
        promise = self.provenance["runs"][run]["scaling"]["guarantee"]
        return {one.name: one for one in [*metrics.main(self.provenance["ece_bins"]), *metrics.further(promise)]}

    def _lines(self, name: str) -> list[Row]:
        """One for each run. Every run has the questions in one order, so their places pair them."""
        lines, references = [], dict[str, pd.DataFrame]()
        for run, rows in self.rows.groupby("run", sort=False):
            known, rows = self._known(str(run)), rows.assign(id=range(len(rows)))
            if name not in known or (questions := known[name].questions(rows)).empty:
                usable = ", ".join(other for other, metric in known.items() if len(metric.questions(rows)))
                raise InputError(f"metric must be one of {usable}, not {name!r}, which {run} does not have")
            lines.append({"run": run, **metrics.line(known[name], rows)})
            for ending, reference in references.items():
                change = paired(known[name], reference, questions)
                found = (change.delta, change.low, change.high, change.p) if change else (math.nan,) * 4
                lines[-1] |= {column + ending: value for column, value in zip(CHANGE, found, strict=True)}
            if len(references) <= self._has_baselines:
                references["_tfidf" if references else ""] = questions
        return lines

    def _methods(self) -> list[str]:
        runs = self.provenance["runs"]
        names = [
            f"{name}, which is {model_words(run['model'])}{reading_words(run['about'])} at temperature "
            f"{run['scaling']['temperature']:.3g}"
            if "about" in run
            else f"{name}, from {counted(run['data']['examples'], 'labelled example')}"
            for name, run in runs.items()
        ]
        asked = counted(len(self.rows) // len(runs), "question")
        return [
            f"We compared {'; '.join(names)}, on the {asked} that all answered.",
            METHOD * self._has_baselines,
            f"Changes from {' and '.join([*runs][: 1 + self._has_baselines])} are paired, with 95% intervals from "
            "resampling whole examples; the p for accuracy comes from a sign-flip test by example.",
            *self.notes,
        ]


def compare(
    runs: Mapping[str, Benchmark] | None = None,
    /,
    *,
    metric: str | None = None,
    baselines: "ExampleSource | None" = None,
    **named: Benchmark,
) -> Comparison:
    """Compare each benchmark with the first, on the questions that all of them answered.

    Args:
        runs, **named: Two or more benchmarks by name, as one dict or as keywords.
        metric: The one to lead with. It may be any of their summaries' but the floor, the control and the majority.
        baselines: Labelled examples for the commonest label and a TF-IDF classifier, which then come first: give all
            that the runs had as shots, for calibration or for tuning. One benchmark is then enough.

    Returns:
        A Comparison, whose summary has accuracy, NLL, ECE, the Brier score and that metric, with their paired changes.

    Example:
        >>> tk.decisions.compare(base=base, calibrated=base.calibrated(calibration), metric="nll")
    """
    if isinstance(metric, Benchmark):  # a benchmark of that name
        named, metric = named | {"metric": metric}, None
    if isinstance(baselines, Benchmark):
        named, baselines = named | {"baselines": baselines}, None
    given = {**runs, **named} if isinstance(runs, Mapping) else {} if runs is not None else named
    if len(given) < 1 + (baselines is None) or not all(isinstance(run, Benchmark) for run in given.values()):
        raise InputError("compare takes two or more benchmarks by name, as in compare(base=first, tuned=second)")
    if len(bins := {run.provenance["ece_bins"] for run in given.values()}) > 1:
        raise InputError(f"the benchmarks have {sorted(bins)} bins, and ECEs compare only over the same number")
    keyed = {str(name): _keyed(run.rows) for name, run in given.items()}
    first, shared = next(iter(keyed.values())), set.intersection(*(set(answered(own).index) for own in keyed.values()))
    if not (order := [key for key in first.index if key in shared]):
        raise InputError("the benchmarks have no answered question in common")
    notes = [note.about(name) for name, run in given.items() for note in run.notes if note.code != "ece_noise"]
    sides: Json = {str(name): run.provenance | {"questions": len(run.rows)} for name, run in given.items()}
    tables = {name: rows.loc[order] for name, rows in keyed.items()}
    if baselines is not None:
        answers, about, cautions = beside(sides, first.loc[order], load_examples(baselines))
        tables, sides, notes = answers | tables, about | sides, cautions + notes
    rows = pd.concat(own[KEPT].assign(run=name, example=first.loc[order, "example"]) for name, own in tables.items())
    provenance = {
        "runs": sides,
        **({} if baselines is None else {"baselines": [MAJORITY, TFIDF]}),
        "metric": metric,
        "ece_bins": bins.pop(),
        "left_out": len({key for rows in keyed.values() for key in rows.index}) - len(shared),
        "notes": as_stored(notes),
    }
    comparison = Comparison(rows[["run", *KEPT]].reset_index(drop=True), provenance)
    if metric:
        _ = comparison.summary  # refuses a metric that a run does not have
    return comparison


def _keyed(rows: pd.DataFrame) -> pd.DataFrame:
    """Indexed by what is asked, so that the examples' order does not matter. Repeats pair off in turn."""
    asked = rows[["state", "question_id", "question", "options", "label"]].to_numpy().tolist()
    keys = pd.Series([digest(cells) for cells in asked])
    return rows.set_axis((keys + "/" + keys.groupby(keys).cumcount().astype(str)).tolist())
