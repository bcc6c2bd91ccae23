"""A built benchmark: its text once, its questions, and each window as offsets. Calls no model and no tokenizer."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from toolkit.core.errors import InputError
from toolkit.core.notes import Note
from toolkit.core.records import Item, Json, digest
from toolkit.runs import Run
from toolkit.runs.rows import records, table
from toolkit.runs.wording import counted
from toolkit.tail.questions import Question, balanced, malformed
from toolkit.tail.texts import overlap
from toolkit.tail.wording import origin_words, unit_note

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

OUTCOMES = {
    "failed": "the writer or the checker gave no usable reply",
    "invalid": "not a new, fair question with six options that its passage bears out",
    "no_document": "the checker got it right with no document",
    "own_passage": "the checker got it wrong from its own passage",
    "other_passages": "the checker got it right from the nearest text elsewhere",
    "spare": "passed, but was not needed",
    "kept": "in the benchmark",
}
MISSING = "evidence missing"


class Benchmark(Run):
    """`rows` has a row for each question, `windows` one for each question and cell, and `summary` reports the build.

    The text is the pieces in `tables["text"]`, joined. A window is `start` to `end` of it, going round at either end.
    Planted evidence goes in at its `offset`, or line by line at the window's `places` where it has those.
    """

    kind = "tail-benchmark"
    unit = "questions"

    @property
    def version(self) -> int:
        """A reader of version 2 knows no `places`, and would put all of a window's facts in one."""
        return 3 if "places" in self.tables["windows"] else super().version

    @cached_property
    def text(self) -> str:
        return "".join(self.tables["text"]["text"])

    @property
    def sha256(self) -> str:
        """Of the questions and the windows. A run records it."""
        return digest(records(self.rows), records(self.tables["windows"]))

    @property
    def lengths(self) -> list[int]:
        return sorted(set(self.tables["windows"]["length"].tolist()))

    @property
    def depths(self) -> list[int]:
        return sorted(set(self.tables["windows"]["depth"].tolist()))

    @property
    def windows(self) -> pd.DataFrame:
        """With the `tokens` and `true_depth` that were measured, and whether the text is `in place` or `wrapped`."""
        windows = self.tables["windows"]
        if self._imported:
            return windows.copy()
        wrapped = (windows["start"] < 0) | (windows["end"] > len(self.text))
        return windows.assign(placement=np.where(wrapped, "wrapped", "in place"))

    @property
    def described(self) -> Json:
        """The provenance, with the count of questions that were edited if any were."""
        edited = int(self.rows["edited"].sum())
        return self.provenance | ({"edited": edited} if edited else {})

    @property
    def candidates(self) -> pd.DataFrame:
        """Everything the writer offered, with the check that dropped it and why."""
        return self.tables["candidates"]

    @property
    def summary(self) -> pd.DataFrame:
        """How many candidates each check dropped, in the order of the checks, and how many were kept."""
        counts = self.candidates["outcome"].value_counts()
        lines = [(name, int(counts.get(name, 0)), why) for name, why in OUTCOMES.items() if len(counts)][:-1]
        if dropped := len(self.provenance.get("dropped", [])):
            lines.append(("review", dropped, "dropped by the user"))
        return pd.DataFrame([*lines, ("kept", len(self.rows), OUTCOMES["kept"])], columns=["outcome", "count", "why"])

    @property
    def headline(self) -> str:
        writer = self.provenance["writer"]
        origin = "from TAIL" if self._imported else f"by {writer['name']}" if writer else "on planted facts"
        origin = f"from {self.provenance['own']['name']}" if "own" in self.provenance else origin
        return (
            f"{len(self.rows)} questions {origin}, in {len(self.tables['windows'])} windows: "
            f"lengths {listed(self.lengths)}; depths {listed(self.depths)}"
        )

    @property
    def notes(self) -> list[Note]:
        placements = self.windows["placement"].value_counts()
        notes = [*super().notes, unit_note(self.provenance)]
        if wrapped := placements.get("wrapped"):
            notes.append(Note("wrapped", f"{wrapped} windows wrap round from the end of the text to its start."))
        if missing := placements.get(MISSING):
            text = f"{missing} windows lack their evidence; a test reports them as errors, not as wrong answers."
            notes.append(Note("evidence_missing", text))
        if edited := int(self.rows["edited"].sum()):
            notes.append(Note("edited", f"{edited} questions were edited in review, and not checked again."))
        return notes

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw where in the text each question's evidence is, and how many words the two share.

        Args:
            ax: Your own axes to draw on.

        Returns:
            The figure.

        Example:
            >>> bench.plot()
        """
        from toolkit.tail.plots import plot_evidence

        position = self.rows["offset"] / max(1, len(self.text))
        return plot_evidence(self.rows[["id", "overlap"]].assign(position=position), ax)

    def window(self, id: str, length: int, depth: int) -> str:
        """The document that goes with one question in one cell.

        Args:
            id: The question's, from `rows`.
            length, depth: The cell.

        Returns:
            The text that the model reads.

        Example:
            >>> bench.window(bench.rows["id"][0], 500, 50)
        """
        self.question(id)
        chosen = self.select([length], [depth])
        if not (found := records(chosen[chosen["id"] == id])):
            raise InputError(f"question {id} has no window of length {length} at depth {depth}")
        return "".join(self.paragraphs(found[0]))

    def to_tail(self) -> list[Json]:
        """Lay the benchmark out as TAIL does.

        Returns:
            The records of TAIL's QA file, each of which holds its whole window.

        Example:
            >>> json.dump(bench.to_tail(), open("QA.json", "w"))
        """
        from toolkit.compat.tail_writer import qa_record

        windows = records(self.tables["windows"])
        return [qa_record(self.question(window["id"]), window, self.paragraphs(window)) for window in windows]

    def drop(self, *ids: str) -> "Benchmark":
        """Leave questions out.

        Args:
            ids: Theirs, from `rows`.

        Returns:
            A new benchmark, with its keys balanced again.

        Example:
            >>> bench = bench.drop(bench.rows["id"][0])
        """
        gone = list(dict.fromkeys(self.question(id)["id"] for id in ids))
        if len(gone) == len(self.rows):
            raise InputError("that would drop every question")
        kept = [row for row in self._rows.values() if row["id"] not in gone]
        return self._with(kept, dropped=[*self.provenance.get("dropped", []), *gone])

    def edit(
        self, id: str, *, question: str | None = None, choices: Sequence[str] | None = None, answer: str | None = None
    ) -> "Benchmark":
        """Change one question, which keeps its id.

        Args:
            id: The question's, from `rows`.
            question, choices: Its new text, and its new options.
            answer: The right option's letter.

        Returns:
            A new benchmark.

        Example:
            >>> bench = bench.edit(bench.rows["id"][0], answer="C")
        """
        row = dict(self.question(id))
        if choices is not None:
            if isinstance(choices, str) or len(choices) != len(row["choices"]):
                raise InputError(f"question {id}: choices must be a list of {len(row['choices'])} options")
            row["choices"] = [str(choice).strip() for choice in choices]
        row["question"] = row["question"] if question is None else question.strip()
        row["answer"] = row["answer"] if answer is None else str(answer).strip().upper()
        if fault := malformed(row["question"], row["choices"], row["answer"]):
            raise InputError(f"question {id}: {fault}")
        if row != self.question(id):
            row |= {"edited": True, "overlap": overlap(row["question"], row["evidence"])}
        if "opening" in row and row["question"] != self.question(id)["question"]:
            row["opening"] = ""
        return self._with([row if other["id"] == id else other for other in self._rows.values()])

    def _methods(self) -> list[str]:
        return [
            f"The benchmark has {counted(len(self.rows), 'question')}, in windows of lengths {listed(self.lengths)} "
            f"(tokens of {self.provenance['tokenizer']['name']}) at depths {listed(self.depths)} (percent).",
            origin_words(self.described),
            f"The writer offered {counted(len(self.candidates), 'candidate')}." * bool(len(self.candidates)),
        ]

    def _with(self, rows: list[Json], **provenance: object) -> "Benchmark":
        if not self._imported:
            questions = [Question(row["question"], tuple(row["choices"]), row["answer"], "", 0) for row in rows]
            keyed = balanced(
                questions, self.provenance["seed"], keep=[i for i, row in enumerate(rows) if row["edited"]]
            )
            rows = [row | {"choices": list(q.choices), "answer": q.answer} for row, q in zip(rows, keyed, strict=True)]
        windows = self.tables["windows"]
        windows = windows[windows["id"].isin([row["id"] for row in rows])].reset_index(drop=True)
        return Benchmark(pd.DataFrame(rows), self.provenance | provenance, self.tables | {"windows": windows})

    @property
    def _imported(self) -> bool:
        return "imported" in self.provenance

    @cached_property
    def _rows(self) -> dict[str, Json]:
        return {row["id"]: row for row in records(self.rows)}

    def question(self, id: str) -> Json:
        if not isinstance(id, str) or id not in self._rows:
            raise InputError(f"there is no question with the id {id!r}; the ids are in rows['id']")
        return self._rows[id]

    def item(self, id: str) -> Item:
        row = self.question(id)
        about = {"opening": row["opening"]} if row.get("opening") else {}
        return Item(id, row["question"], row["answer"], tuple(row["choices"]), about)

    def select(self, lengths: Sequence[int] | None, depths: Sequence[int] | None) -> pd.DataFrame:
        """The windows of these cells; None stands for all that were built."""
        windows = self.windows
        built = {length: sorted(set(part.tolist())) for length, part in windows.groupby("length")["depth"]}
        absent = [
            *(f"length {length}" for length in lengths or () if length not in built),
            *(f"depth {depth}" for depth in depths or () if depth not in self.depths),
            *(f"length {n} at depth {d}" for n in lengths or () for d in depths or () if d not in built.get(n, [d])),
        ]
        if absent:
            cells = "; ".join(
                f"lengths {listed(n for n in built if built[n] == same)} at depths {listed(same)}"
                for same in map(list, dict.fromkeys(map(tuple, built.values())))
            )
            raise InputError(f"{absent[0]} was not built; this benchmark has {cells}")
        return windows[windows["length"].isin(lengths or self.lengths) & windows["depth"].isin(depths or self.depths)]

    @cached_property
    def _pieces(self) -> tuple[list[str], list[int]]:
        """The text's paragraphs, which every exported window shares, and their offsets."""
        pieces = self.tables["text"]["text"].tolist()
        if not self._imported:
            pieces = [part for piece in pieces for part in re.split(r"(?<=\n\n)(?=[^\n])", piece)]
        return pieces, [0, *accumulate(map(len, pieces))]

    def _stretch(self, start: int, end: int) -> Iterator[str]:
        pieces, offsets = self._pieces
        while start < end:
            place = bisect_right(offsets, at := start % offsets[-1]) - 1
            yield (piece := pieces[place][at - offsets[place] : at - offsets[place] + end - start])
            start += len(piece)

    def paragraphs(self, window: Json) -> list[str]:
        if self._imported:
            return list(self._stretch(window["start"], window["end"]))
        row = self.question(window["id"])
        places, start, pieces = window.get("places"), window["start"], []
        lines = zip(places, row["evidence"].split("\n"), strict=True) if places else [(row["offset"], row["evidence"])]
        for place, line in sorted(lines, key=lambda pair: pair[0]):
            pieces += [*self._stretch(start, place), line]
            start = place + (0 if row["planted"] else len(line))
        return [*pieces, *self._stretch(start, window["end"])]


def question_row(question: Question, document: int, id: str | None = None) -> Json:
    return {
        "id": id or question.id,
        **vars(question),
        "choices": list(question.choices),
        "document": document,
        "overlap": overlap(question.question, question.evidence),
        "edited": False,
    }


def candidate_table(candidates: Sequence[Json] = ()) -> pd.DataFrame:
    types = {"offset": "int64", "question": "str", "right": "str", "outcome": "str", "why": "str"}
    return table(candidates, types, others=False)


def listed(numbers: Iterable[int]) -> str:
    return ", ".join(map(str, numbers))
