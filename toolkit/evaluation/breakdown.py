"""One evaluation, group by group, with the groups' macro average."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from toolkit.core.errors import InputError
from toolkit.core.records import Json
from toolkit.evaluation.result import EvalRun
from toolkit.runs.breakdown import Grouped

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Breakdown(Grouped):
    """The rows of an evaluation. Its provenance has `by`: the metadata's `column`, and the `metric`."""

    kind = "eval-breakdown"

    def __init__(self, rows: pd.DataFrame, provenance: Json, tables: Mapping[str, pd.DataFrame] | None = None) -> None:
        super().__init__(rows, provenance, tables)
        self.whole = EvalRun(rows, provenance)
        self.model, self.dataset, self.column = self.whole.model, self.whole.dataset, provenance["by"]["column"]
        self._metric = self.whole.metric(provenance["by"]["metric"])
        known = [*dict.fromkeys([*(key for about in rows["metadata"] for key in about), "gold"])]
        if self.column not in known:
            raise InputError(f"{self.dataset} has no column {self.column!r}; it has {', '.join(map(str, known))}")

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw each group's value with its interval, above the macro average.

        Args:
            ax: Your own axes to draw on.

        Returns:
            The figure.

        Example:
            >>> run.by("subject").plot()
        """
        from toolkit.evaluation.plots import plot_groups

        return plot_groups(pd.DataFrame(self._lines), self.column, ax)

    def _cells(self) -> list[object]:
        usual = self.rows["gold"] if self.column == "gold" else [None] * len(self.rows)
        return [about.get(self.column, other) for about, other in zip(self.rows["metadata"], usual, strict=True)]
