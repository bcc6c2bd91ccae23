"""Whether stated probabilities match how often they come true, and the scaling that makes them. Knows only numbers."""

import math
import warnings
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_softmax, softmax

from toolkit.core.checks import whole_number
from toolkit.core.errors import InputError

LIMIT = 5.0  # on |ln T|
# The prior on ln T is flat over FREE, and falls as a normal curve to each side: fast below, since a mistake that was
# not seen can cost a sharpened model any number of nats, and a softened one few.
FREE, SPREAD = (0.0, math.log(2)), (0.25, 0.5)
BIAS_SPREADS = (0.0, 0.125, 0.25, 0.5, 1.0, 2.0)  # standard deviations of a bias, among which the data choose
MOST_BINS = 1_000_000
DRAWS = 2000

Floats = NDArray[np.float64]


class NoiseFloor(NamedTuple):
    """The ECE of a perfectly calibrated model: its mean, its 95th percentile, and how often it reaches the one seen."""

    mean: float
    high: float
    p_value: float


def check_bins(bins: object) -> int:
    if isinstance(bins, Integral) and int(bins) < 1:
        raise InputError("the expected calibration error needs at least one bin")
    return whole_number("the number of bins", bins, 1, MOST_BINS)


def bin_of(confidence: ArrayLike, bins: int) -> NDArray[np.int64]:
    """Each confidence's equal-width bin. A confidence of 1.0 is in the last."""
    return np.minimum((np.asarray(confidence, float) * check_bins(bins)).astype(np.int64), bins - 1)


def ece(confidence: ArrayLike, correct: ArrayLike, bins: int = 10) -> float:
    """Expected calibration error: over the bins, the sum of their share times |mean confidence - accuracy|.

    Args:
        confidence: The probability given to each answer.
        correct: Whether each answer was right.
        bins: How many, of equal width.

    Returns:
        The error, from 0 to 1.

    Example:
        >>> tk.metrics.ece([0.9, 0.8, 0.6], [True, False, True])
    """
    stated, right = _outcomes(confidence, correct)
    return float(np.abs(np.bincount(bin_of(stated, bins), stated - right)).sum() / len(stated))


def ece_floor(confidence: ArrayLike, correct: ArrayLike, bins: int = 10) -> NoiseFloor:
    """What chance alone gives at this sample size: outcomes are drawn, independently, from the stated confidences."""
    stated, right = _outcomes(confidence, correct)
    place, random = np.unique(bin_of(stated, bins), return_inverse=True)[1], np.random.default_rng(0)
    gaps = (np.bincount(place, stated - (random.random(len(stated)) < stated)) for _ in range(DRAWS))
    drawn = np.array([np.abs(gap).sum() for gap in gaps]) / len(stated)
    reached = (drawn >= ece(stated, right, bins) - 1e-12).sum()
    return NoiseFloor(float(drawn.mean()), float(np.quantile(drawn, 0.95)), float((1 + reached) / (1 + DRAWS)))


def fit_temperature(logits: Iterable[ArrayLike], labels: ArrayLike) -> float:
    """The T at which softmax(logits / T) gives the labels the lowest negative log-likelihood, held near 1 by a prior.

    From 1 to 2 it is the plain maximum-likelihood fit. Outside, it moves only as far as the examples give reason to, so
    a few that happen to be all right do not make the model certain.

    Args:
        logits: A row for each question. Rows may differ in length.
        labels: The index of each row's right option.

    Returns:
        The temperature. It warns where the examples alone give no best one between e^-5 and e^5.

    Example:
        >>> tk.metrics.fit_temperature([[2, 0], [2, 0], [0, 2]], [0, 1, 1])
    """
    from scipy.optimize import brentq

    scores, right = _scores(logits, labels)
    gaps = scores - scores[np.arange(len(right)), right, None]
    finite = np.where(np.isfinite(gaps), gaps, 0)
    if not finite.any():
        return 1.0  # every option is tied, so no temperature changes anything

    def slope(log_t: float) -> float:
        """Of the loss, which is convex in 1/T, by 1/T. The sign survives where the loss is flat in floating point."""
        return float((softmax(gaps / math.exp(log_t), axis=1) * finite).sum())

    def held(log_t: float) -> float:
        return slope(log_t) - math.exp(log_t) * float(_prior(np.array(log_t))[1])

    ends = held(-LIMIT), held(LIMIT)
    log_t = LIMIT if ends[1] >= 0 else -LIMIT if ends[0] <= 0 else brentq(held, -LIMIT, LIMIT, xtol=1e-12)
    if (agree := slope(-LIMIT) <= 0) or slope(LIMIT) >= 0:
        cause = "the labels nearly always agree with the model" if agree else "the scores say nothing for the labels"
        warnings.warn(
            f"these examples give no best temperature, since {cause}; the fit hit its limit, which the prior sets at "
            f"T = {math.exp(log_t):.3g}. Fit on more of them",
            stacklevel=2,
        )
    return math.exp(log_t)


