"""The widget. The rows stay in the kernel, which sends a page or one open row at a time."""

import json
from dataclasses import asdict, replace
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

import anywidget
import numpy as np
import pandas as pd
import traitlets
from IPython.display import display

from toolkit.core.checks import whole_number
from toolkit.core.errors import InputError
from toolkit.core.files import PathLike, write_atomically
from toolkit.core.records import Json
from toolkit.runs.storage import plain
from toolkit.widgets.browser.answers import VERDICTS, Answers, Sources
from toolkit.widgets.browser.cells import label as heading
from toolkit.widgets.browser.labelling import Labeller
from toolkit.widgets.browser.reading import reading
from toolkit.widgets.browser.table import (
    ALL,
    DISAGREE,
    MISJUDGED,
    OTHER_ANSWER,
    OVERRIDDEN,
    UNSTEADY,
    WRONG,
    Query,
    Table,
)

if TYPE_CHECKING:
    from toolkit.tail import Benchmark

SHOWN = (ALL, WRONG, *VERDICTS, DISAGREE, OTHER_ANSWER, UNSTEADY, OVERRIDDEN, MISJUDGED)
SCRIPTS = ("labelling.js", "browser.js")  # one module between them


class Browser(anywidget.AnyWidget):
    """The page sets `query`, and gets `page` in return. An open row and an export travel as messages, which a notebook
    does not save. While a sample is being labelled there is a `card` and no page, so no verdict leaves the kernel."""

    _esm = "\n".join(Path(__file__).with_name(name).read_text(encoding="utf-8") for name in SCRIPTS)
    _css = Path(__file__).with_name("browser.css").read_text(encoding="utf-8")
    plan = traitlets.Dict().tag(sync=True)
    query = traitlets.Dict().tag(sync=True)
    page = traitlets.Dict().tag(sync=True)
    card = traitlets.Dict().tag(sync=True)

    def __init__(self, table: Table, query: Query, labeller: Labeller, bench: "Benchmark | None" = None) -> None:
        self._table, self._labeller, self._bench = table, labeller, bench
        super().__init__(plan=table.plan(), card=labeller.card() if labeller.wanted else {})
        self.plan = self.plan | {"copy": f"evalbook-copy-{self.model_id}", "labelling": bool(labeller.runs)}
        self.query = asdict(query)
        self.on_msg(self._answer)

    @property
    def selection(self) -> pd.DataFrame:
        """The answers that pass the filters and the search or, if any questions are ticked, all of theirs."""
        return self._table.selection(Query(**self.query))

    def export(self, path: PathLike) -> Path:
        """Write the selection as the Export button does.

        Args:
            path: The CSV file.

        Returns:
            The path.

        Example:
            >>> tk.widgets.browse(run, show="counted wrong").export("wrong.csv")
        """
        return write_atomically(path, self._csv())

    def read(self, line: int, places: list[int | None] | None = None) -> Json:
        """One question, with one sample from each run: that in `places`, or else the first that passes the filters."""
        table, sides = self._table, list[Json]()
        own, kept = table.places(line), table.kept(Query(**self.query))
        for side, name in enumerate(table.answers.names):
            samples = own[table.marks["side"].to_numpy()[own] == side]
            sides.append({"name": name, "samples": [[int(at), table.marks["verdict"][at]] for at in samples]})
            if len(samples):
                at = int((samples == places[side] if places else kept[samples]).argmax())
                [answer] = table.records(samples[at : at + 1])
                run = table.answers.sides[answer["run"]].run
                sides[-1] |= {"place": int(samples[at]), **reading(answer, run, self._bench)}
                sides[-1] |= self._labeller.offer(run, answer["row"])
        return {"line": line, "sides": sides}

    @traitlets.observe("query")
    def _turn(self, _: object = None) -> None:
        self.page = {} if self.card else self._table.page(Query(**self.query)) | {"query": self.query}

    def act(self, message: Json) -> None:
        """What the page asks of the labels: to `override` a verdict, `label` a card, `go` to one, or `leave` them."""
        labeller, table = self._labeller, self._table
        if "override" in message:
            [answer] = table.records(np.array([message["place"]]))
            labeller.override(table.answers.sides[answer["run"]].run, answer["row"], message["override"])
        elif "label" in message:
            self.card = labeller.label(message["at"], message["label"])
        else:
            self.card = labeller.card(message["go"]) if "go" in message else {}
        if not self.card:
            self._table = Table(Answers(labeller.source))
        self._turn()

    def _answer(self, _: object, message: Json, buffers: object) -> None:
        try:
            if acts := message.keys() & {"override", "label", "go", "leave"}:
                self.act(message)
            if "line" in message:
                self.send(message | {"row": self.read(message["line"], message.get("places"))})
            else:
                self.send(message, [] if acts else [self._csv()])
        except InputError as error:
            self.send(message | {"error": str(error)})
        except Exception as error:  # raised in a handler, it would be seen by nobody
            self.send(message | {"error": f"{type(error).__name__}: {error}"})

    def _csv(self) -> bytes:
        """With the byte-order mark by which Excel knows UTF-8, and lists and dicts as JSON."""
        from toolkit.paper.files import csv_text

        def flat(cell: object) -> object:
            return json.dumps(cell, ensure_ascii=False, default=plain) if pd.api.types.is_list_like(cell) else cell

        rows = self.selection
        nested = {name: rows[name].map(flat) for name in rows if rows[name].dtype == object}
        return csv_text(rows.assign(**nested)).encode("utf-8-sig")

    def _ipython_display_(self) -> None:
        """The widget, and a plain copy of its page. The widget hides that, so it shows once the kernel is gone."""
        bundle, metadata = self._repr_mimebundle_() or ({}, {})
        display(bundle | {"text/plain": repr(self)}, metadata=metadata, raw=True)
        display({"text/html": self._copy()}, raw=True)

    def _copy(self) -> str:
        def row(tag: str, cells: list[str]) -> str:
            return (
                "<tr>" + "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells) + "</tr>"
            )

        if self.card:
            return f'<p class="{self.plan["copy"]}">Run this cell to label a random sample of the replies.</p>'
        runs, lines = self.plan["runs"], self.page["lines"]
        heads = [
            f"{runs[one['side']]}: {one['name']}" if len(runs) > 1 and one["side"] is not None else one["name"]
            for one in self.plan["columns"]
        ]
        body = (row("td", [cell if isinstance(cell, str) else cell["text"] for cell in one["cells"]]) for one in lines)
        return (
            f'<div class="{self.plan["copy"]} tex2jax_ignore mathjax_ignore"><p>{len(lines)} of {self.page["found"]:,} '
            f"questions. Run this cell to browse them all.</p><table>{row('th', heads)}{''.join(body)}</table></div>"
        )

    def __repr__(self) -> str:
        return f"A row browser of {self.plan.get('total', 0):,} questions"


