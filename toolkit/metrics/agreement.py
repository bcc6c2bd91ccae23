"""How far two raters agree beyond chance, from their confusion matrix. Knows neither rater."""

import math

import numpy as np
from numpy.typing import ArrayLike

from toolkit.metrics.change import Values
from toolkit.metrics.proportions import Interval
from toolkit.metrics.resampling import percentile_interval

DRAWS = 4000


def kappa(counts: ArrayLike, *, weighted: bool = False) -> tuple[float, Interval]:
    """Cohen's kappa, `weighted` by the square of the distance. It is NaN if both raters always say one same thing.

    The interval is the middle of its posterior, with a prior of two ratings spread over the cells: Jeffreys's, for two
    categories. Unlike the normal interval and the bootstrap, it keeps its width where the raters never differ.
    """
    table = np.asarray(counts, float)
    distance = np.subtract.outer(*[np.arange(len(table))] * 2) ** 2.0
    costs = distance if weighted else np.sign(distance)

    def of(shares: Values) -> Values:
        by_chance = np.einsum("...i,ij,...j->...", shares.sum(axis=-1), costs, shares.sum(axis=-2))
        with np.errstate(invalid="ignore"):
            return 1 - (costs * shares).sum(axis=(-2, -1)) / by_chance

    if math.isnan(value := float(of(table / table.sum()))):
        return value, Interval(math.nan, math.nan)
    draws = np.random.default_rng(0).dirichlet((table + 2 / table.size).ravel(), DRAWS)
    return value, percentile_interval(value, of(draws.reshape(DRAWS, *table.shape)))
