"""The result of a long-context test: accuracy by cell, length and depth, the controls, and the effective length."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from toolkit.core.errors import InputError
from toolkit.core.notes import Note
from toolkit.core.records import Json
from toolkit.graders import GraderSpec, make_grader
from toolkit.metrics.standard import SCORE, bounds
from toolkit.runs import Run, wording
from toolkit.runs.grading import regraded
from toolkit.runs.result import KINDS
from toolkit.runs.rows import COLUMNS, Row, answered, as_text, item_of, records, status_counts, table
from toolkit.runs.wording import answering_words, counted, exclusion_words, listed, model_label, model_words, percent
from toolkit.tail.benchmark import Benchmark, candidate_table
from toolkit.tail.wording import origin_words, unit_note

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from toolkit.paper.tables import Cell

CONTROLS = ("no_document", "evidence_only")
KEPT_SHARE = 0.85  # of the evidence-only score
NEAR_CHANCE = 0.15
PLACE = {"length": "int64", "depth": "int64"}
WINDOW = {"window_tokens": "Int64", "true_depth": "float64", "placement": "str"}
ASKED = {"kind": "str", "document": "Int64", "overlap": "float64"}  # what a row takes from its question
ANSWER = COLUMNS | ASKED | {"logprobs": "object", "option_mass": "float64"}
INTERVALS = "Intervals are 95% Wilson intervals, at an effective sample size that is clustered by question."


def result_tables(rows: Sequence[Row], questions: pd.DataFrame | None) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """The grid's rows, and the other tables of a TailRun."""
    about = {} if questions is None else {one["id"]: one for one in records(questions.filter(["id", *ASKED]))}
    rows = [row | about.get(row["id"], {}) for row in rows]
    grid = sorted((row for row in rows if "control" not in row), key=lambda row: (row["length"], row["depth"]))
    tables = {"controls": table([row for row in rows if "control" in row], {"control": "str"} | ANSWER, others=False)}
    tables |= {} if questions is None else {"questions": questions}
    return table(grid, PLACE | ANSWER | WINDOW, others=False), tables


