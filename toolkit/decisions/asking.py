"""Labelled examples through the runner: a row for each question, and as many for the control. Computes no metric."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import TypeVar, cast

import pandas as pd

from toolkit.backends import Backend, Model, as_backend
from toolkit.core.checks import whole_number
from toolkit.core.errors import BackendError, InputError
from toolkit.core.notes import Note, noting
from toolkit.core.records import Json, Outcome
from toolkit.decisions import letters, unlabelled
from toolkit.decisions.examples import Examples, ExampleSource, load_examples
from toolkit.decisions.identity import describe, repeated_tokens, tuning_of
from toolkit.decisions.letters import CyclicLetters, missing_notes
from toolkit.decisions.names import Names, NamesRequest
from toolkit.decisions.questions import Example
from toolkit.decisions.readout import VERBS
from toolkit.decisions.scaling import ANSWER_COLUMNS, Scaling
from toolkit.decisions.scoring import Scorer
from toolkit.decisions.streams import Asked, Distinct, Timed
from toolkit.loaders.cells import quoted
from toolkit.runs.provenance import as_found, as_saved, with_notes
from toolkit.runs.rows import COLUMNS, Case, Row, answered, table
from toolkit.runs.runner import Job, answer, run
from toolkit.runs.storage import Tables
from toolkit.runs.wording import counted, failure_notes

Solver = CyclicLetters | Names
Progress = bool | Callable[[int, int], object] | None  # a bar, a function of (done, total), or a bar on a terminal only
Result = TypeVar("Result")

TYPES = COLUMNS | letters.COLUMNS | {"label": "int64", "soft": "object"} | ANSWER_COLUMNS


def solver_for(readout: str, shots: "ExampleSource | None", permutations: int) -> Solver:
    permutations = whole_number("permutations", permutations, 0)
    if readout not in list(VERBS):
        raise InputError(f"readout must be {' or '.join(VERBS)}, not {readout!r}")
    if isinstance(shots, int):
        raise InputError("shots are labelled examples, not their number; load_examples(source, per_label=2) draws some")
    shown = () if shots is None or (isinstance(shots, list | tuple) and not shots) else load_examples(shots)
    return Names(shown) if readout == "names" else CyclicLetters(shown, permutations)


@dataclass
class Reader:
    """A model that can be read by this solver, and `about`, which is what a calibration must know of the two."""

    model: Backend
    solver: Solver
    about: Json

    @classmethod
    def of(cls, model: Model, solver: Solver) -> "Reader":
        solver.ready(backend := as_backend(model))
        return cls(backend, solver, describe(backend, solver))

    @property
    def front(self) -> Backend | Scorer:
        return Scorer(self.model) if isinstance(self.solver, Names) else self.model

    def cautions(self) -> None:
        if (tuning := tuning_of(self.model)) and tuning.readout != self.solver.name:
            text = f"The adapter was tuned to be read by {tuning.readout}, and is read by {self.solver.name} here."
            warnings.warn(Note("other_readout", text), stacklevel=2)

    def unlabelled(self, examples: Sequence[Example], texts: Sequence[object], progress: Progress) -> list[Row]:
        """The examples' questions about these texts. They are a step towards a prior, so none may fail."""

        def on_row(_: int, row: Row) -> None:
            if row["status"] != "ok":
                fault = InputError if row["status"] == "too_long" else BackendError
                raise fault(f"{self.model.name}, unlabelled text {row['example']}: {row['error']}")

        if not (cases := unlabelled.cases(self.solver, examples, texts)):
            return []
        job = Job("unlabelled", Distinct(self.front), self.solver, cases, on_row=on_row)
        return answer(job, progress=None if callable(progress) else progress, tally=str)

    def input_tokens(self, groups: Iterable[Iterable[Case]], outcomes: Mapping[Asked, Outcome]) -> int:
        """Of the examples' cases, each shared token once. ster's reading counts as ster does, example by example."""
        whole, total = "readout" in self.about, 0
        for cases in [chain(*groups)] if whole else groups:
            requests: list[Asked] = [request for case in cases for request in self.solver.requests(case)]
            ran = [one for one in requests if one in outcomes and outcomes[one].status == "ok"]
            ran = list(dict.fromkeys(ran)) if whole else ran
            total += sum(
                outcomes[one].value["tokens"] if isinstance(one, NamesRequest) else outcomes[one].prompt_tokens or 0
                for one in ran
            )
            prompts = [str(one.prompt) for one in ran]
            total -= repeated_tokens(self.model, prompts, chat=not isinstance(self.solver, Names), whole=whole)
        return total


