"""`tk.rubric_judge`: a model that grades replies by a rubric, a reference or both. Knows no run."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Integral
from statistics import mean

from toolkit.backends import Model
from toolkit.core.errors import GraderError, InputError
from toolkit.core.records import LETTERS, Item, Json, Outcome, Verdict
from toolkit.graders.verdicts import RUBRICS, grading, tagged
from toolkit.runs.grading import BatchGrader
from toolkit.runs.judging import Judge
from toolkit.runs.rows import JUDGE, Case, Row, failed, scored

RubricSpec = str | Sequence[str] | Mapping[str, str] | None
MOST_GRADES = 101


def rubric_judge(
    model: Model,
    rubric: RubricSpec = None,
    *,
    scale: tuple[int, int] | None = None,
    reference: bool | None = None,
    readout: str = "auto",
    explain: bool = False,
    max_tokens: int = 512,
) -> "RubricJudge":
    """Make a grader of a model, for answers that no rule can check.

    Args:
        model: The judge: a backend, or anything that `tk.backend` takes.
        rubric: Your own words, or one of "correct", "helpful", "follows_instructions", "faithful", "clear" and
            "harmless". For several criteria, a list of those names or a dict of name and words. Default: "correct".
        scale: The lowest and highest grade, such as (1, 5). By default a reply passes or fails.
        reference: Whether the judge is shown the gold answer. By default it is, where there is one.
        readout: "auto" reads the verdict from log-probabilities where the judge has them and does not think first.
            "text" has it write a reason and then its verdict.
        explain: Whether a judge that is read by log-probabilities is then asked for its reason.
        max_tokens: The most that the judge may write, besides a thought.

    Returns:
        A grader for `tk.evaluate`, `run.regrade` and `tk.load_replies`. Its score runs from 0 to 1.

    Example:
        >>> judge = tk.rubric_judge("HuggingFaceTB/SmolLM2-1.7B-Instruct", ["helpful", "clear"], scale=(1, 5))
        >>> run.regrade(judge).summary
    """
    criteria = criteria_of("correct" if rubric is None else rubric)
    if scale is not None:
        whole = isinstance(scale, tuple | list) and len(scale) == 2 and all(isinstance(end, Integral) for end in scale)
        if not (whole and 0 <= scale[0] < scale[1] < MOST_GRADES):
            raise InputError(f"scale is the lowest and highest grade, from 0 to 100, such as (1, 5), not {scale!r:.80}")
        scale = int(scale[0]), int(scale[1])
    if RUBRICS["correct"] in criteria.values():
        if reference is False:
            raise InputError('the rubric "correct" needs the reference; give another rubric, such as "helpful"')
        reference = True
    return RubricJudge(Judge(model, readout, max_tokens, explain), criteria, scale, reference)


def criteria_of(rubric: RubricSpec) -> dict[str, str]:
    """By name. One word is taken for the name of a built-in rubric."""
    if isinstance(rubric, str):
        rubric = {rubric.strip().lower() if rubric.strip().lower() in RUBRICS else "rating": rubric}
    elif isinstance(rubric, list | tuple):
        if unknown := [name for name in rubric if not (isinstance(name, str) and name in RUBRICS)]:
            raise InputError(
                f"{unknown[0]!r:.60} is none of {', '.join(RUBRICS)}; give your own as a dict of name and words"
            )
        rubric = {name: name for name in rubric}
    texts = [*rubric, *rubric.values()] if isinstance(rubric, Mapping) else []
    if not (isinstance(rubric, Mapping) and texts and all(isinstance(text, str) and text.strip() for text in texts)):
        raise InputError(f"a rubric is a text, a list of names or a dict of name and words, not {rubric!r:.80}")
    for name, text in rubric.items():
        if name in ("prompt", "reason"):
            raise InputError(f"the rows have a column {JUDGE}{name} already; give that criterion another name")
        if text.isascii() and text.isidentifier() and text.lower() not in RUBRICS:
            near = "".join(f"; did you mean {one}?" for one in get_close_matches(text.lower(), RUBRICS, 1))
            raise InputError(f"there is no rubric {text!r}; write a sentence, or name {', '.join(RUBRICS)}{near}")
    return {name: RUBRICS.get(text.strip().lower(), text.strip()) for name, text in rubric.items()}


def as_asked(row: Row, text: str | None) -> str:
    """The text of a question, with its options if it does not list them."""
    text, options = text or "", dict(zip(LETTERS, row["choices"], strict=False))
    if all(option in text for option in options.values()):
        return text
    return "\n".join([text, "", *(f"{letter}) {option}" for letter, option in options.items())])


def reference_of(row: Row) -> str | None:
    option = dict(zip(LETTERS, row["choices"], strict=False)).get(row["gold"])
    return f"{row['gold']}) {option}" if option else (row["gold"] or "").strip() or None


@dataclass(frozen=True, eq=False)
class RubricJudge(BatchGrader):
    """A reply's score is the mean of its grades, each mapped to 0 to 1."""

    judge: Judge
    criteria: dict[str, str]
    scale: tuple[int, int] | None
    reference: bool | None

    def __repr__(self) -> str:
        return f"<RubricJudge {self.judge.model.name}: {', '.join(self.criteria)}>"

    @property
    def description(self) -> Json:
        about = {"criteria": self.criteria, "scale": self.scale and [*self.scale], "reference": self.reference}
        return {"type": "rubric", "judge": self.judge.provenance(), **about, "readout": self.judge.readout}

    def check(self, items: Sequence[Item]) -> None:
        if self.reference and (lacking := [item for item in items if not item.answer.strip()]):
            raise InputError(
                f"item {lacking[0].id} has no gold answer for the judge to compare with; "
                'give it a rubric that needs no reference, such as rubric="helpful"'
            )

    def __call__(self, reply: str, item: Item) -> Verdict:
        [(_, row)] = self.judged({0: (reply, Case(item, item.question).row())})
        if row["score"] is None:
            raise GraderError(row["error"])
        return Verdict(row["score"], row["extracted"], row["grader_log"] | {"reason": row[f"{JUDGE}reason"]})

    def unasked(self, row: Row) -> Row:
        """A reply that was empty or cut off has the lowest grade."""
        lowest = None if row["score"] is None else float(self.scale[0] if self.scale else 0)
        return row | dict.fromkeys([f"{JUDGE}prompt", f"{JUDGE}reason"]) | self._columns([lowest] * len(self.criteria))

    def judged(self, answers: Mapping[int, tuple[str, Row]]) -> Generator[tuple[int, Row], None, None]:
        special, size, queries = self.judge.special_tokens(), len(self.criteria), []
        for answer, row in answers.values():
            gold = None if self.reference is False else reference_of(row)
            parts = {"question": as_asked(row, row["prompt"] or row["question"]), "reference": gold, "reply": answer}
            queries += grading(self.criteria, self.scale, tagged(parts, special))
        places, found = [*answers], dict[int, list[Outcome]]()
        with closing(self.judge.stream(queries)) as outcomes:
            for outcome in outcomes:
                found.setdefault(index := places[outcome.index // size], []).append(outcome)
                if len(found[index]) == size:
                    row = answers[index][1]
                    yield index, row | self._cells(sorted(found.pop(index), key=lambda one: one.index))

    def _cells(self, outcomes: Sequence[Outcome]) -> Row:
        """A row has all of its grades or none. The prompt that is kept is the first criterion's."""
        rulings = {name: outcome.value for name, outcome in zip(self.criteria, outcomes, strict=True)}

        def by_criterion(texts: Mapping[str, str | None], between: str) -> str | None:
            parts = (f"{name}: {text}" if len(texts) > 1 else text for name, text in texts.items() if text)
            return between.join(parts) or None

        reason = by_criterion({name: ruling.reason for name, ruling in rulings.items()}, "\n\n")
        cells = {f"{JUDGE}prompt": outcomes[0].value.prompt, f"{JUDGE}reason": reason}
        if failure := next((outcome for outcome in outcomes if outcome.status != "ok"), None):
            cause = f"grading failed: the judge {self.judge.model.name}: {failure.error}"
            return cells | self._columns([None] * len(rulings)) | failed("error", cause)
        low, high = self.scale or (0, 1)
        grades = [float(one.verdict if self.scale else one.verdict == "Yes") for one in rulings.values()]
        score = (mean(grades) - low) / (high - low)
        log: Json = {"probabilities": {name: one.probabilities for name, one in rulings.items() if one.probabilities}}
        log |= {"score": score} if self.scale or len(grades) > 1 else {}
        verdicts = by_criterion({name: ruling.verdict for name, ruling in rulings.items()}, ", ")
        return cells | self._columns(grades) | scored(score) | {"extracted": verdicts, "grader_log": log}

    def _columns(self, grades: Sequence[float | None]) -> Row:
        return {JUDGE + name: grade for name, grade in zip(self.criteria, grades, strict=True)}
