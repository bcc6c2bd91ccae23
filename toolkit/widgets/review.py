"""The review of a benchmark's questions, one at a time beside its evidence."""

from html import escape
from typing import TYPE_CHECKING

import ipywidgets as w

from toolkit.core.errors import InputError
from toolkit.core.files import PathLike
from toolkit.core.records import LETTERS, Json, digest
from toolkit.runs.rows import records
from toolkit.saved import open_benchmark
from toolkit.widgets.markup import BLOCK, MUTED, block, notice, problem
from toolkit.widgets.typed import LIVE, Typed

if TYPE_CHECKING:
    from toolkit.tail import Benchmark

NEIGHBOURS = 400  # characters shown on each side of the evidence
STYLE = """<style>
.evalbook-review .widget-label { text-align: left }
.evalbook-key input[type=text] { background: #009e7333; border-color: #009e73; font-weight: bold }
.evalbook-dropped { opacity: .5 }
.evalbook-dropped :is(input, textarea) { text-decoration: line-through }
</style>"""


class Review(w.VBox):
    """One question at a time beside its evidence. `benchmark` is what stands after the drops and the edits."""

    def __init__(self, bench: "Benchmark") -> None:
        self._bench, self._rows, self._loading = bench, records(bench.rows), False
        self._typed = Typed(f"review-{digest(bench.text)[:16]}")  # by question, for every benchmark on this text
        own, done = {row["id"] for row in self._rows}, self._typed.read()
        self._dropped = {id for id in own & done.keys() if done[id].get("dropped")}
        self._edits: dict[str, Json] = {id: done[id]["edit"] for id in own & done.keys() if done[id].get("edit")}
        wide, narrow = w.Layout(width="auto"), w.Layout(width="6.5em")
        self.number = w.Dropdown(options=self._numbers(), layout=w.Layout(width="17em"))
        self.previous, self.next = (w.Button(description=name, layout=narrow) for name in ("Previous", "Next"))
        self.drop = w.Checkbox(description="Drop this question", indent=False, layout=w.Layout(width="12em"))
        self.question = w.Textarea(rows=3, layout=wide)
        most = max(len(row["choices"]) for row in self._rows)
        slim = {"description_width": "2.5em"}
        self.choices = [w.Text(description=letter, style=slim, layout=wide) for letter in LETTERS[:most]]
        self.answer = w.Dropdown(
            options=list(LETTERS[:most]), description="Key", style=slim, layout=w.Layout(width="9em")
        )
        self.evidence, self.message, self.tally = w.HTML(), w.HTML(), w.Label()
        self.number.observe(self._load, "value")
        self.previous.on_click(lambda _: setattr(self.number, "value", max(0, self.number.value - 1)))
        self.next.on_click(lambda _: setattr(self.number, "value", min(len(self._rows) - 1, self.number.value + 1)))
        for control in (self.drop, self.question, self.answer, *self.choices):
            control.observe(self._store, "value")
        half = w.Layout(flex="1 1 24em", margin="0 1em 0 0")
        panes = [
            w.VBox([self.question, *self.choices, self.answer, self.message], layout=half),
            w.VBox([self.evidence], layout=half),
        ]
        bar = w.HBox([self.number, self.previous, self.next, self.drop, self.tally])
        bar.layout.flex_flow = "row wrap"
        self._panes, self._banner = w.Box(panes, layout=w.Layout(flex_flow="row wrap")), w.HTML()
        super().__init__([bar, self._banner, self._panes, w.HTML(STYLE + LIVE, layout={"display": "none"})])
        self.add_class("evalbook-review").add_class("evalbook-live")
        self._load()

    @property
    def benchmark(self) -> "Benchmark":
        bench = self._bench
        ids = [row["id"] for row in self._rows]
        for id in ids:  # every edit sets the options and the key, so a key moved meanwhile does no harm
            if id in self._edits and id not in self._dropped:
                bench = bench.edit(id, **self._edits[id])
        return bench.drop(*(id for id in ids if id in self._dropped)) if self._dropped else bench

    def _numbers(self) -> list[tuple[str, int]]:
        marks = dict.fromkeys(self._edits, ": edited") | dict.fromkeys(self._dropped, ": dropped")
        return [
            (f"Question {place + 1} of {len(self._rows)}{marks.get(row['id'], '')}", place)
            for place, row in enumerate(self._rows)
        ]

    def _load(self, _: object = None) -> None:
        if self._loading:
            return
        row = self._rows[self.number.value]
        shown, self._loading = row | self._edits.get(row["id"], {}), True
        self.drop.value, self.question.value, self.answer.value = (
            row["id"] in self._dropped,
            shown["question"],
            shown["answer"],
        )
        for place, control in enumerate(self.choices):
            used = place < len(shown["choices"])
            control.value, control.layout.display = (shown["choices"][place], None) if used else ("", "none")
        self._loading = False
        self.previous.disabled, self.next.disabled = self.number.value == 0, self.number.value == len(self._rows) - 1
        text, start = self._bench.text, row["offset"]
        end = start + (0 if row["planted"] else len(row["evidence"]))
        before, after = escape(text[max(0, start - NEIGHBOURS) : start]), escape(text[end : end + NEIGHBOURS])
        if row["planted"] and "\n" in row["evidence"]:
            before, after = "each line goes to a place of its own in the window:\n", ""
        self.evidence.value = (
            f'<pre style="{BLOCK};{MUTED};font-family:inherit">…{before}'
            f'<mark style="background:#ffe9a8;color:#000">{escape(row["evidence"])}</mark>{after}…</pre>'
        )
        self._report()

    def _store(self, _: object) -> None:
        if self._loading:
            return
        row = self._rows[self.number.value]
        (self._dropped.add if self.drop.value else self._dropped.discard)(row["id"])
        choices = [control.value for control in self.choices[: len(row["choices"])]]
        self._edits[row["id"]] = {"question": self.question.value, "choices": choices, "answer": self.answer.value}
        if self._edits[row["id"]].items() <= row.items():
            del self._edits[row["id"]]
        place, self._loading = self.number.value, True
        if list(self.number.options) != self._numbers():
            self.number.options = self._numbers()
            self.number.value = place
        self._loading = False
        self._report()
        done = {"dropped": self.drop.value, "edit": self._edits.get(row["id"])}
        try:
            self._typed.put(row["id"], done if any(done.values()) else None)
        except InputError as error:
            self.message.value = problem(f"This is not saved: {error}")

    def _report(self) -> None:
        from toolkit.tail.questions import malformed

        row = self._rows[self.number.value]
        fault = malformed(**self._edits[row["id"]]) if row["id"] in self._edits else None
        about = (
            f"id {row['id']}, " + f"kind {row.get('kind')}, " * ("kind" in row) + f"word overlap {row['overlap']:.0%}"
        )
        self.message.value = problem(fault) if fault else block(about, f"{MUTED};font-family:inherit")
        self.tally.value = f"{len(self._dropped)} dropped, {len(self._edits)} edited"
        self._banner.value = notice("Dropped: this question is not in the benchmark.") * self.drop.value
        (self._panes.add_class if self.drop.value else self._panes.remove_class)("evalbook-dropped")
        for letter, control in zip(LETTERS, self.choices, strict=False):
            key = letter == self.answer.value
            control.description = f"{letter} ✓" if key else letter
            (control.add_class if key else control.remove_class)("evalbook-key")


def review(bench: "Benchmark | PathLike") -> Review:
    """Read each question beside its highlighted evidence, and drop or edit it.

    Args:
        bench: A result of `tk.tail.build`, or its file.

    Returns:
        The widget. Its `.benchmark` is what stands after the drops and the edits, which are saved as they are made.

    Example:
        >>> review = tk.widgets.tail.review(bench)
    """
    return Review(open_benchmark(bench))
