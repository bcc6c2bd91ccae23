"""Prediction-powered inference: a mean from many scores by a fallible grader and a few true labels. Knows no run."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import ndtr, stdtrit

from toolkit.core.errors import InputError
from toolkit.metrics.change import LEVEL, Change, Values
from toolkit.metrics.proportions import normal_quantile


class Corrected(NamedTuple):
    value: float
    low: float
    high: float


def corrected_mean(
    scores: ArrayLike, labels: ArrayLike, *, scale: tuple[float, float] | None = None, level: float = 0.95
) -> Corrected:
    """Estimate the mean that the labels would have if every row had one.

    The value is that of prediction-powered inference with power tuning (PPI++), so a useless grader gets no weight.
    The interval is a score interval: it allows for errors of the grader that the labels have not shown, and keeps its
    width where they all agree.

    Args:
        scores: The grader's score for each row. NaN, where it failed, is taken as the mean of the others.
        labels: The true score for a random sample of the rows, and NaN for the rest.
        scale: The least and the greatest label that there can be. Labels from 0 to 1 are taken for a proportion.
        level: The interval's confidence.

    Returns:
        (value, low, high). With no label the value is NaN, and with fewer than two the interval is the whole scale.

    Example:
        >>> nan = float("nan")
        >>> value, low, high = tk.metrics.corrected_mean([1, 1, 0, 1, 0, 1], [1, 0, 0, nan, nan, nan])
    """
    z, (guesses, truths) = normal_quantile(level), _checked(scores, labels)
    known = ~np.isnan(truths)
    given, n = truths[known], int(known.sum())
    try:
        least, most = map(float, _scale(guesses, given) if scale is None else scale)
    except (TypeError, ValueError):
        least = most = math.nan
    if not (least < most and np.all((least <= given) & (given <= most))):
        raise InputError(f"scale must be the least and the greatest label that there can be, not {scale!r}")
    weighted = _weighted(guesses, truths)
    errors, rest = given - weighted[known], weighted[~known]
    value = float(np.clip(errors.mean() + (rest.mean() if len(rest) else 0), least, most)) if n else math.nan
    ends = np.array([least, most]) if math.isfinite(most - least) else np.append(given, guesses)
    if n < 2 or not np.ptp(ends):
        return Corrected(value, least, most)
    binary = np.isin(given, (least, most)).all()
    t = z if binary and known.all() else stdtrit(n - 1, (1 + level) / 2)  # with nothing fitted it is Wilson's interval

    def reach(sign: int) -> float:
        """The next label may be as far from its score as can be; on a finer scale, two standard deviations."""
        unseen = (sign * ends).max() - (sign * weighted).min() - sign * errors.mean()
        unseen = min(unseen, 2 * given.std()) if len(np.unique(given)) > 2 else unseen
        own = max(_reach(sign * errors, unseen, t), 0 if binary else t * errors.std(ddof=1) / math.sqrt(n))
        return math.hypot(own, _reach(sign * rest, (sign * weighted).max() - sign * rest.mean(), z) if len(rest) else 0)

    return Corrected(value, float(max(least, value - reach(-1))), float(min(most, value + reach(1))))


def corrected_change(a: pd.DataFrame, b: pd.DataFrame) -> Change:
    """Of two corrected means, from each question's `value` and `label`.

    Each side's variance is recovered from its own interval (Zou and Donner). Their correlation is shrunk as if there
    were four more labels that show none, or a few labels that happen to be alike would leave no width.
    """
    sides = [_checked(side["value"], side["label"]) for side in (a, b)]
    first, second = (corrected_mean(*side) for side in sides)
    x, y = (_influence(*side) for side in sides)
    both = int((a["label"].notna() & b["label"].notna()).sum())
    together = x @ y / (np.linalg.norm(x) * np.linalg.norm(y) or 1) * both / (both + 4)

    def reach(one: float, other: float) -> float:
        return math.sqrt(one**2 + other**2 - 2 * together * one * other)

    below = reach(second.value - second.low, first.high - first.value)
    above = reach(second.high - second.value, first.value - first.low)
    delta, z = second.value - first.value, normal_quantile(LEVEL)
    p = 2 * ndtr(-z * abs(delta) / (below if delta > 0 else above)) if abs(delta) > 0 else 1.0
    spread = (below + above) / (2 * z) * math.sqrt(len(a))
    return Change(first.value, second.value, delta - below, delta + above, float(p), "recovered", len(a), spread)


def _checked(scores: ArrayLike, labels: ArrayLike) -> tuple[Values, Values]:
    """Any stand-in for a missing score leaves the estimate unbiased, since the labels correct it too."""
    try:
        given = np.asarray(scores), np.asarray(labels)
        guesses, truths = (np.where(pd.isna(side), np.nan, side).astype(float) for side in given)
    except (TypeError, ValueError):
        raise InputError("scores and labels must be lists of numbers, with NaN where there is none") from None
    if guesses.ndim != 1 or guesses.shape != truths.shape or not len(guesses):
        raise InputError(f"each row needs a score, and a label or NaN; there are {guesses.size} and {truths.size}")
    if np.isinf([guesses, truths]).any():
        raise InputError("scores and labels must be finite, or NaN where there is none")
    missing = np.isnan(guesses)
    return np.where(missing, 0 if missing.all() else guesses[~missing].mean(), guesses), truths


def _scale(scores: Values, labels: Values) -> tuple[float, float]:
    """Labels that are all 1 may be the foot of the scores' own scale."""
    telling = labels if len(np.unique(labels)) > 1 else np.append(labels, scores)
    return (0, 1) if (np.abs(telling - 0.5) <= 0.5).all() else (-math.inf, math.inf)


def _weighted(scores: Values, labels: Values) -> Values:
    """The scores, times the weight from 0 to 1 that makes the estimate's variance least."""
    known = ~np.isnan(labels)
    if not (known.any() and np.ptp(scores)):
        return np.zeros(len(scores))
    covariance = np.mean((labels[known] - labels[known].mean()) * scores[known])
    return scores * np.clip(covariance / scores.var(ddof=1) * (1 - known.mean()), 0, 1)


def _influence(scores: Values, labels: Values) -> Values:
    """What each row adds to the estimate's error."""
    known, weighted = ~np.isnan(labels), _weighted(scores, labels)
    parts = pd.Series(np.where(known, labels - weighted, weighted))
    return ((parts - parts.groupby(known).transform("mean")) / np.where(known, known.sum(), (~known).sum())).to_numpy()


def _reach(values: Values, unseen: float, z: float) -> float:
    """How far above their mean the score interval ends, where a value may be `unseen` above it.

    The variance at that end is that of the likeliest distribution with such a mean (empirical likelihood), whose
    weights are 1 / (pole - value). For 0s and 1s it is Wilson's interval, and for paired differences Tango's.
    """
    gaps, share = values - values.mean(), z**2 / (len(values) + z**2)
    if (pole := max(unseen, gaps.max()) * (1 + 1e-9)) <= 0:
        return 0.0

    def excess(nearness: float) -> float:
        return float(np.mean(1 / (1 - nearness * gaps / pole))) - 1 / (1 - share)

    return share * pole / (brentq(excess, 0, 1) if excess(1) > 0 else 1)
