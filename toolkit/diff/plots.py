"""The diff workflow's figures."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from toolkit.core.records import Json
from toolkit.diff.summary import in_points
from toolkit.paper.marks import legend_below
from toolkit.paper.style import INK, canvas, figure_of, model_looks, short_names

BAND = "#E3E3E3"
POINTS = "Change (points)"
MOST_LABELS = 50  # layers that are labelled one by one
WORDS = {"kl": "KL", "ece": "ECE"}


def plot_forest(summary: pd.DataFrame, base: str, candidates: Sequence[str], ax: Axes | None) -> Figure:
    """A panel for each unit, so that an axis is never read against another's zero."""
    units = pd.Series([_unit(line) for line in summary.to_dict("records")], summary.index, dtype="str")
    panels = dict(list(summary.groupby(units, sort=False)))
    rows = max(2.3, len(candidates) + 0.8)  # the height of one metric, in lines
    counts = [lines["metric"].nunique() for lines in panels.values()]
    names = short_names([base, *candidates], width=30)
    legend = sum(name.count("\n") + 1.2 for name in names)
    height = 0.4 + 0.125 * (rows * max(1, sum(counts)) + legend) + 0.45 * max(1, len(panels))
    with canvas(ax, summary, height=height) as ax:
        if summary.empty:
            return message(ax, "Nothing was measured.")
        looks, axes = model_looks(candidates), _stacked(ax, counts)
        for panel, (unit, lines) in zip(axes, panels.items(), strict=True):
            with canvas(panel, summary if panel is ax else pd.DataFrame(), height=0):
                _intervals(panel, lines, 100 if unit == POINTS else 1, rows, candidates)
                panel.set_xlabel(unit)
        shown = names[1:] if len(candidates) > 1 else []
        handles = [Line2D([], [], markersize=4, linewidth=1.1, **looks[label]) for label in candidates]
        title = f"against {names[0]}" if shown else f"{names[1]}\nagainst {names[0]}"
        legend_below(axes[-1], handles[: len(shown)], shown, title=title)
        return figure_of(ax)


def plot_weights(tensors: pd.DataFrame, label: str, why_none: str, ax: Axes | None) -> Figure:
    """A module's tensors are pooled."""
    kept = tensors.dropna(subset="norm")
    squares = (kept[["norm", "change"]] ** 2).groupby([kept["module"], kept["layer"]], sort=False, dropna=False).sum()
    ratios = np.sqrt(squares["change"] / squares["norm"]).where(squares["change"] > 0, 0.0)
    numbers = ratios.rename("relative_change").reset_index().sort_values("layer", kind="stable")
    unlike = "No tensor has the same name and shape in both models."
    why = (unlike if len(tensors) else why_none) if numbers.empty else None
    most = 100 * ratios[np.isfinite(ratios)].to_numpy().max(initial=0) or 1
    look: Json = {"cmap": "viridis", "vmin": 0, "vmax": most}
    return layer_map(numbers, "relative_change", label, "Relative change (%)", why, ax, look)


