"""The eval workflow's figures, from lines of a summary. Knows no result."""

import textwrap
from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Annotation
from matplotlib.ticker import PercentFormatter

from toolkit.metrics.standard import label
from toolkit.paper.marks import estimates, legend_below, wrapped
from toolkit.paper.style import INK, canvas, figure_of, model_looks, short_names
from toolkit.runs.rows import Row
from toolkit.runs.wording import as_cell, in_figures

MOST_GROUPS = 58
# Lightness and hatching tell these apart in greyscale. Hatched outcomes are not the model's answers.
OUTCOMES = {
    "correct": ("#0072B2", ""),
    "scored": ("#9CCBE8", ""),
    "wrong": ("#E69F00", ""),
    "no answer": ("#F5E2B8", ""),
    "cut off": ("#3A3A3A", ""),
    "not graded": ("#FFFFFF", ""),
    "did not fit": ("#FFFFFF", "/////"),
    "error": ("#FFFFFF", "xxxxx"),
}


def plot_run(
    summary: pd.DataFrame, lines: pd.DataFrame, outcomes: pd.Series, marks: Sequence[str], ax: Axes | None
) -> Figure:
    """The first of `lines` sets the scale. The bar of outcomes goes with a scale from 0 to 1."""
    counts = {name: outcomes[name] for name in OUTCOMES if name in outcomes and _bounded(lines[:1]).all()}
    numbers = summary.assign(correct=outcomes.get("correct", 0), wrong=outcomes.get("wrong", 0))
    with canvas(ax, numbers, height=1.3 + 0.3 * len(lines) + 0.15 * (len(counts) > 2)) as ax:
        on_scale = _bounded(lines) if _bounded(lines[:1]).all() else lines.index == 0
        _intervals(
            ax, lines[on_scale], [*map(_wrapped, lines["metric"], lines["dataset"]), *["outcomes"] * bool(counts)]
        )
        for y, line in lines[~on_scale].to_dict("index").items():
            _in_figures(ax, y, in_figures(line))
        left = 0.0
        for name, count in counts.items():
            (colour, hatch), share = OUTCOMES[name], count / outcomes.sum()
            key = f"{name} ({count})"
            ax.barh(len(lines), share, 0.5, left, color=colour, hatch=hatch, edgecolor=INK, linewidth=0.4, label=key)
            left += share
        if counts:
            legend_below(ax, inches=0.22, ncols=2)
        title = f"{short_names(lines['model'][:1], width=40)[0]} on {lines['dataset'][0]}"
        ax.set_title(textwrap.fill(title, 30, max_lines=3, placeholder="…") if len(title) > 30 else title, loc="left")
        ax.set_title("\n".join([ax.get_title("left"), *marks]), loc="left")
        return figure_of(ax)


def plot_comparison(values: pd.DataFrame, difference: Row, title: str, ax: Axes | None) -> Figure:
    gap = {name: difference[name] for name in ("ci_low", "ci_high", "p_value", "n")} | {"value": difference["delta"]}
    numbers = pd.concat([values, pd.DataFrame([gap | {"metric": "difference"}])], ignore_index=True)
    with canvas(ax, numbers, height=1.65) as ax:
        _intervals(ax, values, short_names(values["model"], width=20))
        ax.set_xlabel(f"{_capital(difference['metric'])} on {difference['n']} questions")
        ax.set_title(title.replace("-", "−").replace("e−", "e-"), loc="right")
        return figure_of(ax)


def plot_overview(summary: pd.DataFrame, ax: Axes | None) -> Figure:
    """A row for each model under a heading for each task, so that names are read in place and need no legend.

    Beside scores from 0 to 1, a task on another scale is given in figures.
    """
    tasks = summary.groupby("dataset", sort=False)
    rows = pd.concat(
        [part for name, own in tasks for part in (pd.DataFrame({"dataset": [name]}), own)], ignore_index=True
    )
    lines = rows.dropna(subset="model")
    names = dict(zip(summary["model"], short_names(summary["model"], width=22), strict=True))
    settings = lines["setting"].map(lambda setting: textwrap.fill(setting, 22, max_lines=3, placeholder="…"))
    labels = (lines["model"].map(names) + "\n" + settings).str.strip().reindex(rows.index, fill_value="")
    bounded = _bounded(lines).groupby(lines["dataset"]).transform("all")
    on_scale = bounded if bounded[lines["value"].notna()].any() else bounded | True
    metrics = metric_words(lines[on_scale])
    depth = max(_depth(lines), *(labels.str.count("\n") + 1 + 0.4 * settings.any()))
    with canvas(ax, summary, height=0.45 + 0.15 * (metrics != "Accuracy") + 0.135 * depth * len(rows)) as ax:
        _intervals(ax, lines[on_scale], labels.tolist())
        for y, line in lines[~on_scale].to_dict("index").items():
            _in_figures(ax, y, f"{metric_words(lines.loc[[y]])}: {as_cell(line)}")
        for y, dataset in rows.loc[rows["model"].isna(), "dataset"].items():
            ax.axhspan(y - 0.35, y + 0.35, color="#efefef", linewidth=0, zorder=2)
            heading = dataset if len(dataset) < 22 else f"{dataset[:10]}…{dataset[-10:]}"
            ax.text(0.02, y, heading, va="center", weight="bold", transform=ax.get_yaxis_transform())
        if metrics != "Accuracy":
            ax.set_xlabel(metrics)
        return figure_of(ax)


