"""The long-context figures. Knows a run's summary, and nothing of how it was measured."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from matplotlib.text import Text
from matplotlib.ticker import PercentFormatter

from toolkit.core.errors import InputError
from toolkit.core.records import Json
from toolkit.paper.marks import estimates, legend_below
from toolkit.paper.style import GREY, INK, PALETTE, canvas, figure_of, model_look, model_looks, short_names
from toolkit.runs.rows import records

COLOURS = "cividis"  # made for colour-blind readers, and ordered by lightness in greyscale
CHANCE = "#bbbbbb"
HATCHES = {"did not fit": "/////", "error": "xxxxx"}
CUT_OFF: Json = {"color": "#D55E00", "markeredgecolor": "white", "markeredgewidth": 0.5, "markersize": 6, "marker": "v"}
CUT_OFF |= {"linestyle": "", "label": "replies cut off, counted wrong", "clip_on": False}
SOME_FAILED: Json = {"marker": "o", "markersize": 9, "fillstyle": "none", "color": INK, "markeredgewidth": 0.7}
SOME_FAILED |= {"linestyle": "", "label": "some windows failed, left out", "clip_on": False}
CONTROL_LINES = {"evidence_only": (0, (5, 2)), "no_document": (0, (1, 1.2))}
Titles = Sequence[tuple[str, str]]  # a model's name, which may be shortened, and what follows it


class CellText(Text):
    """The first of several wordings that fits its cell, chosen when the figure is drawn at its final width."""

    def __init__(self, x: float, y: float, wordings: Sequence[str], **look: Any) -> None:
        super().__init__(x, y, wordings[0], ha="center", va="center", fontsize=7, in_layout=False, **look)
        self.wordings = wordings

    def draw(self, renderer: RendererBase) -> None:
        width, height = np.abs(np.diff(self.get_transform().transform([(0, 0), (1, 1)]), axis=0))[0]
        for wording in [*self.wordings, ""]:
            self.set_text(wording)
            if (box := self.get_window_extent(renderer)).width <= 0.97 * width and box.height <= height:
                break
        super().draw(renderer)


def plot_cells(summaries: Sequence[pd.DataFrame], titles: Titles, ax: Axes | None) -> Figure:
    names = [*map("".join, titles)]
    if ax is not None and len(names) > 1:
        raise InputError("several models take a heatmap each: leave ax out, or call this once for each of your axes")
    cells = [one[one["by"] == "cell"].assign(model=name) for one, name in zip(summaries, names, strict=True)]
    lengths, depths = (sorted(set(pd.concat(cells)[key].tolist())) for key in ("length", "depth"))
    tall = 0.85 + len(depths) * (0.4 if len(depths) <= 6 and len(names) < 3 else 0.17)
    with canvas(ax, cells[0], height=0.3 + max(1.5, tall) * len(names)) as first:
        figure, panels = figure_of(first), [first]
        if len(names) > 1:
            grid = figure.add_gridspec(len(names))
            first.set_subplotspec(grid[0])
            panels += [figure.add_subplot(grid[place]) for place in range(1, len(names))]
        for panel, numbers, title in zip(panels, cells, _labels(summaries, titles, 34), strict=True):
            with canvas(panel, numbers, height=0):
                hatched = _cells(panel, numbers, lengths, depths)
                panel.set_title(title, loc="left")
                keys = [Patch(facecolor="white", edgecolor=GREY, hatch=HATCHES[n], label=n) for n in hatched]
                cut = numbers[numbers["cut_off"] > 0]
                x, y = cut["length"].map(lengths.index), cut["depth"].map(depths.index)
                if handles := [*keys, *(panel.plot(x + 0.4, y - 0.3, **CUT_OFF) if len(cut) else [])]:
                    legend_below(panel, handles=handles, inches=_drop(lengths), ncols=1 if len(cut) else 2)
        label = "Accuracy (%)" + (_count(pd.concat(cells)["n"], " a cell") if len(depths) > 6 else "")
        scale = ScalarMappable(Normalize(0, 100), COLOURS)
        figure.colorbar(scale, ax=panels, label=label, pad=0.02, aspect=25 * len(names)).outline.set_visible(False)  # type: ignore[operator]
        return figure


def _cells(ax: Axes, cells: pd.DataFrame, lengths: list[int], depths: list[int]) -> list[str]:
    """Draw one model's cells, and say which hatchings that took. A cell that was not tested stays blank."""
    hatched = set()
    for cell in records(cells):
        x, y = lengths.index(cell["length"]), depths.index(cell["depth"])
        failed = cell["too_long"] + cell["error"]
        share, cause = failed / (failed + cell["n"]), "did not fit" if cell["too_long"] >= cell["error"] else "error"
        if cell["n"]:
            colour = mpl.colormaps[COLOURS](float(cell["accuracy"]))
            ax.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=colour, edgecolor="white", linewidth=0.5))
            value, span = f"{cell['accuracy'] * 100:.0f}", f"{cell['ci_low'] * 100:.0f}–{cell['ci_high'] * 100:.0f}"
            count = f"n={cell['n']}"
            wordings = [f"{value}\n[{span}] {count}", f"{value}\n[{span}]\n{count}", f"{value} [{span}]", value]
            if cut := cell["cut_off"]:
                wordings = [f"{value} [{span}]\n{cut} of {cell['n']} cut off", f"{value}\n{cut} cut off", value]
            ax.add_artist(CellText(x, y, wordings, color="white" if cell["accuracy"] < 0.52 else "black"))
        else:
            box = {"facecolor": "white", "edgecolor": "none", "pad": 0.8}
            ax.add_artist(CellText(x, y, [cause, cause.replace(" fit", "\nfit")], color=INK, bbox=box))
        if failed:  # all of the cell, or a strip of one in which only some windows failed
            look = {"facecolor": "white", "edgecolor": GREY, "hatch": HATCHES[cause], "linewidth": 0}
            ax.add_patch(Rectangle((x - 0.5, y - 0.5), 1 if share == 1 else 0.14, 1, **look))  # type: ignore[arg-type]
            hatched.add(cause)
    _length_axis(ax, lengths)
    ax.set_yticks(range(len(depths)), map(str, depths))
    ax.set(xlim=(-0.5, max(1, len(lengths)) - 0.5), ylim=(max(1, len(depths)) - 0.5, -0.5), ylabel="Depth (%)")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return sorted(hatched)


