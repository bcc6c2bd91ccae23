"""A run, group by group, with the groups' macro average. Knows no workflow."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property
from numbers import Real

import pandas as pd

from toolkit.core.notes import Note
from toolkit.metrics.average import Group, macro_average
from toolkit.metrics.metric import Estimate, MetricSpec
from toolkit.metrics.standard import label
from toolkit.runs.result import Run
from toolkit.runs.rows import Row, status_counts
from toolkit.runs.wording import as_cell, average_words, counted, failure_marks, in_figures, marked

MACRO, NO_GROUP = "macro average", "(none)"


class Grouped(Run):
    """The rows of the run `whole`, by the `column` that puts each question in one group."""

    whole: Run
    model: str
    dataset: str
    column: str
    _metric: MetricSpec

    @abstractmethod
    def _cells(self) -> Iterable[object]:
        """Each row's value of the column."""

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each group, and last their macro average. The first column is the metadata's, or else `group`."""
        lines = pd.DataFrame(self._lines)
        return lines if self.column in lines else lines.rename(columns={"group": self.column})

    @property
    def headline(self) -> str:
        *groups, mean = self._lines
        about = f"{self.model} on {self.dataset}, by {self.column}"
        return f"{about}: {counted(len(groups), 'group')}, {MACRO} {in_figures(mean)}"

    @property
    def notes(self) -> list[Note]:
        return self.whole.notes

    def display_table(self) -> pd.DataFrame:
        body = [[line["group"], as_cell(line), line["n"]] for line in self._lines]
        return pd.DataFrame(body, columns=[self.column, f"{label(self._metric.name)} [95% interval]", "n"])

    def methods(self) -> str:
        shares = all(group.is_share for _, group in self._groups.values() if group.estimate.n)
        return f"{self.whole.methods()} We grouped the questions by {self.column}. {average_words('group', shares)}"

    def tidy(self) -> pd.DataFrame:
        return self.summary

    @cached_property
    def _groups(self) -> dict[str, tuple[pd.DataFrame, Group]]:
        """Numbers come in their order, then texts, and last the questions that have no value."""
        rows = self.rows
        names = pd.Series([_name(cell) for cell in self._cells()], rows.index, dtype="str")
        order = pd.DataFrame({"name": names.unique()})
        order = order.assign(last=order["name"] == NO_GROUP, number=pd.to_numeric(order["name"], errors="coerce"))
        parts, found = dict(list(rows.groupby(names))), {}
        for name in order.sort_values(["last", "number", "name"])["name"]:
            questions = self._metric.questions(parts[name])
            found[name] = (
                parts[name],
                Group(questions, self._metric.estimate(questions) if len(questions) else Estimate()),
            )
        return found

    @cached_property
    def _lines(self) -> list[Row]:
        about = {"model": self.model, "dataset": self.dataset, "metric": self._metric.name}
        is_rate = self._metric.is_rate(self.rows)

        def line(name: str, rows: pd.DataFrame, estimate: Estimate, *more: str) -> Row:
            marks = marked(estimate.n, [*failure_marks(rows), *["stopped"] * self.partial, *more])
            numbers = estimate._asdict() | status_counts(rows)
            return {"group": name} | about | numbers | {"is_rate": is_rate, "marks": marks}

        valued = [group for _, group in self._groups.values() if group.estimate.n]
        fewer = [f"{len(valued)} of {len(self._groups)} groups"] * (len(valued) < len(self._groups))
        mean = line(MACRO, self.rows, macro_average(valued) if valued else Estimate(), *fewer)
        return [*(line(name, rows, group.estimate) for name, (rows, group) in self._groups.items()), mean]


def _name(cell: object) -> str:
    if isinstance(cell, list | tuple):
        return ", ".join(map(_name, cell)) or NO_GROUP
    if pd.isna(cell) is True:
        return NO_GROUP
    return (str(cell).removesuffix(".0") if isinstance(cell, Real) else str(cell).strip()) or NO_GROUP