def layer_map(
    numbers: pd.DataFrame, column: str, label: str, scale: str, why_none: str | None, ax: Axes | None, look: Json
) -> Figure:
    """A column in percent, with a labelled row for each layer and a column for each module. A module that is in no
    layer, such as the embeddings, gets a whole row. With `figures` in the `look`, cells from that size show theirs."""
    import seaborn as sns

    inside, outside = numbers[numbers["layer"].notna()], numbers[numbers["layer"].isna()]
    modules = list(inside["module"].unique()) or [""]
    grid = inside.pivot(index="layer", columns="module", values=column).reindex(columns=modules)
    whole = pd.DataFrame({name: outside.set_index("module")[column] for name in modules})
    step = len(grid) // MOST_LABELS + 1  # in a model too deep for a page, a layer is at most this far from a label
    labels = [*(str(layer) * (at % step == 0) for at, layer in enumerate(grid.index)), *map(_tail, whole.index)]
    layers, grid = len(grid), 100 * pd.concat([grid, whole.loc[whole.index.repeat(step)]]).astype(float)
    height = 0.6 + 0.06 * max(len(_tail(name)) for name in modules) + max(1.2, 0.12 * len(grid) / step)
    with canvas(ax, numbers.assign(model=label), height=height) as ax:
        if why_none:
            return message(ax, why_none)
        look = {"linewidths": 0.3, "xticklabels": False, "yticklabels": False} | look
        if (least := look.pop("figures", None)) and step == 1:
            figures = grid.map(lambda value: f"{value:.0f}".replace("-", "−") * (abs(value) >= least))
            figures.iloc[layers:, [at for at in range(len(modules)) if at != len(modules) // 2]] = ""
            look |= {"annot": figures, "fmt": "", "annot_kws": {"fontsize": 7}}
        sns.heatmap(grid.clip(look["vmin"], look["vmax"]), ax=ax, cbar_kws={"label": scale, "aspect": 30}, **look)
        places = [*(np.arange(layers) + 0.5), *(layers + step * (np.arange(len(whole)) + 0.5))]
        ax.set_yticks(places, labels, fontsize=7, parse_math=False)
        ax.set_xticks(np.arange(len(modules)) + 0.5, map(_tail, modules), rotation=90, fontsize=7, parse_math=False)
        ax.axhline(layers, color="white", linewidth=2)
        ax.set(xlabel="", ylabel="Layer")
        ax.tick_params(length=2, width=0.4)
        ax.set_title(short_names([label], width=26)[0], loc="right")
        return figure_of(ax)


def plot_layers(layers: pd.DataFrame, base: str, candidates: Sequence[str], why_none: str, ax: Axes | None) -> Figure:
    labels = list(layers["model"].unique())
    names = short_names([base, *labels], width=30)
    with canvas(ax, layers, height=2.3 + 0.15 * sum(name.count("\n") + 1 for name in names)) as ax:
        if layers.empty:
            return message(ax, why_none)
        looks = model_looks(candidates)
        kinds: Json = {"cka": {"linestyle": "-"}, "cosine": {"linestyle": ":", "markerfacecolor": "white"}}
        for label, rows in layers.groupby("model", sort=False):
            for column, style in kinds.items():
                ax.plot(rows["layer"], rows[column], markersize=3, linewidth=1, **style, **looks[label])
        span = max(1 - layers[["cka", "cosine"]].min(axis=None), 1e-4)
        ax.set(xlabel="Layer (−1 is the embeddings)", ylabel="Similarity", ylim=(1 - 1.08 * span, 1 + 0.05 * span))
        ax.ticklabel_format(axis="y", useOffset=False)
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        ax.set_xticks(layers["layer"].unique(), minor=True)
        ax.grid(axis="y")
        handles = [Line2D([], [], markersize=3, linestyle="", **looks[label]) for label in labels]
        handles += [Line2D([], [], color=INK, linewidth=1, linestyle=style["linestyle"]) for style in kinds.values()]
        legend_below(ax, handles, [*names[1:], "CKA", "cosine"], title=f"against {names[0]}")
        return figure_of(ax)


def _unit(line: Json) -> str:
    if line["test"] == "log t":
        return "KL (nats a token)"
    return POINTS if in_points(line) else f"Change in {_metric_label(line['metric'])}"


def _stacked(ax: Axes, heights: Sequence[int]) -> list[Axes]:
    """These axes and more below them, all in the room that they had."""
    if len(heights) == 1:
        return [ax]
    figure, (left, bottom, right, top) = ax.figure, ax.get_position().extents
    room = ax.get_subplotspec() or figure.add_gridspec(left=left, bottom=bottom, right=right, top=top)[0]
    grid = room.subgridspec(
        len(heights), 1, height_ratios=heights, hspace=None if figure_of(ax).get_layout_engine() else 1
    )
    ax.set_subplotspec(grid[0])
    return [ax, *(figure.add_subplot(grid[place]) for place in range(1, len(heights)))]


def _intervals(ax: Axes, lines: pd.DataFrame, scale: float, rows: float, candidates: Sequence[str]) -> None:
    """A dot, an interval and a verdict for each line, over its margin. An interval with no end runs to the edge."""
    looks = model_looks(candidates)
    places = {metric: (at + 0.5) * rows for at, metric in enumerate(lines["metric"].unique())}
    ends = scale * lines[["ci_low", "ci_high", "delta", "margin"]].replace(np.inf, np.nan)
    signed = (lines["test"] != "log t").any()
    low, high = min(ends.min(axis=None), -ends["margin"].max()) if signed else 0, ends.max(axis=None)
    room = 0.06 * (high - low)
    for metric, margin in lines.groupby("metric")["margin"].first().items():
        band = places[metric] - rows / 2, places[metric] + rows / 2
        ax.fill_betweenx(band, -scale * margin * signed, scale * margin, color=BAND, linewidth=0)
        ax.plot([0, 0], band, color=INK, linewidth=0.5, solid_capstyle="butt")
    for line in lines.itertuples():
        look, y = looks[line.model], places[line.metric] + candidates.index(line.model) - (len(candidates) - 1) / 2
        interval = scale * line.ci_low, min(scale * line.ci_high, high + room)
        ax.plot(interval, [y, y], color=look["color"], linewidth=1.1)
        ax.plot(scale * line.delta, y, markersize=4, **look)
        weight = "bold" if line.verdict in ("better", "worse", "changed") else "normal"
        beside: Json = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
        ax.annotate(line.verdict, (1, y), (4, 0), va="center", fontsize=7.5, weight=weight, **beside)
    ax.set_yticks(list(places.values()), map(_metric_label, places), parse_math=False)
    ax.set(xlim=(low - room, high + room), ylim=(len(places) * rows, 0))
    ax.tick_params(axis="y", length=0)
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], min_n_ticks=2))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}".replace("-", "−")))


def _metric_label(metric: str) -> str:
    words = " ".join(WORDS.get(word, word) for word in metric.split("_"))
    return textwrap.fill(words, max(15, len(words) // 2 + 4), max_lines=2, placeholder="…")


def _tail(name: str) -> str:
    return name if len(name) <= 24 else f"…{name[-23:]}"


def message(ax: Axes, text: str) -> Figure:
    ax.text(0.5, 0.5, textwrap.fill(text, 44), ha="center", va="center", transform=ax.transAxes)
    ax.set_axis_off()
    return figure_of(ax)
