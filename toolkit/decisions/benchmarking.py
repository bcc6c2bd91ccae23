"""`benchmark` and its result: how good a model's probabilities are on held-out examples."""

from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from toolkit.backends import Model
from toolkit.core.notes import Note
from toolkit.core.records import Json
from toolkit.decisions import curves, metrics
from toolkit.decisions.asking import Progress, Reader, ask, overlap, solver_for
from toolkit.decisions.examples import ExampleSource, load_examples
from toolkit.decisions.labelled_run import LabelledRun
from toolkit.decisions.scaling import CalibrationSource, Scaling
from toolkit.decisions.unlabelled import TextSource, load_texts, prior
from toolkit.metrics.calibration import NoiseFloor, check_bins
from toolkit.runs.rows import Row
from toolkit.runs.storage import Tables
from toolkit.runs.wording import percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Benchmark(LabelledRun):
    """One model on labelled questions. `tables["control"]` has the same questions about other examples' states."""

    kind = "decisions-benchmark"

    @property
    def document(self) -> Json:
        from toolkit.compat import ster

        return ster.benchmark_document(self, self.position_bias, self._noise.p_value)

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each metric with its 95% interval. That of `ece_floor` spans 95% of a calibrated model's ECEs."""
        return pd.DataFrame({"model": self.model, **line} for line in self._lines.values())

    @cached_property
    def position_bias(self) -> pd.DataFrame:
        """For each letter, before orders are averaged: how often it is picked, its mean probability, and is right.

        It is empty where names were read.
        """
        return curves.position_bias(self._answered)

    @property
    def headline(self) -> str:
        accuracy, nll, ece, *_ = self._lines.values()
        right = f"{percent(accuracy['value'], accuracy['ci_low'], accuracy['ci_high'])} of {accuracy['n']} right"
        others = f"NLL {nll['value']:.3f}, ECE {ece['value']:.3f} over {self._bins} bins"
        return f"{self.model}{self._reading}{', calibrated' * bool(self._scaling.path)}: {right}, {others}"

    @property
    def notes(self) -> list[Note]:
        verdict = "more than noise" if self._noise.p_value <= 0.05 else "within noise"
        noise = f"{self._noise.mean:.3f} here, and under {self._noise.high:.3f} in 95% of samples"
        return [*super().notes, Note("ece_noise", f"The ECE is {verdict}: a calibrated model would show {noise}.")]

    def calibrated(self, calibration: CalibrationSource) -> "Benchmark":
        """Score the same readings under another calibration. It calls no model.

        Args:
            calibration: A result of `calibrate`, its document or its file; None for the raw probabilities.

        Returns:
            A new Benchmark.

        Example:
            >>> run.calibrated(tk.decisions.calibrate(model, calibration_set))
        """
        scaling = Scaling.read(calibration)
        scaling.check(self.provenance["about"])
        tables = {name: scaling.rescaled(table) for name, table in self.tables.items()}
        return _result(scaling.rescaled(self.rows), self.provenance, tables, scaling)

    def plot_risk(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the error rate among the surest answers, against their share of all.

        Args:
            ax: Your own axes to draw on.

        Returns:
            The figure, with the calibration's threshold if it has one.

        Example:
            >>> run.plot_risk()
        """
        from toolkit.decisions.plots import plot_risk

        return plot_risk(self.model, self._answered, self._scaling.guarantee, ax)

    def plot_control(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the accuracy beside that with another example's state, and that of the commonest label.

        Args:
            ax: Your own axes to draw on.

        Returns:
            The figure.

        Example:
            >>> run.plot_control()
        """
        from toolkit.decisions.plots import plot_control

        return plot_control(self.summary, ax)

    def plot_confusion(self, ax: "Axes | None" = None, *, question: str | None = None) -> "Figure":
        """Draw one question's labels against the model's answers; with over 20 options, the most confused pairs.

        Args:
            ax: Your own axes to draw on.
            question: Its id. By default the first, choices before the rest.

        Returns:
            The figure.

        Example:
            >>> run.plot_confusion(question="topic")
        """
        from toolkit.decisions.plots import plot_confusion

        return plot_confusion(self._answered, question, ax)

    def display_table(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"metric": words, "value [95% interval]": metrics.in_figures(line), "n": line["n"]}
            for words, line in self._lines.items()
        )

    @cached_property
    def _lines(self) -> dict[str, Row]:
        """The summary's, by what a reader calls each. A metric that no row has a number for is left out."""
        rows, promise = self._answered, self.provenance["scaling"]["guarantee"]
        measured = [(metric, rows) for metric in [*metrics.main(self._bins), metrics.floor(self._bins)]]
        control = self.tables.get("control", rows[:0])
        lenders = control["state_hash"].factorize()[0]  # a state that is lent twice counts once
        measured.append((metrics.CONTROL, control.assign(example=lenders)))
        measured += [(metric, rows) for metric in [metrics.majority(rows), *metrics.further(promise)]]
        return {metric.description: line for metric, own in measured if (line := metrics.line(metric, own))["n"]}

    @cached_property
    def _noise(self) -> NoiseFloor:
        floor = metrics.floor(self._bins)
        return floor.noise(floor.questions(self.rows))


