"""Two evaluations side by side, paired by question."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from toolkit.core.errors import InputError
from toolkit.core.notes import Note, as_stored, restored
from toolkit.core.records import CHAT_OPTIONS, LETTERS
from toolkit.evaluation.alignment import aligned
from toolkit.evaluation.result import EvalRun
from toolkit.graders import grade
from toolkit.metrics.change import Change
from toolkit.metrics.metric import Estimate, MetricSpec, paired
from toolkit.metrics.standard import Bound, label
from toolkit.runs import Run
from toolkit.runs.judged import MISLEADING, judge_words
from toolkit.runs.rows import Row, answered, records
from toolkit.runs.wording import (
    TESTS,
    counted,
    data_notes,
    data_words,
    failure_marks,
    in_figures,
    model_words,
    override_marks,
)
from toolkit.tasks.stored import PLAIN

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

OF_ROWS = (
    "low_option_mass",
    "zero_above_scores",
    "overrides",
    "labels",
    "labels_other_rubric",
    *MISLEADING,
)  # a run's notes that a comparison repeats
SIDED = ("correct", "score", "gold", "extracted", "reply", "status", "samples")
KEPT = ("sequential_run",)  # the notes of a run that also bear on a comparison with it


class Comparison(Run):
    """A row for each question that both runs answered. Differences are b minus a; questions weigh the same.

    The rows' scores are those of the metric that is compared. `tables["questions"]` has every metric's.
    """

    kind = "eval-comparison"

    @property
    def models(self) -> tuple[str, str]:
        a, b = self.provenance["models"]
        return (a, b) if a != b else (f"{a} (a)", f"{b} (b)")

    @property
    def flipped(self) -> pd.DataFrame:
        """The questions on which the two differ, with a reply from each."""
        return self.rows[self.rows["change"] != "same"]

    @property
    def summary(self) -> pd.DataFrame:
        """One row. `accuracy_a` and `accuracy_b` are the two values, whatever the `metric`."""
        return pd.DataFrame([self._difference(self.provenance["metric"])])

    @property
    def headline(self) -> str:
        line = self._difference(self.provenance["metric"])
        metric = f" in {line['metric']}" * (line["metric"] != "accuracy")
        return f"{self.models[1]} minus {self.models[0]}{metric}: {_gap(line)}, p = {line['p_value']:.2g}"

    @property
    def notes(self) -> list[Note]:
        a, b = (self.provenance[side] for side in "ab")
        notes = [Note("partial", f"Run {side} is PARTIAL.") for side in "ab" if "partial" in self.provenance[side]]
        notes += dict.fromkeys([*data_notes(a["data"]), *data_notes(b["data"])])
        if count := self.provenance["left_out"]:
            text = f"Left out because one run did not ask them or failed on them: {counted(count, 'question')}."
            notes.append(Note("left_out", text))
        settings: tuple[str, ...] = (
            "method",
            "prompt",
            "system",
            "few_shot",
            "sampling",
            "grader",
            "lm_eval",
            "window",
            "in_chat",
        )
        settings = ("method", "grader") if "replies" in a | b else settings  # a file does not say how it was asked
        notes += dict.fromkeys(note for side in (a, b) for note in restored(side.get("notes", [])) if note.code in KEPT)
        differing = [name for name in settings if a.get(name) != b.get(name)]
        differing += ["chat"] * (len({side.get("task", PLAIN)["chat"] == "off" for side in (a, b)}) > 1)
        notes += restored(self.provenance.get("notes", []))
        differing += [name for name in CHAT_OPTIONS if a["model"].get(name) != b["model"].get(name)]
        for name, side in zip(self.models, (a, b), strict=True):
            notes += [note.about(name) for note in restored(side["model"].get("notes", []))]
        if differing:
            notes.append(Note("settings_differ", f"The runs also differ in: {', '.join(differing)}."))
        return notes

    def plot(self, ax: "Axes | None" = None, *, metric: str | None = None) -> "Figure":
        """Draw both values with their intervals, under the paired difference.

        Args:
            ax: Your own axes to draw on.
            metric: Another that both runs have, in place of the one that was compared.

        Returns:
            The figure.

        Example:
            >>> tk.compare(run_a, run_b).plot()
        """
        from toolkit.evaluation.plots import plot_comparison

        known, prefix = self.provenance["metrics"], f"{self.provenance['a']['data']['name']}_"
        if not (
            name := next(
                (one for one in (metric or self.provenance["metric"], f"{prefix}{metric}") if one in known), None
            )
        ):
            raise InputError(f"the runs have no metric {metric!r} in common; they have {', '.join(known)}")
        line = self._difference(name)
        return plot_comparison(self._values(name), line, f"{_gap(line)}, p = {line['p_value']:.2g}", ax)

    def display_table(self) -> pd.DataFrame:
        name = self.provenance["metric"]
        line, values = self._difference(name), map(in_figures, self._values(name).to_dict("records"))
        cells = {"model": [*self.models, "difference"], f"{label(name)} [95% interval]": [*values, _gap(line)]}
        return pd.DataFrame(cells | {"p": ["", "", f"{line['p_value']:.2g}"]})

    def footnotes(self) -> list[str]:
        lacks = self.provenance.get("lacks", [[], []])
        lines = [f"{model}: {', '.join(own)}." for model, own in zip(self.models, lacks, strict=True) if own]
        return lines + [f"Both values are on the {counted(len(self.rows), 'question')} that both answered."] * bool(
            lines
        )

    def _sides(self, name: str) -> tuple[MetricSpec, pd.DataFrame, pd.DataFrame]:
        lines = self.tables["questions"]
        lines = lines[lines["metric"] == name].set_index("id")
        return MetricSpec(**self.provenance["metrics"][name]), lines[lines["run"] == "a"], lines[lines["run"] == "b"]

    def _values(self, name: str) -> pd.DataFrame:
        metric, *sides = self._sides(name)
        about = {"metric": name, "is_rate": name in self.provenance["rates"]}
        return pd.DataFrame(
            {"model": model, **about, **self._estimate(metric, side)._asdict()}
            for model, side in zip(self.models, sides, strict=True)
        )

    def _estimate(self, metric: MetricSpec, questions: pd.DataFrame) -> Estimate:
        return metric.estimate(questions)

    def _change(self, name: str) -> Change:
        if not (change := paired(*self._sides(name))):
            raise KeyError(name)
        return change

    def _difference(self, name: str) -> Row:
        (_, a, b), change = self._sides(name), self._change(name)
        return {
            "model_a": self.models[0],
            "model_b": self.models[1],
            "accuracy_a": change.base,
            "accuracy_b": change.candidate,
            "delta": change.delta,
            "ci_low": change.low,
            "ci_high": change.high,
            "p_value": change.p,
            "test": change.test,
            "n": change.n,
            "gained": int((b["value"] > a["value"]).sum()),
            "lost": int((b["value"] < a["value"]).sum()),
            "metric": name,
            "is_rate": name in self.provenance["rates"],
        }

    def _methods(self) -> list[str]:
        a, b, line = self.provenance["a"], self.provenance["b"], self._difference(self.provenance["metric"])
        judges = [judge_words(self.provenance[side], self.rows[f"gold_{side}"]) for side in "ab"]
        each = [f"For {model}: {words}" for model, words in zip(self.models, judges, strict=True) if words]
        return [
            f"We compared {model_words(b['model'])} with {model_words(a['model'])} on the "
            f"{counted(len(self.rows), 'question')} of {data_words(a['data'])} that both answered.",
            *(judges[:1] if judges[0] == judges[1] else each),
            f"The paired difference in {line['metric']} has {TESTS[line['test']]}.",
            *self.notes,
        ]


def compare(run_a: EvalRun, run_b: EvalRun, *, metric: str | None = None) -> Comparison:
    """Test how much higher `run_b` scores than `run_a`, on the questions that both answered.

    Args:
        run_a, run_b: Runs of one task, from `tk.evaluate` or `tk.open_run`.
        metric: A name in both summaries. By default the accuracy, or the score.

    Returns:
        A Comparison, with the difference, its interval, its p and the questions that flipped.

    Example:
        >>> tk.compare(base_run, tuned_run, metric="accuracy_norm").summary
    """
    if against := getattr(run_a, "against", None):  # another workflow's result pairs itself
        return against(run_b)
    if not (isinstance(run_a, EvalRun) and isinstance(run_b, EvalRun)):
        raise InputError("compare takes two runs made by evaluate or opened with open_run")
    if "replies" in run_b.provenance:
        run_b = aligned(run_b, run_a)
    elif "replies" in run_a.provenance:
        run_a = aligned(run_a, run_b)
    runs, rows = (run_a, run_b), _paired_rows(run_a, run_b)
    if metric is None and run_a.metric(None).name != run_b.metric(None).name:
        metric = "score"
    name = run_a.metric(metric).name
    if isinstance(run_a.metric(metric), Bound):
        raise InputError(f"{name} is about failures, which a comparison leaves out; tk.combine sets it side by side")
    theirs = {one: spec for one, spec in run_b.metrics.items() if not isinstance(spec, Bound)}
    metrics = {one: (spec, theirs[one]) for one, spec in run_a.metrics.items() if one in theirs}
    metrics[name] = run_a.metric(metric), run_b.metric(metric)
    questions, kept = [], {}
    for one, specs in metrics.items():
        sides = [spec.questions(run.rows) for spec, run in zip(specs, runs, strict=True)]
        if len(ids := rows.index[rows.index.isin(sides[0].index) & rows.index.isin(sides[1].index)]):
            questions += [side.loc[ids].assign(metric=one, run=mark) for side, mark in zip(sides, "ab", strict=True)]
            kept[one] = asdict(
                MetricSpec(one, **{key: getattr(specs[0], key) for key in ("statistic", "bins", "subtasks")})
            )
    if name not in kept:
        raise InputError(f"no question has a value of {name} in both runs")
    a, b = (side for side in questions if side["metric"].iloc[0] == name)
    change = np.select([b["value"] > a["value"], b["value"] < a["value"]], ["gained", "lost"], "same")
    rows = rows.loc[a.index].assign(change=change, score_a=a["value"], score_b=b["value"])
    provenance = {
        "a": run_a.provenance,
        "b": run_b.provenance,
        "models": [run_a.model, run_b.model],
        "left_out": len({*run_a.rows["id"], *run_b.rows["id"]}) - len(rows),
        "lacks": [failure_marks(run.rows) + override_marks(run.rows) + ["stopped"] * run.partial for run in runs],
        "notes": as_stored(note.about(run.model) for run in runs for note in run.notes if note.code in OF_ROWS),
        "metric": name,
        "metrics": kept,
        "rates": [one for one in kept if all(m.is_rate(r.rows) for m, r in zip(metrics[one], runs, strict=True))],
    }
    shown = rows[["change", "question", *(f"{column}_{side}" for column in SIDED for side in "ab")]]
    return Comparison(shown.reset_index(), provenance, {"questions": pd.concat(questions).reset_index()})


def _gap(line: Row) -> str:
    scale, form, unit = (100, "+.1f", " points") if line["is_rate"] else (1, "+.3g", "")
    delta, low, high = (format(scale * line[name], form) for name in ("delta", "ci_low", "ci_high"))
    return f"{delta}{unit} [{low}, {high}]"


def _paired_rows(run_a: EvalRun, run_b: EvalRun) -> pd.DataFrame:
    """The questions that both answered, checked to be the same ones."""
    rows = _by_question(run_a).join(_by_question(run_b), how="inner", lsuffix="_a", rsuffix="_b")
    if rows.empty:
        raise InputError(f"the runs on {run_a.dataset} and {run_b.dataset} have no answered question in common")
    texts = rows[["question_a", "question_b"]].dropna()
    if len(other := texts[texts["question_a"].str.strip() != texts["question_b"].str.strip()]):
        raise InputError(f"item {other.index[0]} is not the same question in the two runs, so they cannot be paired")
    if len(texts) < len(rows) and run_a.dataset != run_b.dataset:  # llama-eval's files do not hold the questions
        raise InputError(f"the runs are on {run_a.dataset} and {run_b.dataset}, so they cannot be paired")
    if len(other := rows[[not _same_gold(row) for row in records(rows.filter(regex="^(choices|gold)_"))]]):
        raise InputError(
            f"item {other.index[0]} has other options or another gold answer in the two runs, so they cannot be "
            "paired; regrade(items=...) gives a run corrected gold answers"
        )
    return rows.assign(question=rows["question_a"].fillna(rows["question_b"]))


def _same_gold(row: Row) -> bool:
    """Options may come in another order, and a gold answer in another spelling."""
    sides = [(row[f"choices_{side}"], row[f"gold_{side}"]) for side in "ab"]
    if None in (row["gold_a"], row["gold_b"]):  # of loaded replies
        return True
    if sides[0] == sides[1] or bool(row["choices_a"]) != bool(row["choices_b"]):  # llama-eval stores no options
        return True
    if row["choices_a"]:
        a, b = ((sorted(options), dict(zip(LETTERS, options, strict=False)).get(gold)) for options, gold in sides)
        lettered = any(options == list(LETTERS[: len(options)]) for options, _ in sides)  # lm-eval's, as in MMLU
        return row["gold_a"] == row["gold_b"] if lettered else a == b
    return bool(grade(row["gold_a"], row["gold_b"]) or (row["gold_a"] and grade(row["gold_b"], row["gold_a"])))


def _by_question(run: EvalRun) -> pd.DataFrame:
    """Each question's rate of right answers, and the sample whose score is nearest its mean."""
    rows = answered(run.rows[["id", "question", "choices", *SIDED[:-1]]]).astype({"correct": float})
    if len(rows) and not len(rows := rows.dropna(subset="score")):
        raise InputError(f"{run.model} on {run.dataset} is not graded; regrade it, or load it with answer= or items=")
    groups = rows.groupby("id", sort=False)
    typical = (rows["score"] - groups["score"].transform("mean")).abs().groupby(rows["id"], sort=False).idxmin()
    return rows.loc[typical].set_index("id").assign(correct=groups["correct"].mean(), samples=groups.size())
