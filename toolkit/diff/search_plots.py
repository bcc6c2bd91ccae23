"""The figures of `locate` and `scan`. Each takes a reason to show in its place, if there is nothing to draw."""

from collections.abc import Sequence

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from toolkit.diff.plots import layer_map, message
from toolkit.paper.marks import legend_below
from toolkit.paper.style import GREY, canvas, figure_of, model_look, short_names

PLAIN = FuncFormatter(lambda value, _: f"{value:g}")
LEAST_RATIO = 0.1  # smaller ones are drawn at it, since a log scale has no 0


def plot_shares(rows: pd.DataFrame, label: str, why_none: str | None, ax: Axes | None) -> Figure:
    """Red undoes the change and blue adds to it. A part that is the same in both is blank."""
    numbers = rows.astype({"layer": "Int64"}).assign(undone=rows["undone"].where(rows["differs"]))
    numbers = numbers.sort_values(["layer", "module"])
    least, most = 100 * rows["undone"].clip(-1, 1).agg(["min", "max"]).fillna(0)
    least, most = min(least, 0), max(most, 1)
    span = max(most, -least)
    colours = sns.color_palette("vlag", 201)[round(100 + 100 * least / span) : round(101 + 100 * most / span)]
    look = {"cmap": colours, "vmin": least, "vmax": most, "figures": 1, "linecolor": "#dddddd"}
    return layer_map(numbers, "undone", label, "Change undone (%)", why_none, ax, look)


def plot_curve(curve: pd.DataFrame, enough: float, label: str, why_none: str | None, ax: Axes | None) -> Figure:
    with canvas(ax, curve, height=2.3) as ax:
        if why_none or curve.empty:
            return message(ax, why_none or "No parts were restored together.")
        share, low, high = (100 * curve[name] for name in ("share", "ci_low", "ci_high"))
        look = {"markersize": 3.5, "capsize": 2, "linewidth": 1, **model_look(label)}
        ax.errorbar(curve["k"], share, [share - low, high - share], **look)
        ax.axhline(100 * enough, color=GREY, linewidth=0.7, linestyle="--")
        ax.set(xscale="log", xlim=(0.85, 1.15 * max(2, curve["k"].max())), ylim=(-3, 103))
        ax.set(xlabel="Top parts restored together", ylabel="Change undone (%)")
        ax.xaxis.set(major_locator=LogLocator(2), major_formatter=PLAIN, minor_locator=NullLocator())
        ax.grid(axis="y")
        ax.set_title(short_names([label], width=26)[0], loc="right")
        return figure_of(ax)


def plot_suspects(
    contexts: pd.DataFrame, names: Sequence[str], threshold: float, label: str, why_none: str | None, ax: Axes | None
) -> Figure:
    """A dot for each context of each suspect."""
    count = contexts["row"].max() + 1 if len(contexts) else 1
    with canvas(ax, contexts, height=1.4 + 0.17 * max(count, 3)) as ax:
        if why_none:
            return message(ax, why_none)
        for chat, kind, face, shift in [(True, "message", None, -0.12), (False, "plain text", "white", 0.12)]:
            own = contexts[contexts["chat"] == chat]
            look = {"linestyle": "", "markersize": 3.5, "markerfacecolor": face, "label": kind, **model_look(label)}
            ax.plot(own["ratio"].clip(lower=LEAST_RATIO), own["row"] + shift, **look)
        ax.axvline(threshold, color=GREY, linewidth=0.7, linestyle="--", label="threshold")
        ax.set(xscale="log", xlim=(0.7 * LEAST_RATIO, 2 * max(threshold, contexts["ratio"].max())))
        ax.set(xlabel="KL over that of ordinary words", ylim=(count - 0.5, -0.5))
        ax.set_yticks(range(count), names[:count], parse_math=False)
        ax.xaxis.set(major_locator=LogLocator(numticks=6), major_formatter=PLAIN, minor_locator=NullLocator())
        ax.grid(axis="y")
        legend_below(ax, ncols=2)
        ax.set_title(short_names([label], width=26)[0], loc="right")
        return figure_of(ax)
