"""A folder of results, each under a name that follows from what it holds, so that none replaces another."""

import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from html import escape
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

import ipywidgets as w
from IPython.display import display

from toolkit.backends import Backend
from toolkit.core.errors import EvalbookError, InputError
from toolkit.core.files import check_writable
from toolkit.core.records import FAILURES, Json, digest
from toolkit.runs import Run
from toolkit.runs.provenance import as_saved, environment
from toolkit.runs.rows import records
from toolkit.runs.storage import read_head
from toolkit.saved import list_runs, open_run
from toolkit.widgets import running
from toolkit.widgets.markup import MUTED, SHADED, View, block, link, notice, problem, prose
from toolkit.widgets.parsing import located, root

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Result = TypeVar("Result", bound=Run)
Explaining = Callable[[], AbstractContextManager[None]]

# What differs between two runs of one thing, also with a side's mark after it.
PASSING = re.compile(
    r"(call|created|seconds|tokens_per_second|cached|server|connections|versions)(_(a|b|base|candidate))?"
)


class Results:
    """Runs a notebook's work, and keeps, exports and lists what comes of it."""

    def __init__(self, folder: Path, explaining: Explaining = nullcontext) -> None:
        self.folder, self._explaining = folder.expanduser(), explaining

    @classmethod
    def of(cls, parameters: Mapping[str, object], explaining: Explaining = nullcontext) -> "Results":
        """In the folder that the parameter `output` names, or else in the project's `figures/`."""
        output = parameters.get("output")
        if not isinstance(output, str | PathLike) or not (parts := Path(output).parts):
            return cls(root() / "figures" if output != "." else Path(), explaining)
        return cls(Path(located(parts[0]), *parts[1:]), explaining)

    async def run(self, function: Callable[..., Result], /, *arguments: object, **keywords: object) -> Result:
        """Make a call with a Stop button, as `tk.widgets.run` does, and save its result, whole or partial.

        Args:
            function: A workflow, such as `tk.evaluate`.
            arguments, keywords: Passed on to it.

        Returns:
            The result.

        Example:
            >>> run = await form.results.run(tk.evaluate, model, "demo")
        """
        return await self._run(lambda: function(*arguments, **keywords), {})

    async def once(self, function: Callable[..., Result], /, *arguments: object, **keywords: object) -> Result:
        """As `run`, for work that the cache does not hold. If this call has been finished before, its result is opened.

        Args:
            function: A workflow, such as `tk.decisions.benchmark`.
            arguments, keywords: Passed on to it: backends, examples and plain values.

        Returns:
            The result.

        Example:
            >>> run = await form.results.once(tk.decisions.benchmark, model, examples)
        """
        call = mark(function.__qualname__, *arguments, keywords)
        for path in self.folder.glob("*.json"):
            with suppress(InputError):
                if (head := read_head(path)) and head.provenance.get("call") == call and _whole(run := open_run(path)):
                    del run.provenance["call"]
                    display(View(f'<p style="{MUTED}">Done before, and opened from {link(path)}.</p>'))
                    return cast(Result, run)
        return await self._run(lambda: function(*arguments, **keywords), {"call": call})

    async def _run(self, work: Callable[[], Result], about: Json) -> Result:
        check_writable(self.folder / "result.json")
        try:
            with self._explaining():
                result = await running.run(work)
        except EvalbookError as error:
            if isinstance(error.partial, Run):
                self.keep(error.partial)
            raise
        if len(result.rows):
            self.keep(result, about)
        return result

    def keep(self, result: Run, about: Json | None = None) -> Path:
        """Save a result, unless it is there. `about` goes into the file's provenance."""
        path = self.folder / f"{stem(result)}.json"
        head = read_head(path)
        if not head or not (about or {}).items() <= head.provenance.items():
            own, result.provenance = result.provenance, result.provenance | (about or {})
            try:
                result.save(path)
            finally:
                result.provenance = own  # a result that is derived from this one is not that call's
        return path

    def export(
        self,
        *results: Run | None,
        figures: Mapping[str, "Figure"] | None = None,
        venue: str = "neurips",
        columns: int = 1,
        each: bool = False,
    ) -> View:
        """Save results, write their figures as `tk.export` does, and show what there is to paste into a paper.

        Args:
            results: The methods are the first one's, and the table the last one's. None is passed over.
            figures: More figures of the first, by name.
            venue, columns: As in `tk.export`.
            each: Whether to show the methods and the table of every result.

        Returns:
            The methods, the table in LaTeX, and links to the files.

        Example:
            >>> form.results.export(run, figures={"lengths": lines}, venue="acl")
        """
        from toolkit.paper import export

        given, lines = [result for result in results if result is not None], []
        for result in given:
            saved, size = self.keep(result), venue + "-wide" * (columns == 2)
            lines.append(f"<li>{escape(result.headline)}<br>{link(saved)}<ul>")
            for name, figure in {"figure": result, **(figures or {} if result is given[0] else {})}.items():
                path = self.folder / f"{saved.stem}_{slug(name)}_{size}"
                files = export(figure, path, venue=venue, columns=columns)  # type: ignore[arg-type]
                lines.append(f"<li>{escape(name)}: {' · '.join(link(f, f.suffix[1:].upper()) for f in files)}</li>")
            lines.append("</ul></li>")
        methods = "\n\n".join(result.methods() for result in (given if each else given[:1]))
        latex = "\n\n".join(result.to_latex() for result in (given if each else given[-1:]))
        stopped = notice("PARTIAL: these files are of work that was stopped.") * any(map(_stopped, given))
        return View(
            f"{stopped}<h4>Methods</h4>{prose(methods, 'max-width:60em')}<h4>Table</h4>{block(latex, SHADED)}"
            f"<h4>Files</h4><ul>{''.join(lines)}</ul>",
            f"{methods}\n\n{latex}",
        )

    def saved(self, *kinds: str) -> list[Json]:
        """The rows of `tk.list_runs`, newest first, for the kinds that start with one of these."""
        if not self.folder.is_dir():
            return []
        found = list_runs(self.folder)
        own = [row for row in records(found) if Path(row["path"]).parent == self.folder]
        own = [
            row | {"written": Path(row["path"]).stat().st_mtime} for row in own if row["kind"].startswith(kinds or "")
        ]
        return sorted(own, key=lambda row: -row["written"])

    def earlier(self, *kinds: str) -> "Earlier":
        """List the saved results, and show the one that is picked.

        Args:
            kinds: Only those whose kind starts with one of these, such as "eval".

        Returns:
            The widget. Its `.run` is the result that is picked.

        Example:
            >>> form.results.earlier("eval")
        """
        with warnings.catch_warnings(record=True) as damaged:
            return Earlier(self.saved(*kinds), [str(one.message) for one in damaged])


