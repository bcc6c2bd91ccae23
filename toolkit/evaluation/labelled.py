"""What an evaluation does with the user's labels: taking them, and saying what came of them."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Self

import pandas as pd

from toolkit.core.checks import whole_number
from toolkit.core.errors import InputError
from toolkit.core.files import PathLike
from toolkit.core.notes import Note
from toolkit.core.records import Json
from toolkit.evaluation.agreement import Agreement, sample_logs, sample_words
from toolkit.evaluation.label_files import USUAL, is_kept, read_kept, table_labels, write_sheet
from toolkit.evaluation.labels import Label, drawn, labelled, logs_of, placed, reply_of
from toolkit.evaluation.scales import Scale, scale_of
from toolkit.loaders import read_table
from toolkit.loaders.loading import refuse
from toolkit.loaders.questions import names
from toolkit.metrics.metric import MetricSpec
from toolkit.metrics.standard import SCORE, CorrectedMean
from toolkit.runs import Run, judged
from toolkit.runs.provenance import with_notes
from toolkit.runs.rows import Row, records
from toolkit.runs.wording import counted, labeller_words, model_label


class Labelled(Run):
    """Labels are kept in the rows, so they go wherever those go."""

    @property
    def takes_labels(self) -> bool:
        """Whether it has replies that a grader of ours reads."""
        written = self.provenance.get("method", "generate") == "generate" and self.rows["reply"].notna().any()
        return bool(written) and not self.provenance.get("task", {}).get("leads")

    @property
    def scale(self) -> Scale:
        if not self.takes_labels:
            raise InputError("labels are of replies that a grader reads, and this run has none")
        return scale_of(self.provenance, self.rows)

    def with_labels(
        self,
        source: object,
        *,
        random: bool | None = None,
        by: str | None = None,
        label: str | None = None,
        id: str | None = None,
        question: str | None = None,
        reply: str | None = None,
        values: Mapping[object, object] | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        header: Sequence[str] | None = None,
    ) -> Self:
        """Take labels from a file. Each stays with its reply when the run is graded again, saved or opened.

        Args:
            source: A table, as for `tk.load`; or the file in which the row browser kept labels, with no other argument.
            random: True if the replies were drawn at random: the labels then measure the grader and correct its
                estimate. False if someone chose them: they then override its verdicts.
            by: Who gave them, for the methods text, such as "two of the authors", or "model-labelled".
            label, id, question, reply: Name columns. A label of another reply than this run's is left out.
            values: What the file's own words mean, such as {"good": "pass", "bad": "fail"}.
            encoding, sheet, header: As in `tk.load`.

        Returns:
            A new EvalRun.

        Example:
            >>> run.with_labels("labels.csv", random=True, by="the first author").summary
        """
        scale, named = self.scale, {"label": label, "id": id, "question": question, "reply": reply}
        model, notes = model_label(self.provenance["model"]), list[Note]()
        if is_kept(source):
            refuse("the row browser's file", random=random, by=by, values=values, **named)
            if not placed(self.rows, labels := read_kept(str(source))):
                raise InputError(f"{source} has no label of a reply that {model} gave in this run")
        else:
            expect = [name for role in USUAL for name in names(named[role], USUAL[role])]
            table = read_table(source, expect=expect, encoding=encoding, sheet=sheet, header=header)
            about = origin(random, by) | {"rubric": scale.rubric}
            labels, notes = table_labels(table, named, values or {}, self.rows, model, scale, about)
        vars(new := copy(self)).update(vars(self), provenance=with_notes(self.provenance, *notes))
        new.add_labels(labels)
        return new

    def label_sheet(self, n: int, path: PathLike | None = None) -> pd.DataFrame:
        """Draw a random sample of the replies, without their verdicts, to be labelled elsewhere.

        Args:
            n: How many. Each is to another question, and they are those that the row browser would show.
            path: A CSV file to write them to as well. One that has labels in it is left as it is.

        Returns:
            A table with an empty column `label`. Once that is filled, `with_labels` takes it.

        Example:
            >>> run.label_sheet(100, "to_label.csv")
        """
        refusal, places = self.scale.refusal, drawn(self.rows)[: whole_number("n", n, 1)]
        rows = records(self.rows.take(places))
        sheet = pd.DataFrame(
            reply_of(row) | {name: row[name] for name in ("prompt", "choices", "gold")} for row in rows
        )
        unused = [name for name in ("choices", "gold") if refusal or not any(row[name] for row in rows)]
        unused += ["prompt"] * all(row["prompt"] in (None, row["question"]) for row in rows)
        sheet = sheet.drop(columns=unused).assign(label=None)
        if path is not None:
            write_sheet(path, sheet)
        return sheet

    def agreement(self) -> Agreement:
        """Measure the grader against the labels of the random sample.

        Returns:
            An Agreement. Its summary has the agreement and kappa, and `.confusion` the confusion matrix, all with
            95% intervals.

        Example:
            >>> run.agreement().confusion
        """
        if not (found := self._agreement):
            raise InputError(
                "this run has no label from a random sample on a reply that the grader judged; label some in "
                "tk.widgets.browse(run, label=30), or use run.with_labels"
            )
        return found

    def add_labels(self, labels: Iterable[Label]) -> None:
        """In place, as the row browser gives them."""
        self.rows = labelled(self.rows, labels, self._measured)

    def footnotes(self) -> list[str]:
        logs = sample_logs(self.rows)
        sample = f"Corrected by a random sample of {counted(len(logs), 'reply', 'replies')}, {labeller_words(logs)}."
        return [*super().footnotes(), *[sample] * bool(logs)]

    @abstractmethod
    def _measured(self, row: Row) -> Row:
        """The row with the columns of its task's metrics."""

    @property
    def _agreement(self) -> Agreement | None:
        found = Agreement(self.rows, self.provenance)
        return found if sample_logs(self.rows) and len(found.pairs) else None

    def _with_corrected(self, metrics: Sequence[MetricSpec]) -> list[MetricSpec]:
        """Each that the labels correct is followed by its corrected one: the first, and a refusal task's rate."""
        if not sample_logs(self.rows):
            return list(metrics)
        first = metrics[0] if self.rows["sample_label"].dropna().isin((0, 1)).all() else SCORE
        found = [metrics[0], CorrectedMean(f"{first.name}_corrected")]
        for one in metrics[1:]:
            sense: Json = {"complement": True, "higher_is_better": one.higher_is_better}
            found += [one, CorrectedMean(f"{one.name}_corrected", **sense)] if one.field == "unwanted" else [one]
        return found

    def _override_words(self) -> list[str]:
        logs, graded = [*logs_of(self.rows, "override").values()], logs_of(self.rows, "graded").values()
        changed = sum("score" in cells for cells in graded)
        words = f"We overrode {counted(len(logs), 'verdict')} of the grader's ({labeller_words(logs)})"
        apart = " Each criterion's own figure is still the judge's." * bool(judged.metrics(self.provenance))
        return [f"{words}, which changed {counted(changed, 'score')}.{apart}"] * bool(logs)

    def _label_notes(self) -> list[Note]:
        logs = [*logs_of(self.rows, "label").values()]
        notes = [Note("overrides", words) for words in self._override_words()]
        if sample := sample_logs(self.rows):
            measured = f" The grader {found.in_words}." if (found := self._agreement) else ""
            notes.append(Note("labels", sample_words(self.rows) + measured))
        if waiting := len(logs) - len(sample):
            text = f"Labels that do not count until the replies drawn before them have one too: {waiting:,}."
            notes.append(Note("labels_waiting", text))
        logs += logs_of(self.rows, "override").values()
        same = self.scale.rubrics_alike if logs else ()
        if other := sum(log["rubric"] not in same for log in logs):
            text = f"Labels given under another rubric or scale, which hold only if this one asks the same: {other:,}."
            notes.append(Note("labels_other_rubric", text))
        return notes

    def _label_methods(self) -> list[str]:
        if not sample_logs(self.rows):
            unmeasured = "The judge's agreement with labels was not measured."
            return [*self._override_words(), unmeasured * bool(judged.rubric_of(self.provenance))]
        return [
            *self._override_words(),
            sample_words(self.rows),
            found.measured_words() if (found := self._agreement) else "",
            "The corrected estimate combines those labels with the grader's own scores of all replies, by "
            "prediction-powered inference with power tuning (PPI++), with the question as the unit.",
            *(note for note in self._label_notes() if note.code == "labels_other_rubric"),
        ]


def origin(random: object, by: object) -> Json:
    """What a table cannot show of its labels."""
    if not isinstance(random, bool):
        raise InputError(
            "say how these replies were picked: random=True for a random sample, which corrects the estimate, "
            "or random=False for ones that someone chose, which override the grader"
        )
    return {"use": "sample" if random else "override", "by": labeller(by)}


def labeller(by: object) -> str:
    if not (isinstance(by, str) and by.strip()):
        raise InputError('say who gave the labels, such as by="two of the authors" or by="model-labelled"')
    return by.strip()