def plot_groups(summary: pd.DataFrame, column: str, ax: Axes | None) -> Figure:
    """The last line is the average. Many groups are set close, with no figures, and marks take a row above."""
    largest = summary[:-1].nlargest(MOST_GROUPS, "n").sort_index()
    lines = pd.concat([largest, summary[-1:]], ignore_index=True)
    if close := len(lines) > 20:
        lines.index += (lines["marks"] != "").cumsum().to_numpy()
    names = lines["group"].map(lambda name: name if len(name) <= 26 else f"{name[:13]}…{name[-12:]}")
    last = lines.index[-1]
    with canvas(ax, summary, height=0.8 + 0.135 * (1 if close else _depth(lines)) * (last + 1)) as ax:
        labels = names.reindex(range(last + 1), fill_value="").tolist()
        _intervals(ax, lines.assign(marks="") if close else lines, labels)
        if close:
            for text in [text for text in ax.texts if isinstance(text, Annotation)]:
                text.remove()
            for y, marks in lines.loc[lines["marks"] != "", "marks"].items():
                ax.text(0.02, y - 1, f"↓ {marks}", fontsize=7, va="center", transform=ax.get_yaxis_transform())
        ax.axhspan(last - 0.55, last + 0.5, color="#efefef", linewidth=0, zorder=0)
        shown = f"\nthe {len(largest)} largest of {len(summary) - 1:,} groups" * (len(lines) < len(summary))
        ax.set_xlabel(textwrap.fill(f"{metric_words(lines)} by {column}", 28, max_lines=2, placeholder="…") + shown)
        return figure_of(ax)


def plot_confusion(cells: pd.DataFrame, title: str, ax: Axes | None) -> Figure:
    """Each cell is shaded by its share of its label's row. Where there is room, it gives that with its interval."""
    shares = cells.pivot(index="label", columns="grader", values="value")
    with canvas(ax, cells, height=0.95 + (0.5 if len(shares) == 2 else 0.27) * len(shares)) as ax:
        ax.pcolormesh(shares.fillna(0), cmap="Blues", vmin=0, vmax=1.15, edgecolor="white", linewidth=1)
        for place, cell in enumerate(cells.itertuples()):
            roomy = len(shares) == 2 and pd.notna(cell.value)
            text = f"{cell.count}" + f"\n{cell.value:.0%} [{cell.ci_low:.0%}, {cell.ci_high:.0%}]" * roomy
            (y, x), colour = divmod(place, len(shares)), "white" if cell.value > 0.65 else INK
            ax.text(x + 0.5, y + 0.5, text, ha="center", va="center", fontsize=7.5, color=colour)
        middles = [place + 0.5 for place in range(len(shares))]
        ax.set_xticks(middles, shares.columns)
        ax.set_yticks(middles, shares.index)
        ax.set(xlabel="Grader's verdict", ylabel="Label", ylim=(len(shares), 0))
        ax.set_title(title.replace("-", "−"), loc="left")
        ax.tick_params(length=0)
        ax.spines[:].set_visible(False)
        return figure_of(ax)


def _depth(lines: pd.DataFrame) -> int:
    """The lines of text that a row needs for its dot, its figure and its marks."""
    return 2 + max(wrapped(f"100.0% ({marks})").count("\n") for marks in lines["marks"])


def metric_words(lines: pd.DataFrame) -> str:
    names = {line.metric.removeprefix(f"{line.dataset}_") for line in lines.itertuples() if line.n} or {"accuracy"}
    return _capital(" or ".join(map(label, sorted(names))))


def _in_figures(ax: Axes, y: float, text: str) -> None:
    box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    ax.text(0.02, y, textwrap.fill(text, 30), va="center", fontsize=7.5, transform=ax.get_yaxis_transform(), bbox=box)


def _intervals(ax: Axes, lines: pd.DataFrame, labels: Sequence[str]) -> None:
    """A dot, a 95% interval and a figure for each line, at its index from the top."""
    looks, ends = model_looks(lines["model"]), lines[["value", "ci_low", "ci_high"]]
    if _bounded(lines).all():
        ax.set_xlim(0, 1)
    else:
        low, high = min(0, ends.min(axis=None)), max(0, ends.max(axis=None))
        ax.set_xlim(1.08 * low, 1.08 * high or 0.08 * -low)
    for is_rate, own in lines.groupby("is_rate"):
        estimates(ax, own, labels, [looks[model] for model in own["model"]], ".1%" if is_rate else ".3g")
    if lines["is_rate"].iloc[0]:
        ax.xaxis.set_major_formatter(PercentFormatter(1))


def _bounded(lines: pd.DataFrame) -> pd.Series:
    ends = lines[["value", "ci_low", "ci_high"]]
    return ~((ends < 0) | (ends > 1)).any(axis=1)


def _wrapped(metric: str, task: str) -> str:
    """A long name breaks at an underscore or loses its task's, so that the axes keep their width in a column."""
    metric = metric.removeprefix(f"{task}_") if len(metric) > 34 else metric
    return textwrap.fill(label(metric).replace("_", " "), 19, max_lines=2, placeholder="…")


def _capital(metric: str) -> str:
    words = label(metric).replace("_", " ")
    return words[:1].upper() + words[1:]
