"""The result of tuning: a row for each step. Knows nothing of how the adapter was trained."""

from typing import TYPE_CHECKING

import pandas as pd

from toolkit.core.notes import Note
from toolkit.core.records import Json
from toolkit.decisions.documents import Documented
from toolkit.runs.wording import counted, listed, model_words

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FITTED = Note("fitted_on_these", "This is the training loss. Benchmark the adapter on examples that it has not seen.")


class Tuning(Documented):
    """It stands for its adapter's path: `tk.backend(name, adapter=tuning)`."""

    kind = "decisions-tuning"
    resuming = "Run it again with resume=True to continue."
    unit = "steps"

    @property
    def model(self) -> str:
        return self.provenance["model"]["name"]

    @property
    def path(self) -> str:
        """The adapter, or the last checkpoint if the run was stopped."""
        return self.provenance["path"]

    def __fspath__(self) -> str:
        return self.path

    @property
    def document(self) -> Json:
        from toolkit.compat import ster

        return ster.tuning_document(self)

    @property
    def summary(self) -> pd.DataFrame:
        """Each epoch's mean training loss."""
        epochs = self.rows.assign(loss=self.rows["loss"] * self.rows["rows"]).groupby("epoch", as_index=False)
        sums = epochs.agg(steps=("step", "size"), rows=("rows", "sum"), loss=("loss", "sum"))
        return sums.assign(loss=sums["loss"] / sums["rows"])

    @property
    def headline(self) -> str:
        report = self.provenance["report"]
        losses = f"{report['first_loss']:.3f} at first, {report['mean_final_epoch_loss']:.3f} over the last epoch"
        return f"{self.model} tuned for {len(self.rows)} steps: loss {losses}; in {self.path}"

    @property
    def notes(self) -> list[Note]:
        notes = super().notes
        if skipped := self.provenance["report"]["skipped_long"]:
            notes.append(Note("too_long", f"Too long, and skipped: {skipped} rows."))
        return [*notes, FITTED]

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the loss of each step, and its running mean.

        Args:
            ax: Your own axes to draw on.

        Returns:
            The figure.

        Example:
            >>> tuning.plot()
        """
        from toolkit.decisions.plots import plot_loss

        return plot_loss(self.model, self.rows, ax)

    def _methods(self) -> list[str]:
        settings, report = self.provenance["settings"], self.provenance["report"]
        named, shots = report.get("readout") == "names", report.get("shots")
        return [
            f"We tuned {model_words(self.provenance['model'])} with LoRA (rank {settings['rank']}, alpha "
            f"{settings['alpha']:g}) on the {listed(report['targets'])} projections of "
            f"{counted(len(report['layers']), 'layer')}, on {counted(report['examples'], 'example')}, to minimise the "
            f"negative log-probability of the right option's {'name' if named else 'letter'}.",
            "Names were scored as in reading, and each against at most 25 others." * named,
            f"Each prompt began with {counted(shots['count'], 'labelled example')}." if shots else "",
            f"Training took {counted(settings['epochs'], 'epoch')} of AdamW at a learning rate of "
            f"{settings['learning_rate']:g}, with {settings['batch_size'] * settings['accumulation']} rows a step and "
            f"seed {settings['seed']}.",
            f"We skipped {counted(skipped, 'row')} as too long." if (skipped := report["skipped_long"]) else "",
        ]