def benchmark(
    model: Model,
    examples: ExampleSource,
    *,
    ece_bins: int = 10,
    calibration: CalibrationSource = None,
    permutations: int = 0,
    control: bool = True,
    progress: Progress = True,
    readout: str = "letters",
    shots: "ExampleSource | None" = None,
    unlabelled: TextSource = None,
) -> Benchmark:
    """Read every labelled question as `decide` would, and score the probabilities.

    The questions are timed, so no other run's answers are taken from the cache; only a benchmark that did not finish is
    continued, with the time that it had spent.

    Args:
        model: A backend, or anything that `tk.backend` takes.
        examples: Anything that `load_examples` takes.
        ece_bins: Equal-width bins for the calibration error.
        calibration: A result of `calibrate`, its document or its file.
        permutations: The cyclic orders in which each question's options are shown under letters; 0 means all.
        control: Also ask each question about another example's state.
        progress: Whether to show a bar, or a function that hears (examples done, examples in all).
        readout: "letters" shows the options under letters; "names" scores each option's name, and takes any number.
        shots: Labelled examples to put in the prompt: anything that `load_examples` takes.
        unlabelled: Texts like those to be decided, over which the model's prior over the options is averaged and taken
            out: a list, a table, or a .txt file with one a line.

    Returns:
        A Benchmark, with a row for each labelled question and a summary row for each metric.

    Example:
        >>> tk.decisions.benchmark(model, "demo", readout="names").summary
    """
    bins, solver = check_bins(ece_bins), solver_for(readout, shots, permutations)
    loaded, scaling = load_examples(examples), Scaling.read(calibration)
    texts = load_texts(unlabelled, loaded.text_columns)
    solver.check(loaded)
    scaling.check_reading(solver.describe(), unlabelled=bool(texts))
    reader = Reader.of(model, solver)
    scaling.check(reader.about)
    if texts:
        scaling = Scaling(**prior(reader.unlabelled(loaded, texts, progress)))

    def result(rows: pd.DataFrame, provenance: Json, tables: Tables) -> Benchmark:
        return _result(rows, provenance | {"ece_bins": bins}, tables, scaling)

    return ask(reader, loaded, scaling, result, timed=True, control=control, progress=progress)


def _result(rows: pd.DataFrame, provenance: Json, tables: Tables, scaling: Scaling) -> Benchmark:
    seen = overlap(rows.drop_duplicates("example")["state_hash"], scaling.seen, "calibration")
    scaled = {"scaling": scaling.model_dump(), "overlap": provenance["overlap"] | {"calibration": seen}}
    return Benchmark(rows, provenance | scaled, tables)