class Earlier(w.VBox):
    def __init__(self, saved: list[Json], faults: list[str]) -> None:
        self.run: Run | None = None
        options = [(_title(row), row["path"]) for row in saved]
        size = {"width": "auto", "max_width": "90em"}
        self.list = w.Select(options=options, value=None, rows=min(8, max(2, len(options))), layout=size)
        self.page = w.HTML(prose("Pick one to see it." if options else "Nothing is saved yet.", MUTED))
        self.page.add_class("jp-RenderedHTMLCommon").add_class("jp-RenderedHTML")
        self.list.observe(self._show, "value")
        super().__init__([self.list, *(w.HTML(notice(fault)) for fault in faults), self.page])
        self.add_class("evalbook-earlier")

    def _show(self, _: object) -> None:
        try:
            self.run = open_run(self.list.value)
            opening = block(f"tk.open_run({self.list.value!r})", SHADED)
            self.page.value = opening + self.run.to_html() + prose(self.run.methods(), "max-width:60em")
        except EvalbookError as error:
            self.run, self.page.value = None, problem(error)


def stem(result: Run) -> str:
    """The kind, the model and the data for a reader, then a hash of the settings and the rows."""
    about = result.listing()
    about["model"] = about["model"] or getattr(result, "base", None)
    rows = result.rows[[name for name in result.rows if not PASSING.fullmatch(str(name))]]
    content = digest(_lasting(as_saved({"rows": records(rows), **result.provenance})))
    names = [about["kind"], *(slug(str(about[key])) for key in ("model", "dataset") if about[key])]
    if result.kind == "tail-benchmark":  # it has neither, and is picked by its name in another notebook
        reviewed = result.provenance.get("dropped") or rows["edited"].any()
        names += [f"{len(rows)}-questions", "reviewed" * bool(reviewed)]
    return "_".join([*filter(None, names), content[:8], *["PARTIAL"] * _stopped(result)])


def slug(name: str) -> str:
    """For a file's name that LaTeX takes: without the owner or the folder, and with no dot or space."""
    return re.sub(r"[\W_]+", "-", name.partition(" + ")[0].rstrip("/").rpartition("/")[2])[-32:].strip("-")


def mark(*parts: object) -> str:
    """A hash of this release and a call's arguments. A backend stands for its name and its weights."""
    plain = ([one.name, one.identity()] if isinstance(one, Backend) else getattr(one, "document", one) for one in parts)
    return digest(environment()["versions"].get("evalbook"), *plain)


def _lasting(value: object) -> object:
    if isinstance(value, dict):
        return {key: _lasting(part) for key, part in value.items() if not PASSING.fullmatch(key)}
    return [*map(_lasting, value)] if isinstance(value, list) else value


def _stopped(result: Run) -> bool:
    """Also a comparison of which one side was."""
    return any(note.code == "partial" for note in result.notes)


def _whole(run: Run) -> bool:
    """Nothing of it is left to do, and any file that it stands for is still there."""
    failed = "status" in run.rows and run.rows["status"].isin(FAILURES).any()
    return not (run.partial or failed) and Path(getattr(run, "path", ".")).exists()


def _title(row: Json) -> str:
    when = datetime.fromtimestamp(row["written"]).strftime("%Y-%m-%d %H:%M")
    return f"{when} · {'PARTIAL · ' * bool(row['partial'])}{row['headline']}"
