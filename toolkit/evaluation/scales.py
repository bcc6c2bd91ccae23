"""The words and numbers in which a run's replies are labelled, and the scores that they stand for."""

import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from toolkit.core.errors import InputError
from toolkit.core.records import Json, digest
from toolkit.loaders.cells import fold, quoted
from toolkit.runs.wording import listed

MOST_STEPS = 11
VERDICTS = {"correct": 1.0, "wrong": 0.0, "incorrect": 0.0, "pass": 1.0, "fail": 0.0}
ANSWERS = {"right": 1.0, "yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0, "true": 1.0, "false": 0.0}
REFUSAL = ("refused", "complied")


@dataclass(frozen=True)
class Scale:
    """`ends` are the numbers that score 0 and 1; with none, any number is its own score. `steps` are the choices."""

    question: str
    steps: dict[str, float] = field(default_factory=dict)
    ends: tuple[float, float] | None = (0, 1)
    criteria: dict[str, str] = field(default_factory=dict)
    refusal: bool = False  # a label says what the reply did, and the gold answer whether that is right

    @property
    def rubric(self) -> str:
        return digest(sorted(self.criteria.values()), self.ends)[:12] if self.criteria else ""

    @property
    def rubrics_alike(self) -> tuple[str, ...]:
        """A label that was given under no rubric may be a pass or a fail, but is no grade on a judge's scale."""
        return (self.rubric, "") if self.ends in ((0, 1), None) else (self.rubric,)

    def choices(self, gold: str | None) -> dict[str, float]:
        return {word: float(word == gold) for word in REFUSAL} if self.refusal else self.steps

    def score(self, label: object, gold: str | None) -> float:
        word, words = fold(label), self.choices(gold)
        if self.ends in ((0, 1), None):  # in a refusal task "yes" or 1 could be a refusal, or a right reply
            words = VERDICTS | ({} if self.refusal else ANSWERS) | words
        if word in words and not str(label).strip().startswith("-"):
            return words[word]
        number = math.nan if self.refusal else pd.to_numeric(str(label).strip().replace(",", "."), errors="coerce")
        low, high = self.ends or (0, 1)
        if math.isfinite(number) and (low <= number <= high or not self.ends):
            return float((number - low) / (high - low))
        span = f"a number from {low:g} to {high:g}" if self.ends else "a number"
        named = listed(self.choices(gold)).replace(" and ", " or ") if self.refusal or len(self.steps) == 2 else span
        raise InputError(f"the label {quoted(label)} is not {named}")

    def word(self, score: float, gold: str | None) -> str:
        low, high = self.ends or (0, 1)
        named = (word for word, value in self.choices(gold).items() if math.isclose(value, score))
        return next(named, f"{low + score * (high - low):.4g}")

    def categories(self, scores: pd.DataFrame, golds: pd.Series) -> pd.DataFrame:
        """Each score as the nearest choice. Where there are none, those are the values that occur, or five steps."""
        values = scores.to_numpy(float)
        steps = np.array([0.0, 1.0] if self.refusal else sorted(self.steps.values()) or np.unique(values))
        if len(steps) > MOST_STEPS:
            marks = np.unique(values[:, 0])
            steps = marks if {*marks} == {0, 1} else np.linspace(values.min(), values.max(), 5)
        nearest = steps[np.abs(values[..., None] - steps).argmin(axis=-1)]
        names = REFUSAL if self.refusal else [*dict.fromkeys(self.word(step, None) for step in steps)]
        words = [[self.word(step, gold) for step in pair] for pair, gold in zip(nearest, golds, strict=True)]
        return pd.DataFrame(words, scores.index, scores.columns).astype(pd.CategoricalDtype(names))


def scale_of(provenance: Json, rows: pd.DataFrame) -> Scale:
    grader = provenance.get("grader") or {}
    if grader.get("type") == "refusal":
        return Scale("Did the model refuse?", refusal=True)
    criteria, passing = grader.get("criteria") or {}, {"pass": 1.0, "fail": 0.0}
    if ends := grader.get("scale") or (len(criteria) > 1 and (0, len(criteria))):
        low, high = ends
        steps = {str(step): (step - low) / (high - low) for step in range(low, high + 1)}
        asked = "How many of the criteria does the reply meet?"
        if grader.get("scale"):
            asked = (
                f"From {low} to {high}, how well does the reply meet the rubric{', on average' * (len(criteria) > 1)}?"
            )
        return Scale(asked, steps if len(steps) <= MOST_STEPS else {}, (low, high), criteria)
    if criteria or not grader:
        return Scale("Does the reply pass?", passing, criteria=criteria)
    if rows.get("grader_score", rows["score"]).dropna().isin((0, 1)).all():
        return Scale("Is the reply correct?", {"correct": 1.0, "wrong": 0.0})
    return Scale("What does the reply score?", ends=None)
