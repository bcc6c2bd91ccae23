"""The cells of a table of runs: their estimates, marks and averages, and which are the best. Knows no layout."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import pandas as pd

from toolkit.core.errors import InputError
from toolkit.core.records import STATUSES, digest
from toolkit.evaluation.places import Place, differences, grouped, labelled, settings, shots
from toolkit.evaluation.result import EvalRun
from toolkit.metrics.average import Group, macro_average, weighted
from toolkit.metrics.metric import Estimate, MetricSpec
from toolkit.metrics.ranking import Rival, among_the_best
from toolkit.metrics.standard import SCORE
from toolkit.runs.rows import Row, status_counts
from toolkit.runs.wording import failure_marks, marked, override_marks

AVERAGE = "average"
Metrics = str | Mapping[str, str] | None


@dataclass
class Entry:
    """A model under one setting, on one task or on average. `unlike` says how it differs from its rivals."""

    model: str
    dataset: str
    setting: dict[str, str]
    metric: MetricSpec
    group: Group
    is_rate: bool
    runs: list[EvalRun] = field(default_factory=list)
    lacks: list[str] = field(default_factory=list)
    unlike: list[str] = field(default_factory=list)
    broken_off: bool = False
    same_questions: bool = True
    best: bool = False

    @property
    def row(self) -> tuple[str, str]:
        return ", ".join(self.setting.values()), self.model

    @property
    def metric_name(self) -> str:
        return self.metric.name.removeprefix(f"{self.runs[0].dataset if self.runs else self.dataset}_")

    @property
    def whole(self) -> bool:
        return self.same_questions and not self.lacks

    @cached_property
    def asked(self) -> set[str]:
        return {id for run in self.runs for id in run.rows["id"]}

    def line(self) -> Row:
        """Its row of the summary."""
        estimate, counts = self.group.estimate, [status_counts(run.rows) for run in self.runs]
        return (
            {"model": self.model, "dataset": self.dataset, "metric": self.metric.name}
            | estimate._asdict()
            | {status: sum(own[status] for own in counts) for status in STATUSES}
            | {"is_rate": self.is_rate, "setting": self.row[0], "few_shot": self.shots}
            | {"seeds": len({run.provenance.get("seed") for run in self.runs})}
            | {"best": self.best, "marks": marked(estimate.n, self.marks)}
        )

    @property
    def marks(self) -> list[str]:
        overridden = override_marks(pd.concat([run.rows for run in self.runs])) if self.runs else []
        return self.lacks + overridden + [f"not alike: {', '.join(self.unlike)}"] * bool(self.unlike)

    @property
    def shots(self) -> int | None:
        """Where they were varied, a task that takes none does not keep the average off a curve."""
        counts = {shots(run) for run in self.runs}
        return max(counts) if len(counts) == 1 or (counts and "few_shot" in self.setting) else None


def entries(places: Sequence[Place], runs: Sequence[EvalRun], metric: Metrics) -> list[Entry]:
    """One for each cell, in the order of the places. The runs of a cell's seeds count as repeats of its questions."""
    cells = grouped(places, lambda place: (place["model"], place["dataset"], *place["setting"].values()))
    columns = grouped(places, lambda place: place["dataset"])

    def own(some: list[Place]) -> list[EvalRun]:
        return [runs[place["run"]] for place in some if place["run"] is not None]

    chosen = {name: _metric(str(name), own(column), metric) for name, column in columns.items()}
    found = [_entry(cell, own(cell), *chosen[cell[0]["dataset"]]) for cell in cells.values()]
    for column in grouped(found, lambda entry: entry.dataset).values():
        _mark_other_questions([entry for entry in column if entry.runs])
        for rivals in _rivals(column):
            _mark_other_settings([entry for entry in rivals if entry.runs])
    return found


def averages(cells: Sequence[Entry]) -> list[Entry]:
    """For each row, the macro average of the tasks that are `averaged`, if there are any."""
    if not (tasks := averaged(cells)):
        return []
    valued = [one for one in cells if one.dataset in tasks and one.group.estimate.n]
    name = names.pop() if len(names := {one.metric_name for one in valued}) == 1 else "score"
    metric = replace(SCORE, name=name, higher_is_better=all(one.metric.higher_is_better for one in valued))
    rates, found = all(one.is_rate for one in valued), []
    for row in grouped(cells, lambda entry: entry.row).values():
        parts = sorted((one for one in row if one.dataset in tasks), key=lambda one: tasks.index(one.dataset))
        entry = Entry(row[0].model, AVERAGE, row[0].setting, metric, Group(pd.DataFrame(), Estimate()), rates)
        entry.runs = [run for part in parts for run in part.runs]
        entry.same_questions = all(part.same_questions for part in parts)
        entry.unlike = [*dict.fromkeys(word for part in parts for word in part.unlike)]
        if len(parts) < len(tasks) or not all(part.group.estimate.n for part in parts):
            entry.lacks = ["incomplete"]
        else:
            entry.lacks = failure_marks(pd.concat([run.rows[["status"]] for run in entry.runs]))
            entry.lacks += ["incomplete"] * any(part.broken_off for part in parts)
            sizes = [max(len(one.asked) for one in cells if one.dataset == task) for task in tasks]
            testable = all(part.group.is_mean and part.metric.directional for part in parts)
            questions = weighted([part.group.questions for part in parts], sizes) if testable else pd.DataFrame()
            entry.group = Group(questions, macro_average([part.group for part in parts]))
        found.append(entry)
    return found


