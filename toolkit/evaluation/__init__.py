"""The eval workflow: how often a model is right, and whether another is right more often."""

from toolkit.evaluation.breakdown import Breakdown
from toolkit.evaluation.budget import tokens_needed
from toolkit.evaluation.comparison import Comparison, compare
from toolkit.evaluation.evaluate import evaluate
from toolkit.evaluation.overview import Overview, combine
from toolkit.evaluation.pairing import pairwise
from toolkit.evaluation.preferences import Preferences
from toolkit.evaluation.repeating import rerun
from toolkit.evaluation.result import EvalRun
from toolkit.evaluation.rubrics import rubric_judge
from toolkit.evaluation.sequential import SequentialComparison, compare_sequentially
from toolkit.evaluation.studies import study

__all__ = [
    "Breakdown",
    "Comparison",
    "EvalRun",
    "Overview",
    "Preferences",
    "SequentialComparison",
    "combine",
    "compare",
    "compare_sequentially",
    "evaluate",
    "pairwise",
    "rerun",
    "rubric_judge",
    "study",
    "tokens_needed",
]
