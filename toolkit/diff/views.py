"""Flipped items and per-token KL as HTML, for a notebook and the report alike. Model text stays text."""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from html import escape
from typing import TYPE_CHECKING

import pandas as pd
from jinja2 import Environment, PackageLoader

from toolkit.core.records import Json
from toolkit.diff.pairs import FLIPS
from toolkit.metrics.change import RESOLUTION
from toolkit.runs.rows import records

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HALF_PAGE = 3.7  # inches
HOTTEST = 8  # positions listed under the coloured texts


@dataclass(frozen=True)
class View:
    """Shows itself as a cell's last value."""

    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        return self.html


def flips(table: pd.DataFrame, base: str, labels: Sequence[str], limit: int) -> View:
    parts = []
    for label in labels:
        rows = table[table["model"] == label]
        flipped = rows[rows["change"].isin(FLIPS)]
        turn = flipped.groupby(["change", "task"]).cumcount()  # so that one large task does not fill the page
        ordered = flipped.assign(rank=flipped["change"].map(FLIPS.index), turn=turn).sort_values(["rank", "turn"])
        counts = rows["change"].value_counts().to_dict()
        parts.append({"label": label, "rows": records(ordered[:limit]), "total": len(flipped), "counts": counts})
    return View(templates().get_template("flips.html").render(base=base, parts=parts, flips=FLIPS))


def tokens(table: pd.DataFrame, base: str, reasons: Mapping[str, str], limit: int) -> View:
    """The table holds what is expected after each token. A reader looks at the token that was being predicted.

    `reasons` has the candidates to show, each with what to say if it has no tokens.
    """
    parts = []
    for label, why in reasons.items():
        groups = table[table["model"] == label].groupby(["task", "id"], sort=False)
        texts: list[Json] = []
        places: list[Json] = []
        for key, mean in groups["kl"].mean().nlargest(limit).items():
            rows = records(groups.get_group(key))
            words = [row["token"] for row in rows]
            spans = [
                row | {"token": word, "before": "".join(words[max(0, at - 8) : at])}
                for at, (row, word) in enumerate(zip(rows, [*words[1:], " …"], strict=True), 1)
            ]
            texts.append({"id": key[1], "kl": mean, "first": words[0], "spans": spans})
            places += spans
        hottest = [place for place in sorted(places, key=lambda p: -p["kl"])[:HOTTEST] if place["kl"] > RESOLUTION]
        top = hottest[0]["kl"] if hottest else 0
        for place in places:
            place["heat"] = 0.85 * math.sqrt(place["kl"] / top) if top else 0
        parts.append({"label": label, "texts": texts, "total": groups.ngroups, "hottest": hottest, "why": why})
    return View(templates().get_template("tokens.html").render(base=base, parts=parts))


def beside(figures: Mapping[str, "Figure"]) -> View:
    """Figures side by side, two to a line, by the words that stand for each. They are narrowed to fit."""
    pictures = "".join(picture(figure, words, HALF_PAGE) for words, figure in figures.items())
    return View(f'<div style="display:flex;flex-wrap:wrap;gap:0 1em;align-items:start">{pictures}</div>')


def picture(figure: "Figure", words: str, inches: float | None = None) -> str:
    from toolkit.paper.style import render

    figure.set_figwidth(inches := inches or figure.get_figwidth())
    source = base64.b64encode(render(figure, "svg")).decode()
    size = f"width:{round(118 * inches)}px;max-width:100%;display:block;margin:1em 0"
    return f'<img alt="{escape(words)}" style="{size}" src="data:image/svg+xml;base64,{source}">'


@cache
def templates() -> Environment:
    environment = Environment(loader=PackageLoader("toolkit.diff"), autoescape=True, trim_blocks=True)
    environment.filters |= {"visible": lambda token: f"“{repr(token)[1:-1]}”"}
    return environment