def averaged(cells: Sequence[Entry]) -> list[str]:
    """All tasks if they have one metric; else those scored from 0 to 1, higher being better. None, if under two."""
    columns = grouped(cells, lambda entry: entry.dataset)
    valued = {name: [one for one in own if one.group.estimate.n] for name, own in columns.items()}
    shares = [
        name for name, own in valued.items() if all(one.group.is_bounded and one.metric.higher_is_better for one in own)
    ]
    kinds = {(one.metric_name, one.metric.higher_is_better) for own in valued.values() for one in own}
    tasks = [*columns] if len(kinds) == 1 and len(shares) in (0, len(columns)) else shares
    return [*map(str, tasks)] if len(tasks) > 1 else []


def mark_the_best(cells: Sequence[Entry]) -> None:
    for column in grouped(cells, lambda entry: entry.dataset).values():
        for rivals in _rivals(column):
            metric = next((one.metric for one in rivals if one.runs), SCORE)
            sides = [Rival(one.group.questions, one.group.estimate.value, one.whole) for one in rivals]
            for entry, best in zip(rivals, among_the_best(metric, sides), strict=True):
                entry.best = best


def in_blocks(cells: Sequence[Entry]) -> bool:
    """Whether models are compared within each setting. Where no setting has two, the settings are compared."""
    rows = Counter(setting for setting, _ in {entry.row for entry in cells})
    return max(rows.values()) > 1


def metric_for(wanted: Metrics, label: str, name: str) -> str | None:
    """That of a task, which a dict may give by its label in the table or by its name."""
    return wanted.get(label, wanted.get(name)) if isinstance(wanted, Mapping) else wanted


def check_tasks(argument: str, given: object, known: Sequence[str]) -> None:
    """The keys of a dict by task."""
    if isinstance(given, Mapping) and (unknown := [name for name in given if name not in known]):
        raise InputError(f"{argument} names the task {unknown[0]!r}; there are {', '.join(dict.fromkeys(known))}")


def _rivals(column: list[Entry]) -> list[list[Entry]]:
    return [*grouped(column, lambda entry: entry.row[0]).values()] if in_blocks(column) else [column]


def _metric(task: str, runs: list[EvalRun], wanted: Metrics) -> tuple[str | None, bool]:
    """The one metric of a column, and whether it reads as a percentage."""
    name = metric_for(wanted, task, runs[0].dataset if runs else task)
    scored = [run for run in runs if run.rows["score"].count()] or runs
    if name is None and len({run.metric(None).name for run in scored}) > 1:
        name = "score"
    return name, all(run.metric(name).is_rate(run.rows) for run in scored)


def _entry(places: list[Place], runs: list[EvalRun], name: str | None, is_rate: bool) -> Entry:
    first = places[0]
    rows = pd.concat([run.rows for run in runs], ignore_index=True) if runs else pd.DataFrame(columns=["id", "status"])
    answering = [run for run in runs if run.rows["score"].count()]
    metric = answering[0].metric(name) if answering else _unanswered(runs, name)
    questions = metric.questions(rows) if runs else pd.DataFrame()
    group = Group(questions, metric.estimate(questions) if len(questions) else Estimate())
    lacks = failure_marks(rows)
    if failed := any("error" in place for place in places):
        lacks.append("the rest failed" if len(rows) else "failed")
    broken_off = failed or len(runs) < len(places) or any(run.partial for run in runs)
    if broken_off and not failed:
        lacks.append("stopped" if len(rows) else "not run")
    where = first["model"], first["dataset"], first["setting"]
    return Entry(*where, metric, group, is_rate, runs, lacks, broken_off=broken_off)


def _unanswered(runs: list[EvalRun], name: str | None) -> MetricSpec:
    """Some metrics, such as pass@k, are known only from answers."""
    if runs and (name is None or name in runs[0].metrics):
        return runs[0].metric(name)
    return MetricSpec(name or "accuracy")


def _mark_other_questions(column: list[Entry]) -> None:
    """A run that broke off is marked already, and its questions are not known."""
    ended = [entry for entry in column if not all(run.partial for run in entry.runs)]
    for entry, odd in zip(ended, _odd([digest(_questions(entry)) for entry in ended]), strict=True):
        if odd:
            entry.same_questions = False
            entry.unlike.append("other questions")


def _questions(entry: Entry) -> list[tuple[str, str]]:
    """Options may come in another order, so there the gold answer's letter says nothing."""
    rows = pd.concat([run.rows[["id", "gold", "choices"]] for run in entry.runs])
    return sorted({(id, "" if choices else str(gold)) for id, gold, choices in rows.itertuples(index=False)})


def _mark_other_settings(rivals: list[Entry]) -> None:
    facts = [settings(entry.runs[0]) for entry in rivals]
    for name in differences(facts):
        words = labelled(name, [own.get(name) for own in facts])
        for entry, word, odd in zip(rivals, words, _odd(words), strict=True):
            entry.unlike += [word] * (odd and name not in entry.setting)


def _odd(values: list[str]) -> list[bool]:
    """Those that are not the commonest value; all of them, where none is."""
    counts = [*Counter(values).most_common(2), ("", 0)]
    return [value != counts[0][0] or counts[0][1] == counts[1][1] for value in values]
