"""The share of a total that something undoes. Knows nothing of what was summed."""

import math
from collections.abc import Sequence

import pandas as pd

from toolkit.metrics.pooled import Pool
from toolkit.metrics.proportions import Interval


def share_undone(before: Sequence[float], after: Sequence[float]) -> tuple[float, Interval]:
    """1 - sum(after) / sum(before), below 0 where things got worse, with its jackknife t interval over the units."""
    parts = [[old - new, old] for old, new in zip(before, after, strict=True)]
    pool = Pool("ratio", "", pd.DataFrame({"parts": parts}))
    pool.least, pool.most = -math.inf, math.inf
    value, interval = pool.estimate()
    return value, interval if len(before) > 1 else Interval(-math.inf, math.inf)