class TailRun(Run):
    """One model on one benchmark. `rows` is the grid, a row for each sample; `controls` holds the controls' rows."""

    kind = "tail-test"

    def __init__(self, rows: pd.DataFrame, provenance: Json, tables: Mapping[str, pd.DataFrame] | None = None) -> None:
        super().__init__(rows, provenance, tables)
        self.rows, self.tables["controls"] = (_with_kinds(part, provenance) for part in (rows, self.controls))

    @property
    def model(self) -> str:
        return model_label(self.provenance["model"])

    @property
    def controls(self) -> pd.DataFrame:
        return self.tables["controls"]

    @cached_property
    def benchmark(self) -> Benchmark | None:
        """The part that was tested, for its windows. None for a run that was stored without its text."""
        if "text" not in self.tables:
            return None
        tables = {name: self.tables[name] for name in ("text", "windows")} | {"candidates": candidate_table()}
        return Benchmark(self.tables["questions"], self.provenance["benchmark"], tables)

    @property
    def version(self) -> int:
        """It holds the benchmark's windows, so whatever would misread those would misread this."""
        return max(super().version, self.benchmark.version if self.benchmark else 0)

    @property
    def summary(self) -> pd.DataFrame:
        """Accuracy with a 95% interval clustered by question. `by` says over what: `all`, a `length`, a `depth`, a
        `cell`, a `kind`, a control, or the questions of `low_overlap` or `high_overlap` with their evidence."""
        return self._summary.copy()

    @cached_property
    def _summary(self) -> pd.DataFrame:
        rows = self.rows
        parts: list[tuple[str, Json, pd.DataFrame]] = [("all", {}, rows)]
        for by, keys in {"length": ["length"], "depth": ["depth"], "cell": [*PLACE], "kind": ["kind"]}.items():
            parts += [(by, dict(zip(keys, values, strict=True)), part) for values, part in rows.groupby(keys)]
        others = [(name, self.controls[self.controls["control"] == name]) for name in CONTROLS]
        others += [("low_overlap", rows[rows["overlap"] < 0.5]), ("high_overlap", rows[rows["overlap"] >= 0.5])]
        parts += [(name, {}, part) for name, part in others if len(part)]
        lines = [
            {"model": self.model, "by": by, "length": None, "depth": None, **_scores(part), "kind": None, **place}
            for by, place, part in parts
        ]
        summary = pd.DataFrame(lines).astype({"length": "Int64", "depth": "Int64"})
        return summary.assign(kind=as_text(summary["kind"]))

    @property
    def chance(self) -> float:
        return _chance(pd.concat([self.rows[["id", "choices"]], self.controls[["id", "choices"]]]))

    @property
    def effective_length(self) -> int | None:
        """The longest length up to which every length keeps 85% of the evidence-only score.

        It is 0 if the shortest does not, and None where it is undefined; `notes` says why.
        """
        return self._effective()[0]

    def _effective(self) -> tuple[int | None, str]:
        if self.partial:
            return None, "the run is not finished"
        control = self._by("evidence_only")
        if not len(control) or not (alone := control.iloc[0])["n"]:
            return None, "there is no evidence-only score"
        if alone["ci_low"] <= self.chance or alone["accuracy"] < self.chance + NEAR_CHANCE:
            return None, f"the evidence-only score, {_percent(alone)}, is near chance ({self.chance:.1%})"
        reached, floor = 0, KEPT_SHARE * alone["accuracy"]
        for line in records(self._by("length")):
            if line["n"] <= line["too_long"] + line["error"]:
                cause = "did not fit" if line["too_long"] >= line["error"] else "failed"
                return reached or None, f"half or more of the windows of {line['length']} tokens {cause}"
            if line["accuracy"] < floor - 1e-9:
                return reached, f"at {line['length']} tokens the accuracy, {_percent(line)}, is under {floor:.1%}"
            reached = line["length"]
        return reached, "no longer window was tested"

    def _fell_after(self, length: int) -> bool:
        """Whether the next length was measured. If not, the effective length is only a lower bound."""
        longer = [line for line in records(self._by("length")) if line["length"] > length]
        return bool(longer) and longer[0]["n"] > longer[0]["too_long"] + longer[0]["error"]

    @property
    def reach(self) -> str:
        """The effective length in words, which say "at least" where no longer window was measured."""
        if not (effective := self.effective_length):
            return "undefined" if effective is None else "below the shortest tested"
        return f"{'' if self._fell_after(effective) else 'at least '}{effective} tokens"

    @property
    def headline(self) -> str:
        return f"{self.model}: {_percent(self._by('all').iloc[0])} over the grid; effective length {self.reach}"

    @property
    def notes(self) -> list[Note]:
        rows, whole = self.rows, self._by("all").iloc[0]
        notes = [*super().notes, Note("effective_length", f"Effective length {self.reach}: {self._effective()[1]}.")]
        if (bare := self._by("no_document"))["ci_low"].gt(self.chance).any():
            text = f"With no document the model scores {_percent(bare.iloc[0])}, which is above chance."
            notes.append(Note("known_without_document", text))
        notes += wording.status_notes(rows, "the accuracy") + wording.failure_notes(self.controls, "the controls")
        if whole["n"] and whole["too_long"] + whole["error"]:
            text = (
                "With all of those wrong the accuracy is {failures_wrong:.1%}, and with all right {failures_right:.1%}."
            )
            notes.append(Note("failure_bounds", text.format_map(whole)))
        clustered = Note("clustered", f"Intervals are clustered by question ({rows['id'].nunique()}).")
        return [*notes, clustered, unit_note(self.provenance["benchmark"])]

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the depth-by-length heatmap.

        Args:
            ax: Your own axes to draw on.

        Returns:
            The figure.

        Example:
            >>> run.plot()
        """
        from toolkit.tail.plots import plot_cells

        return plot_cells([self._summary.assign(stopped=self.partial)], [(self.model, "")], ax)

    def by(self, column: str = "kind") -> Run:
        """Break the accuracy over the grid down into groups of questions.

        Args:
            column: "kind", "document", or "gold" for the letter of the key. `summary` has lengths and depths.

        Returns:
            A breakdown, whose summary has a row for each group and then their macro average.

        Example:
            >>> run.by("kind").plot()
        """
        # A breakdown and a comparison hold runs of this class, so they are reached by their kinds.
        return KINDS["tail-breakdown"](self.rows, self.provenance | {"by": column}, {"controls": self.controls})

    def against(self, *others: "TailRun") -> Run:
        """Set other models' runs beside this one, as `tk.tail.compare` does.

        Args:
            others: Runs on the same benchmark.

        Returns:
            A TailComparison.

        Example:
            >>> small.against(large).summary
        """
        return KINDS["tail-comparison"].of([self, *others])  # type: ignore[attr-defined, no-any-return]

    def to_tail(self) -> list[Json]:
        """Lay the result out as TAIL does. That can say only right or wrong, so failures are left out.

        Returns:
            The records of TAIL's result file.

        Example:
            >>> json.dump(run.to_tail(), open("result.json", "w"))
        """
        from toolkit.compat.tail_writer import result_record

        return [*map(result_record, records(answered(self.rows)))]

    def regrade(self, grader: GraderSpec = None) -> "TailRun":
        """Grade the same replies again, without asking the tested model.

        Args:
            grader: As in `tk.tail.test`; by default, the rules.

        Returns:
            A new TailRun.

        Example:
            >>> run.regrade().summary
        """
        if self.provenance["method"] != "generate":
            raise InputError("this run picked options by likelihood, so it has no replies to grade")
        rows = records(self.rows) + records(self.controls)
        judge = make_grader(grader, map(item_of, rows))
        grid, tables = result_tables(regraded(rows, judge), self.tables.get("questions"))
        own_verdicts: Json = {"notes": []} if "imported" in self.provenance else {}  # its one note is on TAIL's
        return TailRun(grid, self.provenance | own_verdicts | {"grader": dict(judge.description)}, self.tables | tables)

    def _methods(self) -> list[str]:
        return self.method_parts(model_words(self.provenance["model"]))

    def method_parts(self, model: str) -> list[str]:
        """The sentences of `methods`, of which a comparison gives only once those that its runs share."""
        about, rows = self.provenance, self.rows
        lengths, depths = (listed([f"{n:,}" for n in sorted(set(rows[name]))]) for name in PLACE)
        grid = (
            f"We tested {model} on {counted(rows['id'].nunique(), 'multiple-choice question')}, "
            f"in windows of {lengths} tokens of {about['benchmark']['tokenizer']['name']}, with the evidence at "
            f"depths of {depths}%."
        )
        if "imported" in about:
            return [grid, "The replies were collected by TAIL.", INTERVALS]
        return [
            grid,
            origin_words(about["benchmark"]),
            "Each was also asked with no document, and with its evidence alone.",
            answering_words(about, ranked_by="log-probability per character"),
            f"We drew {about['samples']} samples a window, with seed {about['seed']}." * (about["samples"] > 1),
            exclusion_words(rows),
            INTERVALS,
            f"The effective length is the longest up to which every length keeps {KEPT_SHARE:.0%} of the "
            "evidence-only score.",
        ]

    def _by(self, by: str) -> pd.DataFrame:
        return self._summary[self._summary["by"] == by]

    def display_table(self) -> pd.DataFrame:
        hidden = ["cell", *["kind"] * (self.rows["kind"].nunique() < 2)]
        lines = records(self._summary[~self._summary["by"].isin(hidden)])
        cells = {"over": [*map(line_name, lines)], "accuracy [95% interval]": [*map(accuracy_cell, lines)]}
        if len({round(line["chance"], 3) for line in lines if line["n"]}) > 1:
            cells["chance"] = [f"{line['chance']:.1%}" for line in lines]
        return pd.DataFrame(cells | {name: [line[name] for line in lines] for name in ("n", "questions")})


def line_name(line: Json) -> str:
    """What a line of a summary is over."""
    return f"{line['by'].replace('_', ' ')} {line.get(line['by'], '')}".strip()


def accuracy_cell(line: Json) -> "Cell":
    """A line's accuracy for a table, beside what it leaves out and what counted as wrong unread."""
    from toolkit.paper.tables import Cell

    words = {"error": "failed", "too_long": "did not fit", "cut_off": "cut off"}
    marks = tuple(f"{line[status]:,} {said}" for status, said in words.items() if line[status])
    if not line["n"]:
        return Cell("–" if marks else "not measured", marks=marks)
    value, _, interval = _percent(line).partition(" ")
    return Cell(value, interval, marks)


def _with_kinds(rows: pd.DataFrame, provenance: Json) -> pd.DataFrame:
    """Before questions had kinds, all of a benchmark's were single facts, or all were written, as TAIL's are."""
    if "kind" in rows and rows["kind"].notna().all():
        return rows
    origin = provenance["benchmark"]
    written = "imported" in provenance | origin or origin.get("writer")
    return rows.assign(kind=pd.Series("written" if written else "single", rows.index, dtype="str"))


def _scores(rows: pd.DataFrame) -> Json:
    score = SCORE.measure(rows)._asdict()
    value = score.pop("value")
    wrong, right = (bound.measure(rows).value if score["n"] < len(rows) else value for bound in bounds(SCORE))
    failures = {"failures_wrong": wrong, "failures_right": right}
    asked = {"overlap": rows["overlap"].mean(), "chance": _chance(rows)}
    return {"accuracy": value, **score, **status_counts(rows), **failures, **asked}


def _chance(rows: pd.DataFrame) -> float:
    return float((1 / rows.drop_duplicates("id")["choices"].map(len).astype(float)).mean())


def _percent(line: "Json | pd.Series") -> str:
    return percent(line["accuracy"], line["ci_low"], line["ci_high"]) if line["n"] else "not measured"