def ask(
    reader: Reader,
    examples: Examples,
    scaling: Scaling,
    result: Callable[[pd.DataFrame, Json, Tables], Result],
    *,
    timed: bool,
    control: bool,
    progress: Progress,
) -> Result:
    """Gives `result(rows, provenance, tables)`. Where the work is broken off, that goes on the exception."""
    model, solver, tuning = reader.model, reader.solver, tuning_of(reader.model)
    with noting("reading") as cautions:
        reader.cautions()
        cases = _cases(solver, examples, {})
    controls = _cases(solver, examples, _donors(examples)) if control and len(examples) > 1 else []
    tuned_on, timer = tuning.seen if tuning else [], Timed(model, reader.front) if timed else None
    provenance = {"about": reader.about, "model": model.provenance(), "data": examples.provenance()}
    provenance["overlap"] = {"tuning": overlap(examples.hashes(), tuned_on, "tuning")}
    provenance = with_notes(provenance | {"seen": sorted({*tuned_on, *solver.hashes()})}, *cautions)
    asked = Distinct(timer or reader.front)

    def finish(row: Row) -> Row:
        return row | scaling.answer(row)

    main = Job("questions", asked, solver, cases, finish=finish, on_row=_watcher(solver, cases, progress))
    shuffled = Job("control", Distinct(reader.front, asked.outcomes), solver, controls, finish=finish)

    def closed(ending: Json) -> Result | None:
        rows, others, whole = table(main.rows, TYPES), table(shuffled.rows, TYPES), "partial" not in ending
        if answered(rows).empty:
            if not whole:
                return None
            raise BackendError(f"{model.name} answered none of the {len(rows)} questions: {rows['error'].iloc[0]}")
        for note in [*missing_notes(rows["missing_letters"].sum()), *failure_notes(rows, "every metric")] * whole:
            warnings.warn(note, stacklevel=5)
        if timer:
            groups = (list(own) for _, own in groupby(cases, lambda case: case.known["example"]))
            ending |= {"seconds": timer.seconds, "input_tokens": reader.input_tokens(groups, asked.outcomes)}
        return result(
            rows,
            as_saved(as_found(provenance, model) | ending),
            {"control": others} if whole and len(answered(others)) else {},
        )

    jobs, bar = [job for job in (main, shuffled) if job.cases], None if callable(progress) else progress
    made = run(jobs, closed, planned=len(cases) + len(controls), progress=bar, tally=main.tally)
    if timer:
        timer.finish()
    return cast(Result, made)


def refuse_long(row: Row, solver: Solver, *, lone: bool = False) -> None:
    if row["status"] == "too_long":
        count = sum(row["question_id"] in shot.labels for shot in solver.shots)
        after = f" after its {counted(count, 'shot')}" * bool(count)
        raise InputError(f"{place(row, lone=lone)} is too long{after}, and a state is never cut: {row['error']}")


def place(row: Row, *, lone: bool) -> str:
    """A `lone` request has no number."""
    return ("" if lone else f"example {row['example']}, ") + f"question {quoted(row['question_id'])}"


def overlap(hashes: Iterable[str], seen: Sequence[str], use: str) -> int:
    known = set(seen)
    if count := sum(one in known for one in hashes):
        warnings.warn(overlap_note(count, use), stacklevel=4)
    return count


def overlap_note(count: int, use: str) -> Note:
    text = f"{count} of these examples overlap with those used for {use}, so the result flatters the model."
    return Note("overlap", text)


def _cases(solver: Solver, examples: Examples, donors: Mapping[tuple[int, str], int]) -> list[Case]:
    """One for each labelled question, about its donor's state if it has one."""
    cases = []
    for index, example in enumerate(examples):
        for key, label in example.labels.items():
            question, state = example.questions[key], examples[donors.get((index, key), index)].state
            known = {"label": label, "soft": example.soft.get(key)}
            cases.append(solver.pose(index, key, question, state, question.titles[label], **known))
    return cases


def _donors(examples: Examples) -> dict[tuple[int, str], int]:
    """For each labelled question, an example that labels its id differently, or else the next.

    None lends its state twice, unless one label is on over half of them; the others then take turns.
    """
    labels: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, example in enumerate(examples):
        for key, label in example.labels.items():
            labels[key][repr(example.questions[key].labels[label])].append(index)
    donors: dict[tuple[int, str], int] = {}
    for key, by_label in labels.items():
        groups = sorted(by_label.values(), key=len, reverse=True)
        order, most = [*chain(*groups)], len(groups[0])
        for at, index in enumerate(order):
            if most == len(order):
                donors[index, key] = (index + 1) % len(examples)
            else:
                donors[index, key] = order[most + at % (len(order) - most) if at < most else (at + most) % len(order)]
    return donors


def _watcher(solver: Solver, cases: Sequence[Case], progress: Progress) -> Callable[[int, Row], None]:
    """Refuses a long question, and tells a `progress` function of each example that is done."""
    waiting = Counter(case.known["example"] for case in cases)
    total = len(waiting)

    def on_row(_: int, row: Row) -> None:
        refuse_long(row, solver)
        waiting[row["example"]] -= 1
        if callable(progress) and not waiting[row["example"]]:
            del waiting[row["example"]]
            progress(total - len(waiting), total)

    return on_row
