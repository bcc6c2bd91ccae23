"""The decision workflow's figures, from tables. Knows no result."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from toolkit.core.errors import InputError
from toolkit.core.records import Json
from toolkit.decisions import curves, metrics
from toolkit.decisions.scaling import Guarantee
from toolkit.metrics.clustered import Clustered
from toolkit.paper.marks import estimates, legend_below
from toolkit.paper.style import GREY, INK, PALETTE, canvas, figure_of, model_look, model_looks, short_names

OTHER = {"color": GREY, "marker": "o", "markerfacecolor": "white"}  # what the model is compared with
MOST_COUNTS = 20  # bins whose counts fit as text
MOST_CELLS = 20  # options that a matrix has room for
MOST_PAIRS = 10
CONTROLS = {"accuracy": "model", "control_accuracy": "wrong state", "majority_accuracy": "commonest\nlabel"}


def plot_reliability(model: str, series: Mapping[str, pd.DataFrame], bins: int, ax: Axes | None) -> Figure:
    error, floor = metrics.calibration_error(bins), metrics.floor(bins)
    tables = {name: curves.reliability(error.questions(rows), bins) for name, rows in series.items()}
    numbers = pd.concat([table.assign(series=name) for name, table in tables.items()], ignore_index=True)
    with canvas(ax, numbers, height=3.1) as ax:
        ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.7, linestyle="--")
        upright = bins <= 10 and numbers["n"].max() < 1000
        line = 0.065 if upright else 0.045 * len(str(numbers["n"].max()))  # the height of a row of counts
        for at, (name, table) in enumerate(tables.items()):
            look = model_look(model) if at == len(tables) - 1 else OTHER
            rows, colour = series[name], look["color"]
            label = f"{name}: ECE {error.value(rows):.3f} (noise {floor.measure(rows).value:.3f})"
            spread = np.maximum([table["accuracy"] - table["ci_low"], table["ci_high"] - table["accuracy"]], 0)
            bars: Json = {
                "linestyle": "none",
                "markersize": 4,
                "capsize": 1.8,
                "elinewidth": 0.9,
                "clip_on": False,
            }
            ax.errorbar(table["top"], table["accuracy"], spread, label=label, **bars, **look)
            if bins > MOST_COUNTS:
                ax.bar(table["low"], table["n"] / len(rows), 1 / bins, align="edge", color=colour, alpha=0.25)
                continue
            for row in table.itertuples():
                place = (row.low + row.high) / 2, 1.02 + line * (len(tables) - at - 0.5)
                ax.text(
                    *place, str(row.n), color=colour, fontsize=7, ha="center", va="center", rotation=90 * (not upright)
                )
        counted = bins <= MOST_COUNTS
        ax.set_title("Questions in each bin" if counted else "Bars: share of questions in each bin", loc="left")
        ax.set(xlim=(0, 1), ylim=(0, 1.03 + line * len(tables) * counted), yticks=np.linspace(0, 1, 6))
        ax.set(xlabel="Probability given to the answer", ylabel="Share of answers right")
        ax.spines["left"].set_bounds(0, 1)
        _percents(ax.xaxis, ax.yaxis)
        legend_below(ax, handlelength=1)
        return figure_of(ax)


def plot_risk(model: str, rows: pd.DataFrame, promise: Guarantee | None, ax: Axes | None) -> Figure:
    curve, colour = curves.risk_coverage(rows), model_look(model)["color"]
    with canvas(ax, curve, height=2.6) as ax:
        ax.fill_between(curve["coverage"], curve["ci_low"], curve["ci_high"], color=colour, alpha=0.18, linewidth=0)
        look: Json = {"color": colour, "linewidth": 1.2, "marker": "o" * (len(curve) == 1), "clip_on": False}
        ax.plot(curve["coverage"], curve["risk"], label="error rate, with its 95% interval", **look)
        if promise:
            target = f"target of {promise.error_rate:.3g}" + ", met by no threshold" * (promise.threshold is None)
            ax.axhline(promise.error_rate, color=GREY, linewidth=0.8, linestyle="--", label=target)
            if promise.threshold is not None and len(kept := rows[rows["top"] >= promise.threshold]):
                point, label = (len(kept) / len(rows), 1 - kept["correct"].mean()), f"threshold {promise.threshold:.3g}"
                ax.plot(*point, "s", color=INK, markersize=5, clip_on=False, label=label)
        ax.set(xlim=(0, 1), ylim=(0, None), xlabel="Coverage: share acted on, surest first", ylabel="Risk: share wrong")
        _percents(ax.xaxis, ax.yaxis)
        ax.grid()
        legend_below(ax)
        return figure_of(ax)


def plot_control(summary: pd.DataFrame, ax: Axes | None) -> Figure:
    table = summary[summary["metric"].isin(list(CONTROLS))].reset_index(drop=True)
    with canvas(ax, table, height=0.6 + 0.36 * len(table)) as ax:
        ax.set(xlim=(0, 1), xlabel=f"Accuracy on {table['n'].iloc[0]} questions")
        looks = [model_look(table["model"][0]), *[OTHER] * (len(table) - 1)]
        estimates(ax, table, table["metric"].map(CONTROLS).tolist(), looks)
        _percents(ax.xaxis)
        return figure_of(ax)


def plot_comparison(models: Sequence[str], panels: Mapping[Clustered, pd.DataFrame], ax: Axes | None) -> Figure:
    """Panels share the runs' names, so at a column's width each is narrow and has few ticks."""
    tables = list(panels.values())
    looks = [*map(model_looks(models).__getitem__, models)]
    names = short_names(tables[0]["run"], width=14)
    with canvas(ax, tables[0], height=0.65 + (0.36 + 0.06 * any(n.count("\n") > 1 for n in names)) * len(names)) as ax:
        figure, axes = figure_of(ax), [ax]
        if len(tables) > 1:
            ax.remove()
            axes = list(figure.subplots(1, len(tables), sharey=True))
        for panel, metric, table in zip(axes, panels, tables, strict=True):
            with canvas(panel, table, height=0):
                panel.set_xlim(0, 1 if metric.rate else max(table["ci_high"].max() * 1.05, 0.01))
                estimates(panel, table, names, looks, ".2f" if metric.rate else ".3f")
                panel.xaxis.set_major_locator(MaxNLocator("auto", min_n_ticks=2, steps=[1, 2, 5]))
                panel.xaxis.set_major_formatter("{x:g}")
                panel.set_xlabel(metric.description[0].upper() + metric.description[1:])
        return figure


def plot_worth(models: Sequence[str], metric: Clustered, table: pd.DataFrame, ax: Axes | None) -> Figure:
    """The first two runs are the baselines, and lines carry their values down. The times stand in a column."""
    looks = [OTHER, OTHER, *map(model_looks(models[2:]).__getitem__, models[2:])]
    names = short_names(table["run"], width=14)
    with canvas(ax, table, height=0.8 + (0.34 + 0.06 * any(n.count("\n") > 1 for n in names)) * len(names)) as ax:
        ax.set_xlim(0, 1 if metric.rate else max(table["ci_high"].max() * 1.05, 0.01))
        for y, style in enumerate([":", "--"]):
            ax.plot([table["value"][y]] * 2, [y, len(table)], style, color="#c0c0c0", linewidth=0.7, zorder=1)
        estimates(ax, table, names, looks, ".2f" if metric.rate else ".3f")
        ax.grid(False)
        ax.xaxis.set_major_formatter("{x:g}")
        ax.set_xlabel(f"{metric.description[0].upper()}{metric.description[1:]}, n = {table['n'].max():,}")
        times = ax.secondary_yaxis("right")
        times.set_yticks(table.index, [*map(metrics.milliseconds, table["ms_per_decision"])])
        times.set_ylabel("Milliseconds a decision")
        times.tick_params(length=0, pad=8)
        times.spines[:].set_visible(False)
        return figure_of(ax)


def plot_confusion(rows: pd.DataFrame, question: str | None, ax: Axes | None) -> Figure:
    asked = rows.sort_values("type", kind="stable")["question_id"].unique().tolist()
    if question not in (None, *asked):
        raise InputError(f"there is no question {question!r}; there is {', '.join(asked[:20])}")
    question = question or asked[0]
    rows = rows[rows["question_id"] == question]
    names = list(dict.fromkeys(name for options in rows["options"] for name in options))
    if len(names) > MOST_CELLS:
        return _plot_pairs(rows, question, ax)
    counts = pd.crosstab(rows["gold"], rows["extracted"]).reindex(index=names, columns=names, fill_value=0)
    numbers = counts.rename_axis(index="label", columns="answer").stack().rename("count").reset_index()
    size, cells = len(names), counts.to_numpy()
    short = [_shortened(name, 16) for name in names]
    with canvas(ax, numbers, height=1.5 + max(0.9, 0.16 * size) + 0.03 * max(map(len, short))) as ax:
        shares = cells / np.maximum(cells.sum(axis=1, keepdims=True), 1)
        ax.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
        numbered = size > 10  # names along the bottom would collide, so the rows give the key
        for (y, x), count in np.ndenumerate(cells):
            if count:
                colour = "white" if shares[y, x] > 0.55 else INK
                ax.text(x + 0.5, y + 0.5, str(count), ha="center", va="center", fontsize=7, color=colour)
        middles, step = np.arange(size) + 0.5, 1 + size // 9
        if numbered:
            ax.set_xticks(middles[::step], [str(at + 1) for at in range(0, size, step)])
        else:
            ax.set_xticks(middles, short, rotation=50, ha="right", rotation_mode="anchor", parse_math=False)
        ax.set_yticks(middles, [name + f" {at + 1}" * numbered for at, name in enumerate(short)], parse_math=False)
        ax.set(ylim=(size, 0), xlabel="Answer", ylabel="Label")
        ax.set_title(question if len(question) <= 24 else f"{question[:23]}…", loc="left")
        ax.tick_params(length=0)
        ax.spines[:].set_visible(False)
        return figure_of(ax)


def _plot_pairs(rows: pd.DataFrame, question: str, ax: Axes | None) -> Figure:
    """Each pair's names stand above its bar, where they have the figure's whole width."""
    pairs = curves.confused_pairs(rows)
    shown = pairs.head(MOST_PAIRS)
    with canvas(ax, pairs, height=0.8 + 0.37 * max(len(shown), 1)) as ax:
        ax.barh(shown.index, shown["count"], height=0.2, color=PALETTE[0])
        for y, label, answer, count, size in shown.itertuples():
            text = f"{_shortened(label, 40)}\n→ {_shortened(answer, 38)}"
            ax.annotate(text, (0, y - 0.1), (2, 1), textcoords="offset points", va="bottom", fontsize=7, linespacing=1)
            ax.annotate(f"{count} of {size}", (count, y), (3, 0), textcoords="offset points", va="center", fontsize=7)
        title = f"{shown['count'].sum()} of {pairs['count'].sum()} mistakes" if len(pairs) else "no mistakes"
        ax.set_title(f"{_shortened(question, 16)}: {title}", loc="left")
        ax.set(xlim=(0, 1.3 * max([1, *shown["count"]])), ylim=(max(len(shown), 1) - 0.7, -0.9), yticks=[])
        ax.set_xlabel("Questions, by label → answer")
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        return figure_of(ax)


def _shortened(name: str, width: int) -> str:
    name = " ".join(name.split())
    return name if len(name) <= width else f"{name[: width // 2]}…{name[1 - width // 2 :]}"


def plot_loss(model: str, steps: pd.DataFrame, ax: Axes | None) -> Figure:
    window, colour = max(1, len(steps) // 12), model_look(model)["color"]
    numbers = steps.assign(running_mean=steps["loss"].rolling(window, min_periods=1).mean())
    with canvas(ax, numbers, height=2.3) as ax:
        ax.plot(steps["step"], steps["loss"], ".", color=colour, alpha=0.35, ms=4, clip_on=False, label="each step")
        if window > 1:
            ax.plot(steps["step"], numbers["running_mean"], color=colour, label=f"mean of the last {window}")
        for end in steps.groupby("epoch")["step"].max().iloc[:-1]:
            ax.axvline(end + 0.5, color="#e5e5e5", linewidth=0.8, zorder=0)
        ax.set(xlim=(0, None), ylim=(0, None), xlabel="Step (lines part the epochs)", ylabel="Training loss (nats)")
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        legend_below(ax, ncols=2)
        return figure_of(ax)


def _percents(*axes: Axis) -> None:
    for axis in axes:
        axis.set_major_formatter(PercentFormatter(1, decimals=None if axis.get_view_interval()[1] < 0.2 else 0))
