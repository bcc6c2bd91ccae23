"""What every workflow's result has in common: rows, provenance, a summary, notes, a figure and a file."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import pandas as pd

from toolkit.core.files import PathLike, write_atomically
from toolkit.core.notes import Note, restored
from toolkit.core.records import Json
from toolkit.runs.storage import write_run
from toolkit.runs.wording import failure_marks, listed, override_marks

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

KINDS: dict[str, type["Run"]] = {}  # the classes that have been imported, by the name that a saved file gives
LEADING = ("partial", "simulated")  # notes that stand above the headline
BANNER = "padding:.5em .8em;border-left:6px solid #d55e00;background:#d55e0026;font-weight:bold"


class Run(ABC):
    """Rows plus provenance. All else is derived from them and from any further `tables`, so a saved run opens whole."""

    kind: ClassVar[str]  # the workflow's prefix, then anything, as in "eval-comparison"
    resuming: ClassVar[str] = "Run it again to continue."
    unit: ClassVar[str] = "cases"  # what a partial run's counts are of

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    def __init__(self, rows: pd.DataFrame, provenance: Json, tables: Mapping[str, pd.DataFrame] | None = None) -> None:
        self.rows, self.provenance, self.tables = rows, dict(provenance), dict(tables or {})

    @property
    @abstractmethod
    def summary(self) -> pd.DataFrame:
        """The numbers to report, with their intervals."""

    @abstractmethod
    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the main figure.

        Args:
            ax: Your own axes to draw on.

        Returns:
            The figure, which `tk.export` takes.

        Example:
            >>> run.plot()
        """

    @property
    @abstractmethod
    def headline(self) -> str:
        """The result in one line."""

    @property
    def notes(self) -> list[Note]:
        """What a reader must know before quoting the summary. Each is a text, with a `code` for programs."""
        parts = [self.provenance, *(self.provenance.get(name, {}) for name in ("model", "data"))]
        recorded = restored(note for part in parts for note in part.get("notes", []))
        return [self.partial_note(self.resuming), *recorded] if self.partial else recorded

    @property
    def partial(self) -> bool:
        """Whether the work was stopped before its end. The provenance then has `partial`: `done` and `planned`."""
        return "partial" in self.provenance

    @property
    def version(self) -> int:
        """Of its file: the earliest that no release would misread. Before 3, an override would pass for a verdict."""
        return 3 if override_marks(self.rows) else 2

    def partial_note(self, resuming: str) -> Note:
        part = self.provenance["partial"]
        done = f"{part['done']} of {part['planned']} {self.unit} are done"
        if cases := self.provenance.get("partial_cases"):
            done += " ({done} of {planned} cases)".format(**cases)
        return Note("partial", f"PARTIAL: {done}, and not a random part. {resuming}")

    def save(self, path: PathLike) -> Path:
        """Store the run as one JSON file, which `tk.open_run` reads.

        Args:
            path: The file. Its folder is made if need be.

        Returns:
            The path.

        Example:
            >>> run.save("runs/demo.json")
        """
        return self.write(path, self._beside())

    def write(self, path: PathLike, beside: Json) -> Path:
        """`save`, with another tool's keys in the same file."""
        tables = {"rows": self.rows, **self.tables}
        return write_run(path, self.kind, self.listing(), self.provenance, tables, beside, self.version)

    def listing(self) -> Json:
        """What `list_runs` shows of it."""
        about = {name: getattr(self, name, None) for name in ("kind", "model", "dataset", "headline")}
        return about | {"rows": len(self.rows), "partial": self.partial, "created": self.provenance.get("created")}

    def methods(self) -> str:
        """Say how the result was got, from the provenance and the rows.

        Returns:
            A paragraph for a paper's methods section.

        Example:
            >>> print(run.methods())
        """
        parts = [*self._methods()]
        if release := self.provenance.get("versions", {}).get("evalbook"):
            parts.append(f"We used evalbook {release}.")
        if self.partial:
            parts.append(
                "The run was stopped after {done} of {planned} {}.".format(self.unit, **self.provenance["partial"])
            )
        return " ".join(filter(None, parts))

    def to_latex(self) -> str:
        """Set the summary, with its intervals, as a table for a paper.

        Returns:
            A booktabs `tabular`.

        Example:
            >>> print(run.to_latex())
        """
        from toolkit.paper.tables import latex

        return latex(self.display_table(), footnotes=self.footnotes())

    def to_markdown(self) -> str:
        """Set the summary, with its intervals, as a table.

        Returns:
            Markdown.

        Example:
            >>> print(run.to_markdown())
        """
        from toolkit.paper.tables import markdown

        return markdown(self.display_table(), footnotes=self.footnotes())

    def to_csv(self, path: PathLike | None = None) -> str:
        """Give the table's numbers unrounded, one estimate a line.

        Args:
            path: A file to write them to as well.

        Returns:
            CSV.

        Example:
            >>> run.to_csv("tables/main.csv")
        """
        from toolkit.paper.files import csv_text

        text = csv_text(self.tidy())
        if path is not None:
            write_atomically(path, text)
        return text

    def tidy(self) -> pd.DataFrame:
        """All the table's numbers, with what its footnotes say as `marks`."""
        return self.summary.assign(marks=" ".join(lines)) if (lines := self.footnotes()) else self.summary

    def footnotes(self) -> list[str]:
        """What goes under the table wherever it is set, since it travels without the notes."""
        marks = failure_marks(self.rows) if "status" in self.rows else []
        lines = [f"Left out, of {len(self.rows):,}: {listed(marks)}."] * bool(marks)
        if self.partial:
            lines.append("Partial: stopped after {done} of {planned}.".format(**self.provenance["partial"]))
        return lines

    def display_table(self) -> pd.DataFrame:
        """The summary as a reader sees it, in a notebook, a terminal or a paper."""
        return self.summary

    def _methods(self) -> list[str]:
        """The sentences of `methods`."""
        return [f"{self.headline}."]

    def _beside(self) -> Json:
        return {}

    def __repr__(self) -> str:
        return "\n".join([self.headline, *self.notes])

    def to_html(self) -> str:
        """The result as a notebook shows it: the headline and the main figure, then the table and the notes."""
        from toolkit.paper.style import render
        from toolkit.paper.tables import html

        figure = self.plot()
        picture = base64.b64encode(render(figure, "png", dpi=260)).decode()
        table = html(self.display_table(), footnotes=self.footnotes())
        banners = "".join(f'<p style="{BANNER}">{escape(note)}</p>' for note in self.notes if note.code in LEADING)
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes if note.code not in LEADING)
        # These classes keep MathJax from typesetting a `$` in the text.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{banners}'
            f'<p style="font-size:1.25em;line-height:1.35"><b>{escape(self.headline)}</b></p>'
            f'<img alt="{escape(self.headline)}" width="{round(figure.get_figwidth() * 140)}" style="max-width:100%" '
            f'src="data:image/png;base64,{picture}"><div style="overflow-x:auto">{table}</div><ul>{notes}</ul></div>'
        )

    def _repr_html_(self) -> str:
        return self.to_html()
