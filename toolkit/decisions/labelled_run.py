"""What a benchmark and a calibration share: rows of labelled questions, their caveats and their figure."""

from typing import TYPE_CHECKING

import pandas as pd

from toolkit.core.notes import Note
from toolkit.core.records import Json
from toolkit.decisions.asking import overlap_note
from toolkit.decisions.documents import Documented
from toolkit.decisions.letters import missing_notes
from toolkit.decisions.names import BLANK
from toolkit.decisions.scaling import Scaling
from toolkit.runs.rows import answered
from toolkit.runs.wording import counted, exclusion_words, failure_notes, mass_notes, model_label, model_words

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FEW = 20  # examples
NOT_FOR_METHODS = ("partial", "too_long", "error", "fitted_on_these")  # notes that it words itself, or that only advise


def reading_words(about: Json) -> str:
    """What follows the model's name, unless it is read as ster reads."""
    shots = f" with {counted(about['shots']['count'], 'shot')}" if about.get("shots") else ""
    return f", by {about['readout']}{shots}" if "readout" in about else ""


class LabelledRun(Documented):
    """A row for each labelled question. `top` is the probability of the model's answer, `extracted`."""

    @property
    def model(self) -> str:
        return model_label(self.provenance["model"])

    @property
    def notes(self) -> list[Note]:
        notes = super().notes
        notes += [overlap_note(count, use) for use, count in self.provenance["overlap"].items() if count]
        notes += failure_notes(self.rows, "every metric")
        notes += failure_notes(self.tables.get("control", self.rows[:0]), "the control")
        notes += missing_notes(self.rows["missing_letters"].sum())
        notes += mass_notes(self.rows["option_mass"].dropna().tolist())
        if (examples := self._answered["example"].nunique()) < FEW:
            text = f"Resampling {counted(examples, 'example')} gives intervals that are too narrow."
            notes.append(Note("few_examples", text))
        if makers := self.provenance["data"]["labelled_by"]:
            notes.append(
                Note("model_labelled", f"These examples are model-labelled, unchecked, by {', '.join(makers)}.")
            )
        return notes

    def mistakes(self, count: int = 10) -> pd.DataFrame:
        """List the wrong answers that the model was surest of.

        Args:
            count: The most rows to give.

        Returns:
            Each one's state, question, label, answer and probability, surest first.

        Example:
            >>> run.mistakes(5)
        """
        wrong = self._answered[~self._answered["correct"]].sort_values("top", ascending=False, kind="stable")
        return wrong[["id", "state", "question", "gold", "extracted", "top"]].head(count).reset_index(drop=True)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the reliability diagram: accuracy against stated probability, with intervals and counts.

        Args:
            ax: Your own axes to draw on.

        Returns:
            The figure.

        Example:
            >>> run.plot()
        """
        from toolkit.decisions.plots import plot_reliability

        return plot_reliability(self.model, self._curves(), self._bins, ax)

    def _methods(self) -> list[str]:
        about, data, scaling = self.provenance["about"], self.provenance["data"], self._scaling
        orders = f"up to {about['permutations']} cyclic orders" if about["permutations"] else "every cyclic order"
        averaged = f"and averaged their logarithms over {orders} of the options"
        averaged = "with the options in one order" if about["permutations"] == 1 else averaged
        model, shots = model_words(self.provenance["model"]), about.get("shots")
        asked = f"{counted(len(self.rows), 'question')} on {counted(data['examples'], 'example')}"
        asked += f" (content hash {data['sha256'][:12]})"
        read = f"We read the probabilities that {model} gives to the options' letters, for {asked}, {averaged}."
        if about.get("readout") == "names":
            read = (
                f"For {asked}, we scored each option by the log-probability that {model} gives to its name after the "
                f'text, less that after the text "{BLANK}", over the square root of its number of words. No chat '
                "template was applied."
            )
        return [
            f"{read} Nothing was sampled.",
            f"Each prompt began with {counted(shots['count'], 'labelled example')} (hash {shots['sha256'][:12]})."
            if shots
            else "",
            f"Each option's mean score over {counted(scaling.prior_texts, 'text')}, unlabelled, was subtracted."
            * bool(scaling.prior),
            f"The scores were scaled by a temperature of {scaling.words}, fitted to the negative log-likelihood."
            * bool(scaling.path),
            exclusion_words(self.rows),
            f"The expected calibration error has {counted(self._bins, 'equal-width bin')}. Intervals are 95% "
            "percentile intervals from resampling whole examples, widened to Wilson's for accuracy.",
            *(note for note in self.notes if note.code not in NOT_FOR_METHODS),
        ]

    def _curves(self) -> dict[str, pd.DataFrame]:
        return {"calibrated" if self._scaling.path else "raw": self._answered}

    @property
    def _reading(self) -> str:
        return reading_words(self.provenance["about"])

    @property
    def _answered(self) -> pd.DataFrame:
        return answered(self.rows)

    @property
    def _bins(self) -> int:
        return self.provenance["ece_bins"]

    @property
    def _scaling(self) -> Scaling:
        return Scaling.model_validate(self.provenance["scaling"])
