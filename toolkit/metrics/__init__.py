"""Statistics. Knows numbers and tables of them, and nothing of models, tasks or figures."""

from toolkit.metrics.calibration import ece, fit_temperature
from toolkit.metrics.corrected import corrected_mean
from toolkit.metrics.paired import mcnemar, paired_difference, sign_flip
from toolkit.metrics.power import questions_needed
from toolkit.metrics.proportions import Interval, clustered_wilson, majority_vote, pass_at_k, wilson

__all__ = [
    "Interval",
    "clustered_wilson",
    "corrected_mean",
    "ece",
    "fit_temperature",
    "majority_vote",
    "mcnemar",
    "paired_difference",
    "pass_at_k",
    "questions_needed",
    "sign_flip",
    "wilson",
]
