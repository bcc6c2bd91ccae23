"""Shares of answered rows by letter, by bin and by threshold: the numbers behind the figures. Draws nothing."""

import numpy as np
import pandas as pd

from toolkit.core.records import LETTERS
from toolkit.decisions.metrics import share
from toolkit.metrics.calibration import bin_of
from toolkit.runs.rows import Row

SHARE = share("share")


def position_bias(rows: pd.DataFrame) -> pd.DataFrame:
    """For each letter: how often single orders put it first, its mean probability, and how often it was right."""
    cells = []
    for row in rows.itertuples():
        for shift, order in enumerate(row.orders):
            by_letter, right = np.roll(order, -shift), (row.label - shift) % len(order)
            for at, value in enumerate(by_letter):
                cells.append((LETTERS[at], row.example, at == by_letter.argmax(), np.exp(value), at == right))
    table = pd.DataFrame(cells, columns=["letter", "cluster", "value", "probability", "right"])
    lines = [
        {"letter": letter, **_share("picked", own), **own[["probability", "right"]].mean()}
        for letter, own in table.groupby("letter")
    ]
    return pd.DataFrame(lines, columns=["letter", "picked", "ci_low", "ci_high", "n", "probability", "right"])


def confused_pairs(rows: pd.DataFrame) -> pd.DataFrame:
    """Each label and wrong answer, commonest first: its `count`, and `n`, the questions that have the label."""
    wrong = rows[rows["gold"] != rows["extracted"]]
    pairs = wrong.groupby(["gold", "extracted"]).size().rename_axis(["label", "answer"]).reset_index(name="count")
    pairs["n"] = pairs["label"].map(rows["gold"].value_counts())
    return pairs.sort_values(["count", "n"], ascending=[False, True], ignore_index=True)


def reliability(questions: pd.DataFrame, bins: int) -> pd.DataFrame:
    """Of the ECE's `questions`, each bin that has any: its edges, mean top probability, and accuracy."""
    return pd.DataFrame(
        {"low": at / bins, "high": (at + 1) / bins, "top": own["confidence"].mean(), **_share("accuracy", own)}
        for at, own in questions.groupby(bin_of(questions["confidence"], bins))
    )


def risk_coverage(rows: pd.DataFrame, points: int = 100) -> pd.DataFrame:
    """The error rate among the answers at or above each threshold. Tied answers come in together."""
    levels, wrong = np.unique(rows["top"])[::-1], pd.DataFrame({"value": 1 - rows["score"], "cluster": rows["example"]})
    chosen = levels[np.unique(np.linspace(0, len(levels) - 1, points).round().astype(int))]
    return pd.DataFrame(
        {"threshold": level, "coverage": len(own) / len(rows), **_share("risk", own)}
        for level in chosen
        for own in [wrong[rows["top"] >= level]]
    )


def _share(name: str, questions: pd.DataFrame) -> Row:
    found = SHARE.estimate(questions)
    return {name: found.value, "ci_low": found.ci_low, "ci_high": found.ci_high, "n": found.n}
