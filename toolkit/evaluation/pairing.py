"""`tk.pairwise`: set the runs' replies side by side, and have each pair judged in both orders."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from inspect import signature
from itertools import combinations
from typing import Any

import pandas as pd

from toolkit.backends import Model
from toolkit.core.errors import InputError
from toolkit.core.records import Item, Json, Outcome, Outcomes, split_reasoning
from toolkit.evaluation.alignment import aligned
from toolkit.evaluation.preferences import COLUMNS, Preferences
from toolkit.evaluation.result import EvalRun
from toolkit.evaluation.rubrics import RubricJudge, RubricSpec, as_asked, criteria_of, reference_of
from toolkit.graders.verdicts import BETTER, PLACES, RUBRICS, Query, comparing, tagged
from toolkit.runs.functions import function_name
from toolkit.runs.judging import Judge, Ruling
from toolkit.runs.provenance import as_saved
from toolkit.runs.rows import Case, Row, failed, records, scored, table
from toolkit.runs.runner import Job, run
from toolkit.tasks.stored import PLAIN

Decide = Callable[[str, str, str], str]
ANSWERS = dict(zip(("first", "second", "tie"), PLACES, strict=True))
TO_FIRST = dict(zip(PLACES, (1.0, 0.0, 0.5), strict=True))


def pairwise(
    run_a: EvalRun | Sequence[EvalRun],
    run_b: EvalRun | None = None,
    *more: EvalRun,
    judge: "Model | RubricJudge | Decide",
    rubric: RubricSpec = None,
    reference: bool = True,
    readout: str = "auto",
    explain: bool = False,
    max_tokens: int = 512,
    progress: bool = True,
) -> Preferences:
    """Have a judge choose between runs' replies to the same questions. It sees each pair in both orders.

    Args:
        run_a, run_b, more: Runs with replies, graded or not, or one list of them. They are matched by question.
        judge: A backend, anything that `tk.backend` takes, or a function of (question, first, second) that returns
            "first", "second" or "tie". A `tk.rubric_judge` brings its model, its rubric and how it is read.
        rubric: What makes a reply better, as in `tk.rubric_judge`. By default doing what was asked, accurately.
        reference: Whether a model is shown the gold answer, where there is one.
        readout, explain, max_tokens: As in `tk.rubric_judge`.
        progress: Whether to show a bar.

    Returns:
        A result with a row for each pair. Its summary has `win_rate` (b's, a tie counting half), `order_consistency`,
        `tie_rate`, `first_preference` and `longer_preference`, and for three or more runs each one's `rating`.

    Example:
        >>> tk.pairwise(run_a, run_b, judge=lambda question, first, second: "tie").summary
    """
    runs = [*(run_a if isinstance(run_a, list | tuple) else [run_a]), *([] if run_b is None else [run_b]), *more]
    if len(runs) < 2 or not all(isinstance(one, EvalRun) for one in runs):
        raise InputError("pairwise takes two or more runs, from evaluate, load_replies or open_run")
    names = _distinct([one.model for one in runs])
    pairs = _pairs(runs, names)
    asker: Judge | Deciding
    if isinstance(judge, RubricJudge):
        rubric, reference = judge.criteria if rubric is None else rubric, reference and judge.reference is not False
    if callable(judge) and not isinstance(judge, RubricJudge) and not hasattr(judge, "generate"):
        if rubric is not None:
            raise InputError("a function is shown no rubric; leave rubric= out, or give a model as the judge")
        asker, solver = Deciding(judge), BothOrders()
        about: Json = {"function": function_name(judge)}
    else:
        words = BETTER if rubric is None else " ".join(criteria_of(rubric).values())
        asker = judge.judge if isinstance(judge, RubricJudge) else Judge(judge, readout, max_tokens, explain)  # type: ignore[arg-type]
        solver = BothOrders(words, asker.special_tokens())
        about = {"judge": asker.provenance(), "rubric": words}
        # The gold of a refusal, instruction or code task only names a behaviour.
        reference &= all(one.provenance.get("task", PLAIN)["kind"] == "generation" for one in runs)
    cases = [_case(*pair, shown=bool(solver.rubric), reference=reference) for pair in pairs]
    about |= {"models": names, "runs": [one.provenance for one in runs]}
    about["reference"] = any(case.item.answer for case in cases)
    if RUBRICS["correct"] in solver.rubric and not about["reference"]:
        raise InputError('the rubric "correct" needs gold answers to show the judge; give another, such as "helpful"')
    about["unpaired"] = [
        one.rows["id"].nunique() - len({row["id"] for pair in pairs for row in pair[1:] if row["model"] == name})
        for one, name in zip(runs, names, strict=True)
    ]
    job = Job("pairs", Keeping(asker), solver, cases)

    def result(ending: Json) -> Preferences:
        return Preferences(table(job.rows, COLUMNS, others=False), as_saved(about) | ending)

    return run([job], result, planned=len(cases), progress=bool(progress), tally=lambda: "")


@dataclass(frozen=True)
class BothOrders:
    """A pair has a score only with both verdicts, since one alone carries the judge's liking for a place."""

    rubric: str = ""
    special: Sequence[str] = ()

    def requests(self, case: Case) -> Sequence[Query | tuple[str, str, str]]:
        a, b = case.known["reply_a"], case.known["reply_b"]
        if not self.rubric:
            return [(str(case.prompt), a, b), (str(case.prompt), b, a)]
        shared = {"question": str(case.prompt), "reference": case.item.answer or None}
        orders = ({"reply A": first, "reply B": second} for first, second in [(a, b), (b, a)])
        return [comparing(self.rubric, tagged(shared | order, self.special)) for order in orders]

    def read(self, case: Case, values: Sequence[Outcome]) -> Row:
        rulings: list[Ruling] = [outcome.value for outcome in values]
        reasons = (f"{side} first: {one.reason}" for side, one in zip("ab", rulings, strict=True) if one.reason)
        row = {"judge_prompt": rulings[0].prompt or None, "judge_reason": "\n\n".join(reasons) or None}
        if failure := next((outcome for outcome in values if outcome.status != "ok"), None):
            return row | failed(failure.status, f"judging failed: {failure.error}")
        first, second = (TO_FIRST[str(ruling.verdict)] for ruling in rulings)
        to_b, sides = (1 - first, second), {0.0: "a", 0.5: "tie", 1.0: "b"}
        score, gap = sum(to_b) / 2, len(case.known["reply_b"]) - len(case.known["reply_a"])
        return (row | scored(score)) | {
            "winner_a_first": sides[to_b[0]],
            "winner_b_first": sides[to_b[1]],
            "consistent": float(to_b[0] == to_b[1]),
            "tied": to_b.count(0.5) / 2,
            "to_first": (first + second) / 2,
            "to_longer": score if gap > 0 else 1 - score if gap else None,
            "probabilities": [ruling.probabilities for ruling in rulings],
        }


@dataclass(frozen=True)
class Deciding:
    """The user's function, as a judge."""

    decide: Decide

    def __post_init__(self) -> None:
        try:
            signature(self.decide).bind("question", "first", "second")
        except TypeError as error:
            raise InputError(f"judge is a model, or a function of (question, first, second): {error}") from None

    def stream(self, requests: Sequence[tuple[str, str, str]]) -> Outcomes:
        for index, request in enumerate(requests):
            try:
                said = self.decide(*request)
                verdict = ANSWERS.get(said.strip().lower()) if isinstance(said, str) else None
                fault = None if verdict else f'the function returned {said!r:.80}, not "first", "second" or "tie"'
            except Exception as error:
                verdict, fault = None, f"the function raised {type(error).__name__}: {error}"
            yield Outcome(index, "error" if fault else "ok", Ruling(verdict, ""), fault)


@dataclass(frozen=True)
class Keeping:
    """Hands the solver whole outcomes, so that a failed row too keeps what the judge was asked and wrote."""

    judge: Judge | Deciding

    def stream(self, requests: Sequence[Any]) -> Outcomes:
        with closing(self.judge.stream(requests)) as outcomes:
            yield from (replace(outcome, status="ok", value=outcome) for outcome in outcomes)

    def findings(self) -> Json:
        return {}


def _distinct(names: Sequence[str]) -> list[str]:
    counts = Counter(names)
    return [name + f" ({chr(97 + at) if at < 26 else at + 1})" * (counts[name] > 1) for at, name in enumerate(names)]


def _pairs(runs: Sequence[EvalRun], names: Sequence[str]) -> list[tuple[int, Row, Row]]:
    """A sample's number and a reply of each. Where one run has fewer samples of a question, they go round again."""
    replies = [*_by_question(runs, names)]
    pairs = [
        (sample, a[id][sample % len(a[id])], b[id][sample % len(b[id])])
        for id in dict.fromkeys(id for own in replies for id in own)
        for a, b in combinations([own for own in replies if id in own], 2)
        for sample in range(max(len(a[id]), len(b[id])))
    ]
    if not pairs:
        raise InputError(f"the runs on {' and '.join(one.dataset for one in runs)} have no question in common")
    return pairs


def _by_question(runs: Sequence[EvalRun], names: Sequence[str]) -> Iterator[dict[str, list[Row]]]:
    """Each run's rows, under the id that the first run to ask a question gave it."""
    known = runs[0].rows[:0]
    for one, name in zip(runs, names, strict=True):
        if one.provenance.get("method") != "generate" and not one.rows["reply"].count():
            raise InputError(f'{name} on {one.dataset} wrote no replies to judge; evaluate it with method="generate"')
        own = EvalRun(one.rows, one.provenance | {"model": {"name": name}})
        rows = aligned(own, EvalRun(known, one.provenance)).rows if len(known) else own.rows
        known = pd.concat([known, rows[~rows["id"].isin(known["id"])]])
        found: dict[str, list[Row]] = {}
        for row in records(rows.sort_values("sample", kind="stable")):
            found.setdefault(row["id"], []).append(row | {"model": name})
        yield found


def _case(sample: int, a: Row, b: Row, *, shown: bool, reference: bool) -> Case:
    """A model is `shown` the prompt if both had the same, as it may hold a text that the question is about."""
    if a["choices"] and b["choices"] and a["choices"] != b["choices"]:
        raise InputError(f"item {a['id']} has other options in {a['model']} and {b['model']}, so it cannot be paired")
    question = a["question"] or b["question"] or a["prompt"] or ""
    asked = as_asked(a, a["prompt"] if a["prompt"] == b["prompt"] else question) if shown else question
    known: Row = {"cut_off": sum(row["finish_reason"] == "length" or row["status"] == "cut_off" for row in (a, b))}
    for side, row in zip("ab", (a, b), strict=True):
        known |= {f"model_{side}": row["model"], f"reply_{side}": row["reply"] and split_reasoning(row["reply"])[0]}
        if row["reply"] is None or row["status"] == "too_long":  # a reply whose grading failed is still a reply
            known |= failed("error", f"{row['model']} has no reply: {row['error']}")
    gold = (reference_of(a) or reference_of(b) or "") if shown and reference else ""
    return Case(Item(a["id"], question, gold, (), b["metadata"] | a["metadata"]), asked, sample, known=known)
