"""The metrics that any graded rows have: the score, its bounds under failures, pass@k and the vote. Knows no task."""

import re
from dataclasses import dataclass

import pandas as pd

from toolkit.core.records import FAILURES
from toolkit.metrics.metric import MetricSpec
from toolkit.metrics.proportions import majority_vote, pass_at_k

ACCURACY, SCORE = MetricSpec("accuracy"), MetricSpec("score")
LABELS = {"accuracy_norm": "length-normalised", "majority_vote": "majority vote"}
LABELS |= {f"{main}_failures_{w}": f"failures as {w}" for main in ("accuracy", "score") for w in ("wrong", "right")}


@dataclass(frozen=True, kw_only=True)
class Bound(MetricSpec):
    """The mean score, had every failure scored `fill`. Failures are rarely random."""

    fill: float

    def questions(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows[rows["score"].notna() | rows["status"].isin(FAILURES)]  # the others have no gold answer
        return super().questions(rows[["id"]].assign(status="ok", score=rows["score"].fillna(self.fill)))


@dataclass(frozen=True, kw_only=True)
class PassAtK(MetricSpec):
    """Over the questions that have k answers, each as one trial."""

    k: int

    def questions(self, rows: pd.DataFrame) -> pd.DataFrame:
        counts = super().questions(rows)[["total", "samples"]].astype(int)
        enough = counts[counts["samples"] >= self.k]
        values = [pass_at_k(right, size, self.k) for right, size in enough.to_numpy().tolist()]
        return pd.DataFrame({"value": values, "samples": 1}, enough.index)


class MajorityVote(MetricSpec):
    def questions(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows[["id", "extracted", "score"]].dropna(subset="score")
        answers, right = rows["extracted"].to_numpy(object, na_value=None), rows["score"].to_numpy(bool)
        votes = {name: majority_vote(answers[at], right[at]) for name, at in rows.groupby("id").indices.items()}
        return pd.DataFrame({"value": pd.Series(votes, dtype=float), "samples": 1}).rename_axis("id")


@dataclass(frozen=True, kw_only=True)
class CorrectedMean(MetricSpec):
    """The mean label, estimated from the grader's own score of each reply and the labels of a random sample.

    In a question that has labels, only the labelled replies count, so that the scores and the labels are of the same.
    """

    statistic: str = "corrected"
    complement: bool = False  # it is the share that is not right

    def is_rate(self, rows: pd.DataFrame) -> bool:
        return bool(rows.filter(["score", "sample_label"]).fillna(0).isin((0, 1)).all(axis=None))

    def questions(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.reindex(columns=["id", "reply", "grader_score", "sample_label"]).dropna(subset="reply")
        cells = pd.DataFrame({"value": rows["grader_score"], "label": rows["sample_label"]}, dtype=float)
        cells = (1 - cells if self.complement else cells).set_axis(rows["id"])
        labelled = cells["label"].notna()
        kept = cells[(labelled == labelled.groupby("id").transform("any")).to_numpy()]
        means = kept.groupby("id", sort=False).mean().assign(samples=cells.groupby("id").size())
        return means.fillna({"value": means["value"].mean() if means["value"].count() else 0})


def label(name: str) -> str:
    """What a table or a figure calls a metric."""
    return LABELS.get(name, re.sub("(.+)_corrected$", r"corrected \1", name))


def bounds(main: MetricSpec) -> list[Bound]:
    return [Bound(f"{main.name}_failures_{word}", fill=fill) for word, fill in [("wrong", 0), ("right", 1)]]


def standard_metrics(rows: pd.DataFrame, *, votes: bool) -> list[MetricSpec]:
    """Those that suit these rows, the main one first. `votes` says whether equal answers are spelled alike."""
    scores = rows["score"].dropna()
    binary = scores.isin((0, 1)).all()
    metrics = [ACCURACY] if binary else []
    if not binary or any("score" in log for log in rows["grader_log"]):
        metrics.append(SCORE)
    if "correct_norm" in rows:
        metrics.append(MetricSpec("accuracy_norm", field="correct_norm"))
    if rows["status"].isin(FAILURES).any() and scores.between(0, 1).all():
        metrics += bounds(metrics[0])
    sizes = rows.loc[scores.index, "id"].value_counts()
    if binary and (sizes > 1).any():
        most = int(sizes.quantile(0.1, interpolation="higher"))  # the k that nine questions in ten reach
        ks = sorted({most, *(2**power for power in range(most.bit_length()))})
        metrics += [PassAtK(f"pass@{k}", k=k) if k > 1 else MetricSpec("pass@1") for k in ks]
        metrics += [MajorityVote("majority_vote")] * votes
    return metrics