def plot_lengths(summaries: Sequence[pd.DataFrame], titles: Titles, ax: Axes | None) -> Figure:
    """Each summary has the further columns `chance` and `stopped`."""
    shown, names = ["length", *CONTROL_LINES], [*map("".join, titles)]
    parts = [one[one["by"].isin(shown)].assign(model=name) for one, name in zip(summaries, names, strict=True)]
    numbers, looks = pd.concat(parts, ignore_index=True), _told_apart(names)
    lengths = sorted(set(numbers["length"].dropna().tolist()))
    with canvas(ax, numbers, height=2.75 + 0.17 * len(names)) as ax:
        keys, unmeasured = [], dict[int, int]()
        for part, name, label in zip(parts, names, _labels(summaries, titles, 30), strict=True):
            line, colour = part[part["by"] == "length"], looks[name]["color"]
            x = np.array([lengths.index(length) for length in line["length"]])
            keys += ax.plot(
                x,
                line["accuracy"],
                label=label + _count(line["n"]),
                markersize=4,
                linewidth=1.2,
                clip_on=False,
                **looks[name],
            )
            ax.fill_between(x, line["ci_low"], line["ci_high"], color=colour, alpha=0.15, linewidth=0)
            ax.vlines(
                x, line["ci_low"], line["ci_high"], color=colour, alpha=0.3, linewidth=1
            )  # a lone point has no band
            for control in records(part[(part["by"] != "length") & (part["n"] > 0)]):
                style: Json = {
                    "linestyle": CONTROL_LINES[control["by"]],
                    "linewidth": 0.9,
                    "markersize": 3,
                    "markevery": [1],
                }
                ax.axhline(control["accuracy"], markerfacecolor="white", clip_on=False, **style, **looks[name])
            for place, point in zip(x, records(line), strict=True):
                if not point["n"]:
                    unmeasured[place] = unmeasured.get(place, -1) + 1
                    cause = "did not fit" if point["too_long"] >= point["error"] else "error"
                    ax.annotate(
                        cause,
                        (place, 0.55),
                        (-8 * unmeasured[place], 0),
                        textcoords="offset points",
                        rotation=90,
                        ha="center",
                        va="center",
                        fontsize=7,
                        color=colour,
                    )
        if len(cut := numbers[(numbers["by"] == "length") & (numbers["cut_off"] > 0)]):
            keys += ax.plot(cut["length"].map(lengths.index), cut["accuracy"] + 0.06, **CUT_OFF)
        if len(some := numbers[(numbers["by"] == "length") & (numbers["n"] > 0)].query("too_long + error > 0")):
            keys += ax.plot(some["length"].map(lengths.index), some["accuracy"], **SOME_FAILED)
        present = set(numbers["by"])
        keys += [
            Line2D([], [], color=INK, linestyle=s, linewidth=0.9, label=c.replace("_", " "))
            for c, s in CONTROL_LINES.items()
            if c in present
        ]
        for chance, sharing in numbers.groupby(numbers["chance"].round(6))["model"].unique().items():
            own = len(sharing) == 1 < len(names)
            colour, alpha = (looks[sharing[0]]["color"], 0.4) if own else (CHANCE, 1)
            ax.axhline(chance, color=colour, alpha=alpha, linewidth=1.8, zorder=1)
        keys += [Line2D([], [], color=CHANCE, linewidth=1.8, label="chance")] * bool(len(numbers))
        _length_axis(ax, lengths)
        ax.set(xlim=(-0.3, max(1, len(lengths)) - 0.7), ylim=(-0.02, 1.02), ylabel="Accuracy")
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        legend_below(ax, handles=keys, inches=_drop(lengths), handlelength=2.2)
        return figure_of(ax)


