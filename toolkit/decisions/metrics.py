"""What is measured of rows that have probabilities, with the example as the cluster. Knows no model and no document."""

import math
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from toolkit.core.records import Json
from toolkit.metrics.calibration import NoiseFloor, ece_floor
from toolkit.metrics.clustered import Clustered, ClusteredShare
from toolkit.metrics.metric import Estimate
from toolkit.runs.rows import Row
from toolkit.runs.wording import with_interval

TINY = np.finfo(float).tiny
READS = ("probabilities", "label", "top", "score", "type", "soft")

mean = partial(Clustered, cluster="example", confidence="top", reads=READS)
loss = partial(mean, higher_is_better=False)
share = partial(ClusteredShare, cluster="example", reads=READS)


class Floor(Clustered):
    """The mean ECE of a calibrated model on as many questions. The interval spans 95% of its ECEs."""

    def noise(self, questions: pd.DataFrame) -> NoiseFloor:
        return ece_floor(questions["confidence"], questions["value"], self.bins)

    def estimate(self, questions: pd.DataFrame) -> Estimate:
        floor = self.noise(questions)
        return Estimate(floor.mean, 0.0, floor.high, len(questions), len(questions))


def label_chance(row: Row) -> float:
    return row["probabilities"][row["label"]]


def _nll(row: Row) -> float:
    return -math.log(max(label_chance(row), TINY))


def _brier(row: Row) -> float:
    """Summed over all options."""
    return max(np.square(row["probabilities"]).sum() - 2 * label_chance(row) + 1, 0)


def _level_error(row: Row) -> float | None:
    chances = row["probabilities"]
    return abs(np.arange(len(chances)) @ chances - row["label"]) if row["type"] == "score" else None


def _soft_brier(row: Row) -> float | None:
    return np.square(np.subtract(row["soft"], row["probabilities"])).sum() if row["soft"] else None


def _soft_kl(row: Row) -> float | None:
    return rel_entr(row["soft"], np.maximum(row["probabilities"], TINY)).sum() if row["soft"] else None


ACCURACY = mean("accuracy", "accuracy", rate=True)
NLL = loss("nll", "NLL", field=_nll)
CONTROL = mean("control_accuracy", "accuracy, wrong state", rate=True)
OPTION_MASS = mean("option_mass", "probability on the options", field="option_mass")


def calibration_error(bins: int) -> Clustered:
    return loss("ece", "ECE", statistic="ece", bins=bins)


def main(bins: int) -> list[Clustered]:
    """Those that every set has."""
    return [ACCURACY, NLL, calibration_error(bins), loss("brier", "Brier", field=_brier)]


def floor(bins: int) -> Floor:
    return Floor("ece_floor", "ECE from noise alone", statistic="ece", bins=bins, cluster="example", confidence="top")


def majority(rows: pd.DataFrame) -> Clustered:
    """Of always giving each question id its commonest label."""
    commonest = rows.groupby("question_id")["gold"].agg(lambda labels: labels.mode().iloc[0]).to_dict()
    return share(
        "majority_accuracy",
        "accuracy, commonest label",
        field=lambda row: row["gold"] == commonest[row["question_id"]],
        reads=("gold", "question_id"),
    )


def further(promise: Json | None) -> list[Clustered]:
    """Those that only some rows have a number for. `promise` is a calibration's guarantee."""
    return [
        loss("score_mae", "mean error on scores", field=_level_error),
        loss("soft_brier", "Brier, soft labels", field=_soft_brier),
        loss("soft_kl", "KL, soft labels", field=_soft_kl),
        *(_of_guarantee(promise["threshold"], promise["set_cutoff"]) if promise else []),
        OPTION_MASS,
    ]


def _of_guarantee(threshold: float | None, cutoff: float) -> list[Clustered]:
    def accepted(row: Row) -> bool:
        return threshold is not None and row["top"] >= threshold

    def wrong_if_accepted(row: Row) -> float | None:
        return 1 - row["score"] if accepted(row) else None

    return [
        share("accepted", "above the threshold", field=accepted),
        share("accepted_error", "error above the threshold", field=wrong_if_accepted, higher_is_better=False),
        share("set_coverage", "sets that hold the label", field=lambda row: label_chance(row) >= cutoff),
        loss("set_size", "options in a set", field=lambda row: sum(p >= cutoff for p in row["probabilities"])),
    ]


def line(metric: Clustered, rows: pd.DataFrame) -> Row:
    """A metric's cells in a summary."""
    value, low, high, count, _ = metric.measure(rows)
    return {"metric": metric.name, "value": value, "ci_low": low, "ci_high": high, "n": count}


def milliseconds(value: float) -> str:
    return "" if math.isnan(value) else "<0.01" if value < 0.01 else f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def in_figures(line: Row) -> str:
    return with_interval(line["value"], line["ci_low"], line["ci_high"], ".3f")
