"""The figures of judging in pairs, from lines of a summary. Knows no result."""

import textwrap
from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from toolkit.paper.marks import estimates
from toolkit.paper.style import GREY, canvas, figure_of, model_look, model_looks, short_names


def plot_win_rate(summary: pd.DataFrame, judge: str, footnotes: Sequence[str], ax: Axes | None) -> Figure:
    """The judge's own metrics are grey. The line at a half is no preference."""
    b, a = short_names(summary.loc[0, ["model", "against"]], width=32)
    title = "\n".join([b, f"against {a}", *_wrapped(footnotes)])
    with canvas(ax, summary, height=0.9 + 0.14 * title.count("\n") + 0.29 * len(summary)) as ax:
        ax.set_xlim(0, 1)
        looks = [model_look(name) if name else {"color": GREY, "marker": "o"} for name in summary["model"]]
        estimates(ax, _marked(summary, "not measured"), summary["label"].tolist(), looks)
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.axvline(0.5, color=GREY, linewidth=0.6, linestyle=":", zorder=1)
        ax.set_title(title, loc="right")
        ax.set_xlabel(f"Judged by\n{short_names([judge], width=24)[0]}")
        return figure_of(ax)


def plot_ratings(summary: pd.DataFrame, judge: str, footnotes: Sequence[str], ax: Axes | None) -> Figure:
    lines, title = summary[summary["metric"] == "rating"], _wrapped(footnotes)
    names = short_names(lines["model"], width=20)
    depth = 0.14 * max(2.2, *(name.count("\n") + 1.2 for name in names))
    with canvas(ax, summary, height=0.9 + 0.14 * len(title) + depth * len(lines)) as ax:
        reach = 1.15 * max(0.1, lines[["value", "ci_low", "ci_high"]].abs().fillna(0).max(axis=None))
        ax.set_xlim(-reach, reach)
        looks = model_looks(lines["model"])
        estimates(ax, _marked(lines, "not rated"), names, [looks[name] for name in lines["model"]], "+z.2f")
        for text in ax.texts:
            text.set(horizontalalignment="center", text=text.get_text().replace("-", "−"))
        ax.set_title("\n".join(title), loc="right")
        ax.set_xlabel(f"Bradley-Terry rating\n(log-odds), judged by\n{short_names([judge], width=24)[0]}")
        return figure_of(ax)


def _marked(lines: pd.DataFrame, words: str) -> pd.DataFrame:
    return lines.assign(marks=[words * missing for missing in lines["value"].isna()])


def _wrapped(footnotes: Sequence[str]) -> list[str]:
    return textwrap.wrap(" ".join(footnotes), 40)
