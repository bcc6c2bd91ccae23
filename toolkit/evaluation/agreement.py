"""A grader against the user's labels of a random sample. Overrides play no part in it."""

from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from toolkit.evaluation.labels import logs_of
from toolkit.evaluation.scales import scale_of
from toolkit.metrics.agreement import kappa
from toolkit.metrics.proportions import wilson
from toolkit.runs import Run, judged
from toolkit.runs.rows import Row
from toolkit.runs.wording import counted, in_figures, labeller_words, model_label, percent, with_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Agreement(Run):
    """The rows of a labelled evaluation. Each question weighs the same, however many of its replies have a label."""

    kind = "eval-agreement"

    @property
    def model(self) -> str:
        return model_label(self.provenance["model"])

    @property
    def dataset(self) -> str:
        return self.provenance["data"]["name"]

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """The `label` and the `grader`'s own verdict, for each reply of the sample that the grader has judged."""
        rows = self.rows.reset_index(drop=True)
        before = {at: cells["status"] for at, cells in logs_of(rows, "graded").items() if "status" in cells}
        rows = rows[rows["status"].where(~rows.index.isin(before), pd.Series(before, dtype="str")) != "cut_off"]
        scores = rows.reindex(columns=["sample_label", "grader_score"]).set_axis(["label", "grader"], axis=1).dropna()
        rows = rows.loc[scores.index]
        if rows.empty:
            return scores
        words = scale_of(self.provenance, self.rows).categories(scores, rows["gold"])
        return words.assign(id=rows["id"], weight=1 / rows.groupby("id")["id"].transform("size"))

    @property
    def confusion(self) -> pd.DataFrame:
        """A row for each `label` and `grader`'s verdict: its `count`, and its share of that label with an interval."""
        cells = self.pairs.groupby(["label", "grader"], observed=False)["weight"].agg(count="size", weight="sum")
        totals = cells.groupby("label", observed=False)["weight"].transform("sum")
        shares = zip(cells["weight"], totals, strict=True)
        ends = pd.DataFrame([wilson(*one) if one[1] else (None, None) for one in shares], cells.index, dtype=float)
        lines = cells.assign(value=cells["weight"] / totals, ci_low=ends.iloc[:, 0], ci_high=ends.iloc[:, 1])
        return lines.drop(columns="weight").reset_index()

    @property
    def summary(self) -> pd.DataFrame:
        """The share of verdicts that equal the label, and Cohen's kappa. On a scale, also quadratically weighted."""
        return pd.DataFrame(self._lines)

    @property
    def headline(self) -> str:
        return f"{self.model} on {self.dataset}: the grader {self.in_words}"

    @property
    def in_words(self) -> str:
        agreed, *kappas = self._lines
        found = [f"{line['metric'].replace('_', ' ')} {_figures(line)}" for line in kappas]
        return f"agreed with {_figures(agreed)} of {counted(agreed['n'], 'label')} ({'; '.join(found)})"

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the confusion matrix, with each verdict's share of its label.

        Args:
            ax: Your own axes to draw on.

        Returns:
            The figure.

        Example:
            >>> run.agreement().plot()
        """
        from toolkit.evaluation.plots import plot_confusion

        title = "\n".join(f"{line['metric'].replace('_', ' ')} {_figures(line)}" for line in self._lines)
        return plot_confusion(self.confusion, title, ax)

    def display_table(self) -> pd.DataFrame:
        body = [[line["metric"].replace("_", " "), _figures(line), line["n"]] for line in self._lines]
        for label, cells in self.confusion.groupby("label", observed=True):
            for cell in cells[cells["value"].notna() & ((cells["count"] > 0) | (len(cells) == 2))].itertuples():
                share = percent(cell.value, cell.ci_low, cell.ci_high)
                body.append([f"labelled {label}, graded {cell.grader}", share, f"{cell.count}/{cells['count'].sum()}"])
        return pd.DataFrame(body, columns=["metric", "value [95% interval]", "n"])

    def footnotes(self) -> list[str]:
        return [f"The sample was {labeller_words(sample_logs(self.rows))}."]

    def _methods(self) -> list[str]:
        sample = sample_words(self.rows, f"replies of {self.model} to {self.dataset}")
        return [sample, *judged.methods(self.provenance, self.rows), self.measured_words()]

    def measured_words(self) -> str:
        left = int(self.rows["sample_label"].count()) - len(self.pairs)
        unjudged = f", leaving out {counted(left, 'reply', 'replies')} that it did not judge" * bool(left)
        return (
            f"The grader {self.in_words}{unjudged}. Agreement has a 95% Wilson interval, and Cohen's kappa a 95% "
            "credible interval under a Dirichlet prior of two observations."
        )

    @cached_property
    def _lines(self) -> list[Row]:
        table = self.pairs.groupby(["label", "grader"], observed=False)["weight"].sum().unstack().to_numpy()
        same, total = table.trace(), table.sum()
        found = {"agreement": (same / total, wilson(min(same, total), total)), "kappa": kappa(table)}
        found |= {"weighted_kappa": kappa(table, weighted=True)} if len(table) > 2 else {}
        sizes = {"n": len(self.pairs), "questions": self.pairs["id"].nunique()}
        return [
            {"model": self.model, "dataset": self.dataset, "metric": name, "value": float(value)}
            | {"ci_low": low, "ci_high": high, **sizes, "is_rate": name == "agreement"}
            for name, (value, (low, high)) in found.items()
        ]


def sample_logs(rows: pd.DataFrame) -> list[Row]:
    counts = rows["sample_label"].notna().to_numpy() if "label_log" in rows else []
    return [log for at, log in logs_of(rows, "label").items() if counts[at]]


def sample_words(rows: pd.DataFrame, replies: str = "replies") -> str:
    logs, questions = sample_logs(rows), rows.loc[rows["sample_label"].notna(), "id"].nunique()
    blind = sum(log["use"] == "blind" for log in logs)
    hidden = f", {f'{blind:,} of them ' * (blind < len(logs))}with the grader's verdicts hidden" * bool(blind)
    clustered = f", on {counted(questions, 'question')}," * (questions < len(logs))
    return f"A random sample of {len(logs):,} of the {replies}{clustered} was {labeller_words(logs)}{hidden}."


def _figures(line: Row) -> str:
    if line["is_rate"]:
        return in_figures(line)
    return with_interval(line["value"], line["ci_low"], line["ci_high"], ".2f").replace("not measured", "undefined")
