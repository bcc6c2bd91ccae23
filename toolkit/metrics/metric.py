"""A metric: rows in; a value, its interval and its paired test out. The question is the unit. Knows no task."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from toolkit.core.errors import InputError
from toolkit.core.records import FAILURES, Json
from toolkit.metrics.calibration import bin_of, ece
from toolkit.metrics.change import BINS, LEVEL, Change, divergence_change, ece_change, mean_change
from toolkit.metrics.corrected import corrected_change, corrected_mean
from toolkit.metrics.pooled import STATISTICS, Pool, pooled_change
from toolkit.metrics.proportions import Interval, clustered_wilson
from toolkit.metrics.resampling import Drawn, percentile_interval, resampled_means


class Estimate(NamedTuple):
    """A value with its 95% interval, from `n` rows on so many `questions`. With no row it is NaN."""

    value: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan
    n: int = 0
    questions: int = 0


class Testing(NamedTuple):
    """What some paired tests need: the draws of one that resamples, and the level that a one-sample test is against."""

    resamples: int = 2000
    seed: int = 0
    threshold: float = 1e-3


@dataclass(frozen=True)
class MetricSpec:
    """What a task measures. Every question weighs the same, however many of its samples were answered.

    Args:
        name: What `metric=` and the summary call it.
        description: What it measures, in a few words.
        task: The name of its task.
        field: Each row's number: a column, a key of the grader's log or of the item's metadata, or a function of
            the row as a dict.
        statistic: "mean"; "ece" for the calibration error of the rows' `confidence`; or a function of the sums of the
            counts in the column FIELD_parts: "ratio", "perplexity", "bits", "f1", "mcc", "bleu" or "chrf".
        test: "paired" where each model has its own rows; "one_sample" where a row already compares the two.
        higher_is_better: Whether an audit calls a rise better.
        directional: False if a change is neither better nor worse.
        min_effect: An audit takes a smaller difference for none.
        bins: Of a calibration error.
        subtasks: "size" or "equal" takes the statistic for each `subtask` of the rows, and their mean by those weights.

    Example:
        >>> tk.tasks.MetricSpec("words", field=lambda row: len(row["reply"].split()), directional=False)
    """

    name: str
    description: str = ""
    task: str = ""
    field: str | Callable[[Json], float | None] = "score"
    statistic: str = "mean"
    test: str = "paired"
    higher_is_better: bool = True
    directional: bool = True
    min_effect: float = 0.0
    _: KW_ONLY
    bins: int = BINS
    subtasks: str = ""

    def check(self) -> None:
        if self.statistic not in ("ece", *STATISTICS):
            known = f"mean or ece, or for counts {', '.join(name for name in STATISTICS if name != 'mean')}"
            raise InputError(f"metric {self.name}: statistic must be {known}, not {self.statistic!r}")
        if self.subtasks not in ("", "size", "equal") or (self.subtasks and self.statistic == "ece"):
            raise InputError(f"metric {self.name}: subtasks must be size or equal, and is not for ece")

    @property
    def pooled(self) -> bool:
        """Whether it is a function of sums, and so not a plain mean of the questions' values."""
        return self.statistic not in ("mean", "ece", "corrected") or bool(self.subtasks)

    @property
    def columns(self) -> dict[str, str]:
        """The columns of the rows that it reads, by their names in `questions`."""
        own = self.field if isinstance(self.field, str) else self.name
        more = {"mean": {}, "ece": {"confidence": "confidence"}}.get(self.statistic, {"parts": f"{own}_parts"})
        return {"value": own} | more | ({"subtask": "subtask"} if self.subtasks else {})

    def is_rate(self, rows: pd.DataFrame) -> bool:
        """Whether every row's number is 0 or 1."""
        if "parts" in self.columns:
            return False
        return bool(rows.reindex(columns=[self.columns["value"]]).iloc[:, 0].dropna().isin((0, 1)).all())

    def interval_method(self, rows: pd.DataFrame) -> str:
        if self.statistic == "ece":
            return "bootstrap"
        if self.statistic == "corrected":
            return "prediction-powered score"
        if self.pooled:
            return "jackknife t"
        return "Wilson" if self.questions(rows)["value"].between(0, 1).all() else "t"

    def measure(self, rows: pd.DataFrame) -> Estimate:
        return self.estimate(found) if len(found := self.questions(rows)) else Estimate()

    def questions(self, rows: pd.DataFrame) -> pd.DataFrame:
        """A line for each question that has an answer, by id: the mean `value` of its `samples`."""
        cells = rows.reindex(columns=list(self.columns.values())).set_axis(list(self.columns), axis=1)
        if self.pooled:
            return Pool.questions(cells.set_axis(rows["id"])[~rows["status"].isin(FAILURES).to_numpy()])
        numbers = cells.apply(pd.to_numeric, errors="coerce").astype(float).set_axis(rows["id"])
        answered = ~rows["status"].isin(FAILURES).to_numpy() & np.isfinite(numbers.to_numpy()).all(axis=1)
        groups = numbers[answered].groupby("id", sort=False)
        return groups.mean().assign(total=groups["value"].sum(), samples=groups.size())

    def estimate(self, questions: pd.DataFrame) -> Estimate:
        values, samples = questions["value"], questions["samples"]
        if self.pooled:
            value, interval = Pool(self.statistic, self.subtasks, questions).estimate()
        elif self.statistic == "ece":
            value, draws = self.drawn(questions)
            low, high = percentile_interval(value, draws, reflect=True)  # resampling inflates an ECE
            interval = Interval(max(low, 0.0), min(high, 1.0))
        elif self.statistic == "corrected":
            value, *ends = corrected_mean(values, questions["label"])
            if math.isnan(value):
                return Estimate()
            interval = Interval(*np.where(np.isinf(ends), np.nan, ends))
        elif not values.between(0, 1).all():
            value, half = values.mean(), stdtrit(len(values) - 1, (1 + LEVEL) / 2) * values.sem()
            interval = Interval(value - half, value + half)
        elif samples.nunique() == 1:
            totals = questions.get("total", values * samples)
            value, interval = totals.sum() / samples.sum(), clustered_wilson(totals, samples)
        else:  # rates of equal weight are as sure as if each came from the harmonic mean of the samples
            each = 1 / (1 / samples).mean()
            value, interval = values.mean(), clustered_wilson(values * each, np.full(len(values), each))
        return Estimate(float(value), float(interval.low), float(interval.high), int(samples.sum()), len(questions))

    def change(self, a: pd.DataFrame, b: pd.DataFrame, testing: Testing) -> Change:
        """The paired test, of two models' `questions` in one order."""
        if self.test == "one_sample":
            return divergence_change(b["value"], testing.threshold)
        if self.pooled:
            before, after = (Pool(self.statistic, self.subtasks, side) for side in (a, b))
            return pooled_change(before, after, resamples=testing.resamples, seed=testing.seed)
        if self.statistic == "corrected":
            return corrected_change(a, b)
        if self.statistic == "ece":
            first, second = (side[["confidence", "value"]].to_numpy(float).T for side in (a, b))
            return ece_change(first, second, resamples=testing.resamples, seed=testing.seed, bins=self.bins)
        return mean_change(a["value"], b["value"], repeats=max(a["samples"].max(), b["samples"].max()) > 1)

    def drawn(self, questions: pd.DataFrame) -> Drawn:
        """The statistic, and its value in each bootstrap draw of whole questions, or of their clusters."""
        values, clusters = questions["value"].to_numpy(), questions.get("cluster", np.arange(len(questions)))
        if self.statistic != "ece":
            return Drawn(float(values.mean()), resampled_means(values[:, None], clusters)[:, 0])
        stated = questions["confidence"].to_numpy()
        place = np.unique(bin_of(stated, self.bins), return_inverse=True)[1]
        gaps = np.zeros((len(values), place.max() + 1))
        gaps[np.arange(len(values)), place] = stated - values
        return Drawn(ece(stated, values, self.bins), np.abs(resampled_means(gaps, clusters)).sum(axis=1))


def paired(metric: MetricSpec, a: pd.DataFrame, b: pd.DataFrame, testing: Testing = Testing()) -> Change | None:  # noqa: B008
    """The one paired comparison: b against a, each being the metric's `questions`, on those that both answered."""
    shared = a.index.intersection(b.index, sort=False)
    return metric.change(a.loc[shared], b.loc[shared], testing) if len(shared) else None