def plot_evidence(numbers: pd.DataFrame, ax: Axes | None) -> Figure:
    with canvas(ax, numbers, height=1.8) as ax:
        ax.plot(numbers["position"], numbers["overlap"], "o", markersize=4, color="#0072B2", clip_on=False)
        ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="Place of the evidence in the text", ylabel="Word overlap")
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
        ax.grid()
        return figure_of(ax)


def plot_groups(lines: pd.DataFrame, column: str, ax: Axes | None) -> Figure:
    """The last line is the average."""
    with canvas(ax, lines, height=0.8 + (0.55 if lines["marks"].any() else 0.27) * len(lines)) as ax:
        ax.set(xlim=(0, 1), xlabel=f"Accuracy by {column}")
        estimates(ax, lines, lines["group"].tolist(), [model_look(name) for name in lines["model"]])
        ax.axhspan(len(lines) - 1.55, len(lines) - 0.5, color="#efefef", linewidth=0, zorder=0)
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        return figure_of(ax)


def _told_apart(names: Sequence[str]) -> dict[str, Json]:
    """Bands have only their colour, so a model whose own is taken gets the least used."""
    looks, taken = model_looks(names), list[str]()
    for name in names:
        taken.append(min([looks[name]["color"], *PALETTE], key=taken.count))
        looks[name]["color"] = taken[-1]
    return looks


def _labels(summaries: Sequence[pd.DataFrame], titles: Titles, width: int) -> list[str]:
    short = short_names([model for model, _ in titles], width=width)
    return [
        name + part + " (stopped)" * bool(one["stopped"].any())
        for one, name, (_, part) in zip(summaries, short, titles, strict=True)
    ]


def _count(sizes: pd.Series, unit: str = "") -> str:
    sizes = sizes[sizes > 0]
    return f", n={'–'.join(map(str, sorted({sizes.min(), sizes.max()})))}{unit}" if len(sizes) else ""


def _length_axis(ax: Axes, lengths: Sequence[int]) -> None:
    labels = [f"{n // 1000}K" if n % 1000 == 0 else str(n) for n in lengths]
    ax.set_xticks(range(len(lengths)), labels, rotation=90 * _crowded(lengths))
    ax.set_xlabel("Length (tokens)")


def _crowded(lengths: Sequence[int]) -> bool:
    """Whether the labels would touch in a narrow column."""
    return len(lengths) * max((len(str(n).removesuffix("000")) + (n % 1000 == 0) for n in lengths), default=0) > 24


def _drop(lengths: Sequence[int]) -> float:
    return 0.68 if _crowded(lengths) else 0.4
