"""A long-context run, by groups of its questions."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from toolkit.core.errors import InputError
from toolkit.core.records import Json
from toolkit.metrics.standard import ACCURACY
from toolkit.runs.breakdown import Grouped
from toolkit.tail.result import TailRun

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLUMNS = ("kind", "document", "gold")


class TailBreakdown(Grouped):
    """The rows and controls of a run. Its provenance has `by`, the column."""

    kind = "tail-breakdown"

    def __init__(self, rows: pd.DataFrame, provenance: Json, tables: Mapping[str, pd.DataFrame] | None = None) -> None:
        if provenance["by"] not in COLUMNS:
            known = f"{', '.join(COLUMNS)}; the summary has lengths and depths"
            raise InputError(f"a long-context run does not break down by {provenance['by']!r}, but by {known}")
        super().__init__(rows, provenance, tables)
        self.whole = whole = TailRun(rows, provenance, tables)
        self.model, self.dataset, self.column, self._metric = whole.model, "the grid", provenance["by"], ACCURACY

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw each group's accuracy with its interval, above the macro average.

        Args:
            ax: Your own axes to draw on.

        Returns:
            The figure.

        Example:
            >>> run.by("kind").plot()
        """
        from toolkit.tail.plots import plot_groups

        return plot_groups(pd.DataFrame(self._lines), self.column, ax)

    def _cells(self) -> pd.Series:
        return self.rows[self.column]