def browse(
    run: Sources,
    *,
    show: str = ALL,
    sort: str | None = None,
    page_size: int = 15,
    bench: "Benchmark | PathLike | None" = None,
    label: int | None = None,
    labels: PathLike | None = None,
    by: str = "the authors",
) -> Browser:
    """Sort, filter, search and read the rows of any run, or of several side by side; label them, or override verdicts.

    Args:
        run: Any result or table of rows; a list of them; or a dict of them by the names to show.
        show: The filter to start with: "all", "counted wrong", a verdict such as "cut off", "runs disagree",
            "answers differ", "samples disagree", "overridden" or "label differs".
        sort: The heading of the column to start sorted by; with a "-" before it, from the largest.
        page_size: Questions on a page.
        bench: For a long-context run that was stored without its text, the benchmark or its file.
        label: Start by labelling this many replies of each evaluation, drawn at random, with the verdicts hidden.
        labels: The JSON file that keeps labels and overrides as they are made. By default it is in `.evalbook/`, beside
            the notebook. Those that it holds for these replies, and new ones, go into the runs themselves.
        by: Who is labelling, for the methods text.

    Returns:
        The widget. Its `.selection` is a DataFrame of the answers on view, on every page.

    Example:
        >>> tk.widgets.browse([base, tuned], show="runs disagree")
    """
    from toolkit.saved import open_benchmark

    if show not in SHOWN:
        raise InputError(f"show must be one of {', '.join(SHOWN)}, not {show!r}")
    labeller = Labeller(run, labels, by, label)
    table = Table(Answers(run))
    query = Query(show=show, size=whole_number("page_size", page_size, 1))
    if sort is not None:
        headings = [heading(column.name) for column in table.columns]
        if sort.removeprefix("-") not in headings:
            raise InputError(f"sort must be one of {', '.join(dict.fromkeys(headings))}, not {sort!r}")
        query = replace(query, sort=headings.index(sort.removeprefix("-")), descending=sort.startswith("-"))
    opened = None if bench is None else open_benchmark(bench)
    for side in table.answers.sides if opened else ():
        if not (opened and side.run and side.run.provenance.get("benchmark", {}).get("sha256") == opened.sha256):
            raise InputError(f"{side.name} was not tested on this benchmark, so its windows would be the wrong ones")
    return Browser(table, query, labeller, opened)
