"""The result of an evaluation: its summary, its caveats, and grading it again. Calls no model under test."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from toolkit.core.errors import InputError
from toolkit.core.notes import Note
from toolkit.core.records import Item, Json
from toolkit.evaluation.labelled import Labelled
from toolkit.evaluation.labels import labels_of, unlabelled
from toolkit.graders import RULES, GraderSpec
from toolkit.graders.refusal import DetectorSpec
from toolkit.metrics.metric import MetricSpec
from toolkit.metrics.standard import SCORE, label, standard_metrics
from toolkit.runs import Run, judged, wording
from toolkit.runs.grading import gradable, regraded
from toolkit.runs.provenance import grader_provenance, with_notes
from toolkit.runs.result import KINDS
from toolkit.runs.rows import COLUMNS, Row, item_of, outcome, records, status_counts, table
from toolkit.runs.wording import counted, in_figures
from toolkit.tasks import RunContext, Task
from toolkit.tasks.shots import in_words
from toolkit.tasks.stored import describe_task, stored_conversation, stored_metrics, stored_task
from toolkit.tasks.task import grader_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class EvalRun(Labelled):
    """One model on one task: a row for each sample."""

    kind = "eval"

    def __init__(
        self,
        rows: pd.DataFrame,
        provenance: Json,
        tables: Mapping[str, pd.DataFrame] | None = None,
        *,
        made_by: tuple[Task, RunContext] | None = None,
    ) -> None:
        if missing := [name for name in COLUMNS if name not in rows]:
            raise KeyError(missing[0])
        super().__init__(rows, provenance, tables)
        self._made_by = made_by  # with the user's own functions, which no file holds

    def __getstate__(self) -> Json:
        return vars(self) | {"_made_by": None}

    @property
    def model(self) -> str:
        return wording.model_label(self.provenance["model"])

    @property
    def dataset(self) -> str:
        return self.provenance["data"]["name"]

    @property
    def simulated(self) -> bool:
        return wording.is_simulated(self.provenance["model"])

    @property
    def accuracy(self) -> float:
        """The share right, or the mean score, with questions weighing the same. Failures are left out of it."""
        return SCORE.measure(self.rows).value

    @property
    def metrics(self) -> dict[str, MetricSpec]:
        """By name: the accuracy or the score first, then the others that the rows allow, then the task's own.

        Those of lm-eval and of perplexity come first, and stand in for the accuracy.
        """
        usual = standard_metrics(self.rows, votes=bool(self.provenance.get("votes")))
        own = stored_metrics(self.provenance)
        if self._own_lead:
            rated = own[0].is_rate(self.rows) and not own[0].pooled
            taken = {"score", *(metric.name for metric in own)}
            return {one.name: one for one in [*own, *(one for one in usual[1:] if rated and one.name not in taken)]}
        return {metric.name: metric for metric in self._with_corrected([*usual, *own])}

    def metric(self, name: str | None) -> MetricSpec:
        """The one of that name, with or without the task's name before it; for None, the first."""
        known, prefix = self.metrics, f"{self.dataset}_"
        wanted = [*known] if name is None else [name, prefix + str(name), str(name).removeprefix(prefix)]
        wanted += [one for one in known if name in (one.partition(",")[0], f"{one},none")]  # lm-eval's metric,filter
        if not (found := [one for one in wanted if one in (*known, "score")]):
            raise InputError(f"{self.model} on {self.dataset} has no metric {name!r}; it has {', '.join(known)}")
        return known.get(found[0], SCORE)

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each metric, with its 95% interval and the run's counts by status."""
        return pd.DataFrame(map(self.line, self.metrics.values()))

    def line(self, metric: MetricSpec) -> Row:
        """A metric's row of the summary. `is_rate` says whether it reads as a percentage."""
        about = {"model": self.model, "dataset": self.dataset, "metric": metric.name}
        return (
            about
            | metric.measure(self.rows)._asdict()
            | status_counts(self.rows)
            | {"is_rate": metric.is_rate(self.rows)}
        )

    @property
    def headline(self) -> str:
        about, more = self.provenance, "".join(f", {mark}" for mark in wording.override_marks(self.rows))
        metrics = [*self.metrics.values()]
        for metric in [one for one in metrics if one.statistic == "corrected"][:1]:
            labels = counted(int(self.rows["sample_label"].count()), "label")
            more += f"; corrected by {labels}, {in_figures(self.line(metric))}"
        unscored = about.get("method") == "generate" and not self.rows["score"].count()
        if ("replies" in about or unscored) and not about["grader"]:
            return f"{self.model} on {self.dataset}: {counted(len(self.rows), 'reply', 'replies')}, not graded{more}"
        line = self.line(metrics[0])
        found = f"{int(self.rows['correct'].sum())}/{line['n']} correct," if line["metric"] == "accuracy" else "score"
        found = line["metric"] if self._own_lead else found
        return f"{self.model} on {self.dataset}: {found} {in_figures(line)}" + " by question" * self._uneven + more

    @property
    def notes(self) -> list[Note]:
        rows, notes = self.rows, super().notes
        if self.simulated:
            notes.append(Note("simulated", "SIMULATED: these replies came from `evalbook simulate`, not from a model."))
        measure = "the score" if self.metric(None) == SCORE else "the accuracy"
        notes += wording.status_notes(rows, "the metrics" if self._own_lead else measure)
        answers = int(rows["score"].count())
        for metric in stored_metrics(self.provenance):
            if lacking := answers - int(metric.questions(rows)["samples"].sum()):
                notes.append(wording.no_value_note(metric, lacking, answers))
        if rows["id"].duplicated().any():
            text = f"Intervals are clustered by question, of which there are {rows['id'].nunique()}."
            uneven = " Each weighs the same, though some have more answers than others." * self._uneven
            notes.append(Note("clustered", text + uneven))
        return notes + judged.notes(self.provenance, rows) + self._label_notes()

    def plot(self, ax: "Axes | None" = None, *, metric: str | None = None) -> "Figure":
        """Draw each metric with its interval, above a bar of the outcomes.

        Args:
            ax: Your own axes to draw on.
            metric: Draw this one alone, on a scale of its own.

        Returns:
            The figure.

        Example:
            >>> run.plot(metric="accuracy")
        """
        from toolkit.evaluation.plots import plot_run

        lines = self.summary if metric is None else pd.DataFrame([self.line(self.metric(metric))])
        outcomes = pd.Series(map(outcome, self.rows["status"], self.rows["score"]), dtype="str").value_counts()
        marks = ["stopped after {done} of {planned}".format(**self.provenance["partial"])] if self.partial else []
        return plot_run(lines, self._shown(lines), outcomes, marks + wording.override_marks(self.rows), ax)

    def by(self, column: str, *, metric: str | None = None) -> Run:
        """Break the result down into groups of questions.

        Args:
            column: Any of the items' metadata, or "gold".
            metric: A name in the summary. By default the first.

        Returns:
            A Breakdown, whose summary has a row for each group and then their macro average.

        Example:
            >>> run.by("subject").summary
        """
        # A Breakdown holds a run of this class, so it is reached by its kind.
        return KINDS["eval-breakdown"](self.rows, self.provenance | {"by": {"column": column, "metric": metric}})

    def conversation(self, id: str | int) -> list[dict[str, str]]:
        """Give all that the model was shown for one question. A row's `prompt` is only the last turn.

        Args:
            id: The question's, as in the rows.

        Returns:
            Messages with a role and a content: the system prompt, the worked examples and the question.

        Example:
            >>> run.conversation(run.rows["id"][0])
        """
        if not (rows := records(self.rows[self.rows["id"] == str(id)][:1])):
            raise InputError(f"this run has no question with the id {id!r}")
        if (turns := stored_conversation(self.provenance, rows[0])) is None:
            raise InputError('this run did not keep its worked examples as turns; see provenance["few_shot"]')
        return turns

    def regrade(
        self,
        grader: GraderSpec = None,
        *,
        items: Sequence[Item] = (),
        refusal_detector: DetectorSpec = None,
        allow_code_execution: bool = False,
        progress: bool = True,
    ) -> "EvalRun":
        """Grade the same replies again. It asks the graded model nothing, and cut-off replies stay wrong.

        Args:
            grader: As in `tk.evaluate`. By default the task's own, which for most is the rules.
            items: Bring corrected gold answers, matched by id.
            refusal_detector: For a refusal task, in place of the one that the run had.
            allow_code_execution: Your consent, where a run opened from a file is graded by running its code.
            progress: Whether a judge shows a bar.

        Returns:
            A new EvalRun, with this one's labels and overrides.

        Example:
            >>> run.regrade(lambda reply, gold: gold in reply)
        """
        if self._own_lead:
            raise InputError(f"{self.dataset} was measured by {self.provenance['method']}, and has no grader to change")
        if self.provenance.get("method", "generate") != "generate":
            raise InputError("this run picked options by likelihood, so it has no replies to grade")
        rows = _with_golds(records(unlabelled(self.rows)), items)
        provenance = _caught_up(self.provenance, rows)
        task, context = self._made_by or self._reopened(grader, refusal_detector)
        task = replace(task, method="generate")
        context = replace(
            context,
            refusal_detector=refusal_detector or context.refusal_detector,
            allow_code_execution=allow_code_execution or context.allow_code_execution,
        )
        asked = [*map(item_of, gradable(rows))]
        judge = grader_for(task.kind, task.grader if grader is None else grader, asked, context)
        if not self._made_by and (lost := provenance.get("task", {}).get("functions")):
            note = Note("metric_lost", f"Regrading runs no stored function, so it left out {', '.join(lost)}.")
            provenance = with_notes(provenance, note)
            provenance["task"] = describe_task(task) | {"grader": provenance["task"]["grader"]}
            rows = [{name: cell for name, cell in row.items() if name not in lost} for row in rows]

        def result(again: list[Row], waiting: int = 0) -> EvalRun:
            about = provenance | grader_provenance(judge)
            if waiting:
                about["partial"] = {"planned": len(again)} | about.get("partial", {}) | {"done": len(again) - waiting}
            new = EvalRun(table([*map(task.scoring.measured, again)]), about, made_by=self._made_by and (task, context))
            new.add_labels(labels_of(self.rows))
            return new

        return result(regraded(rows, judge, progress=progress, so_far=result))

    def display_table(self) -> pd.DataFrame:
        lines = self._shown(self.summary)
        cells = [in_figures(line) for line in lines.to_dict("records")]
        return pd.DataFrame({"metric": lines["metric"].map(label), "value [95% interval]": cells, "n": lines["n"]})

    def _shown(self, lines: pd.DataFrame) -> pd.DataFrame:
        """Where the task has its own name for the first metric, a reader sees that number once."""
        known = self.metrics
        same = [name for name, one in known.items() if (one.field, one.statistic) == ("score", "mean")]
        own = [metric.name for metric in stored_metrics(self.provenance) if metric.name in same]
        if len(lines) < 2 or not own or own[0] == lines["metric"][0]:
            return lines
        return pd.concat([lines[lines["metric"] == own[0]], lines[lines["metric"] != own[0]][1:]], ignore_index=True)

    def _measured(self, row: Row) -> Row:
        return (self._made_by[0] if self._made_by else stored_task(self.provenance)).scoring.measured(row)

    @property
    def _own_lead(self) -> bool:
        return bool(self.provenance.get("task", {}).get("leads"))

    @property
    def _uneven(self) -> bool:
        return SCORE.questions(self.rows)["samples"].nunique() > 1

    def _reopened(self, grader: GraderSpec, detector: DetectorSpec) -> tuple[Task, RunContext]:
        """The task as the file has it. It must not be graded in another way unseen."""
        task, used = stored_task(self.provenance), (self.provenance["grader"] or {}).get("detector", "rules")
        if grader is None and self.provenance.get("task", {}).get("grader", "rules") is None:
            raise InputError(
                f"{self.dataset} has a grader of your own, which regrade does not take from a file; pass it to regrade"
            )
        if grader in RULES and not (detector or used == "rules" or used.startswith("hf:")):
            raise InputError(f"this run's refusal detector, {used}, is not in the file; pass it as refusal_detector=")
        return task, RunContext(refusal_detector=used)

    def _methods(self) -> list[str]:
        about, rows = self.provenance, self.rows
        questions, total = rows["id"].nunique(), about["data"].get("items")
        asked = (
            f"{questions:,} of the {total:,} questions" if (total or 0) > questions else counted(questions, "question")
        )
        repeats = f", with {len(rows):,} samples in all" if len(rows) > questions else ""
        seed = f", with seed {about['seed']}" if "seed" in about else ""
        drawn = about.get("shots")
        count = drawn["count"] if drawn else len(about.get("few_shot") or ())
        shots = f"Each prompt had {counted(count, 'worked example')}{in_words(drawn) if drawn else ''}." * bool(count)
        clustered = ", at an effective sample size that is clustered by question" if repeats else ""
        others = {metric.name: metric.interval_method(rows) for metric in self.metrics.values()}
        return [
            "These replies were simulated, and are no model's." if self.simulated else "",
            f"We evaluated {wording.model_words(about['model'])} on {asked} of {wording.data_words(about['data'])}"
            f"{repeats}{seed}.",
            *wording.data_notes(about["data"]),
            shots,
            f'The system prompt was "{about["system"]}".' if about.get("system") else "",
            wording.answering_words(about),
            *judged.methods(about, rows),
            *wording.cut_notes(rows),
            wording.exclusion_words(rows),
            "Every question weighs the same." * self._uneven,
            f"Intervals are 95% Wilson intervals{clustered}." * ("Wilson" in others.values()),
            *(f"{name} has a 95% {method} interval." for name, method in others.items() if method != "Wilson"),
            *self._label_methods(),
        ]


def _caught_up(provenance: Json, rows: Sequence[Row]) -> Json:
    """Replies that a Stop left waiting for their judge are done, once they are graded again."""
    waiting = provenance.get("grader") and any(row["status"] == "ok" and row["score"] is None for row in rows)
    if not (waiting and (part := provenance.get("partial"))):
        return provenance
    whole = {name: about for name, about in provenance.items() if name != "partial"}
    return whole if len(rows) >= part["planned"] else whole | {"partial": part | {"done": len(rows)}}


def _with_golds(rows: list[Row], items: Sequence[Item]) -> list[Row]:
    corrected = {item.id: item for item in items}
    if corrected and not any(row["id"] in corrected for row in rows):
        raise InputError(f"none of these items has an id of this run, such as {rows[0]['id']!r}")
    for row in rows:
        if item := corrected.get(row["id"]):
            asked = row["question"] or row["prompt"] or ""
            if item.question.strip() not in asked or list(item.choices) != row["choices"]:
                raise InputError(f"item {item.id} is not the question, with the same options, that this run asked")
            row["gold"] = item.answer
    return rows