def _prior(log_t: Floats) -> tuple[float, Floats]:
    """What it adds to the summed loss, and the slopes of that."""
    beyond = log_t - np.clip(log_t, *FREE)
    slopes = beyond / np.where(beyond < 0, *SPREAD) ** 2
    return float((beyond * slopes).sum() / 2), slopes


def fit_bias(
    logits: Sequence[ArrayLike], labels: ArrayLike, options: Sequence[Sequence[int]], groups: ArrayLike
) -> tuple[Floats, Floats]:
    """A temperature for each group of rows and a bias for each option, for softmax(logits / T + bias).

    `options` numbers each row's options, and `groups` each row's group, from 0. The biases have a normal prior, whose
    spread is the one that makes the labels likeliest (by Laplace's approximation): none, where they show no bias.
    """
    from scipy.optimize import minimize

    scores, right = _scores(logits, labels)
    offered, group, rows = np.isfinite(scores), np.asarray(groups, int), np.arange(len(right))
    scores, slots = np.where(offered, scores, 0), np.zeros(scores.shape, int)
    for row, numbers in zip(slots, options, strict=True):
        row[: len(numbers)] = numbers
    count, size = group.max() + 1, slots.max() + 1

    def loss(values: Floats, spread: float) -> tuple[float, Floats]:
        """`values` are each ln T, and then each bias in units of the spread."""
        scaled, units = scores * np.exp(-values[group, None]), values[count:]
        logs = log_softmax(np.where(offered, scaled + spread * units[slots], -np.inf), axis=1)
        excess, (held, pull) = np.exp(logs), _prior(values[:count])
        excess[rows, right] -= 1
        by_group, by_option = np.bincount(group, (excess * scaled).sum(1)), np.bincount(slots.ravel(), excess.ravel())
        slopes = np.concatenate([pull - by_group, spread * by_option + units])
        return held - logs[rows, right].sum() + units @ units / 2, slopes

    def fitted(spread: float) -> tuple[float, Floats, Floats]:
        bounds = [(-LIMIT, LIMIT)] * count + [(None, None)] * size
        best = minimize(loss, np.zeros(count + size), (spread,), jac=True, bounds=bounds, tol=1e-12)
        temperatures, bias = np.exp(best.x[:count]), spread * best.x[count:]
        chances = softmax(np.where(offered, scores / temperatures[group, None] + bias[slots], -np.inf), axis=1)
        curvature = np.bincount(slots.ravel(), (chances * (1 - chances)).ravel())
        evidence = best.fun + np.log1p(spread**2 * curvature).sum() / 2
        return evidence + spread, temperatures, bias  # the spread has an exponential prior

    return min(map(fitted, BIAS_SPREADS), key=lambda fit: fit[0])[1:]


def _outcomes(confidence: ArrayLike, correct: ArrayLike) -> tuple[Floats, Floats]:
    fault = InputError("the calibration error needs two lists of one length: confidences and outcomes, from 0 to 1")
    try:
        both = np.array([confidence, correct], float)
    except (TypeError, ValueError):
        raise fault from None
    if both.ndim != 2 or not both.size or not ((both >= 0) & (both <= 1)).all():
        raise fault
    return both[0], both[1]


def _scores(logits: Iterable[ArrayLike], labels: ArrayLike) -> tuple[Floats, NDArray[np.int64]]:
    """The rows, padded with minus infinity, and their labels."""
    try:
        rows = [np.asarray(row, float) for row in (np.asarray(logits) if hasattr(logits, "columns") else logits)]
        right = np.asarray(labels, float)
    except (TypeError, ValueError):
        raise InputError("logits must be rows of numbers, and labels the index of each row's right option") from None
    if not rows or right.shape != (len(rows),):
        raise InputError(f"the fit needs a label for each row of logits, not {right.size} for {len(rows)}")
    scores = np.full((len(rows), max(row.size for row in rows)), -np.inf)
    for index, (row, label) in enumerate(zip(rows, right, strict=True)):
        if row.ndim != 1 or len(row) < 2:
            raise InputError(f"row {index} of the logits needs a number for each of at least two options")
        if not label.is_integer() or not 0 <= label < len(row):
            raise InputError(f"row {index}: the label {label:g} is not an index of its {len(row)} options")
        if not (row < np.inf).all() or row[int(label)] == -np.inf:
            raise InputError(f"row {index} of the logits holds a value that is not finite")
        scores[index, : len(row)] = row
    return scores, right.astype(np.int64)
