"""The macro average: groups of questions, such as tasks or subjects, weigh the same. Knows no task."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from toolkit.metrics.change import LEVEL, Values
from toolkit.metrics.metric import Estimate
from toolkit.metrics.proportions import Interval, normal_quantile


class Group(NamedTuple):
    """A metric's `questions` in one group, and its estimate from them."""

    questions: pd.DataFrame
    estimate: Estimate

    @property
    def values(self) -> Values:
        return self.questions["value"].to_numpy(float)

    @property
    def is_mean(self) -> bool:
        """Whether the estimate is the plain mean of the questions' values, as a perplexity or an ECE is not."""
        plain = bool(self.estimate.n) and "label" not in self.questions  # a corrected mean may equal it by chance
        return plain and math.isclose(self.values.mean(), self.estimate.value, abs_tol=1e-12)

    @property
    def is_bounded(self) -> bool:
        """Whether every question's value is from 0 to 1."""
        return bool((np.abs(self.values - 0.5) <= 0.5).all())

    @property
    def is_share(self) -> bool:
        return self.is_mean and self.is_bounded


def macro_average(groups: Sequence[Group]) -> Estimate:
    """The groups are fixed, and their questions independent. If one has no value, neither has the average."""
    if len(groups) == 1:
        return groups[0].estimate
    values, lows, highs, n, questions = np.array([group.estimate for group in groups]).T
    value = values.mean()
    if all(group.is_share for group in groups):
        low, high = _adjusted_wald([group.values for group in groups])
        low, high = min(low, value), max(high, value)
    else:  # Zou and Donner: each side's variance is recovered from the groups' own intervals
        low, high = (
            value + sign * math.hypot(*(ends - values)) / len(groups) for sign, ends in [(-1, lows), (1, highs)]
        )
    return Estimate(float(value), float(low), float(high), int(n.sum()), int(questions.sum()))


def _adjusted_wald(groups: Sequence[Values]) -> Interval:
    """Price and Bonett's interval, in which the groups share out two more 0s and two more 1s.

    Its variances are made unbiased here, or many small groups would seem surer than they are.
    """
    sizes, sums, squares = np.array([(len(values), values.sum(), (values**2).sum()) for values in groups]).T
    added = 2 / len(groups)
    means = (sums + added) / (sizes + 2 * added)
    spreads = (squares + added) / (sizes + 2 * added) - means**2
    variance = np.where(sizes > 1, spreads / (sizes + 2 * added - 1), 0.25).sum()  # one question shows no spread
    half = normal_quantile(LEVEL) * math.sqrt(min(variance, (0.25 / sizes).sum())) / len(groups)
    return Interval(max(0.0, means.mean() - half), min(1.0, means.mean() + half))


def weighted(groups: Sequence[pd.DataFrame], sizes: Sequence[int]) -> pd.DataFrame:
    """The groups' `questions` as one set, whose paired test is that of the macro average.

    `sizes` are the groups' full numbers of questions, and must be the same for both sides of the test.
    """
    scaled = [own.assign(value=own["value"] * (min(sizes) / size)) for own, size in zip(groups, sizes, strict=True)]
    return pd.concat([own.set_axis(f"{at}/" + own.index.astype(str)) for at, own in enumerate(scaled)])
