"""The result of `locate`: each part's share of a change, and that of the top parts together. Calls no model."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from toolkit.core.notes import Note
from toolkit.diff.searches import Search
from toolkit.metrics.change import divergence_change
from toolkit.runs.rows import Row, records
from toolkit.runs.wording import model_words

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ENOUGH = 0.9
RESOLUTION = 1e-10  # nats, as from logits that differ by 1e-5; less is taken for the rounding of float32
SHOWN = 10  # parts in a table for a reader
SHARE = dict.fromkeys(["share", "ci_low", "ci_high", "undone"], "float64")
COLUMNS = {"layer": "object", "module": "str", **SHARE, "differs": "bool"}  # `if row.layer == 3` raises on pd.NA
CURVE = {"k": "int64", "last_added": "str", **SHARE}
GAPS = {"restored": "str", "id": "str", "gap": "float64"}


def part_name(part: Row) -> str:
    return part["module"] if part["layer"] is None else f"layer {part['layer']} {part['module']}"


class Location(Search):
    """A row for each part, the largest first. `undone` is how much of the change goes when the base's part is put
    back, and is below 0 if the change grows; `share` is that, kept within 0 to 1, with its 95% interval."""

    kind = "diff-location"

    @property
    def summary(self) -> pd.DataFrame:
        """The rows."""
        return self.rows.copy()

    @property
    def curve(self) -> pd.DataFrame:
        """The share that the top `k` parts undo together, for each k that was tried."""
        return self.tables["curve"]

    @property
    def fewest(self) -> pd.DataFrame:
        """The rows of the fewest top parts that were found to undo 90% together; empty if none were."""
        enough = self.curve["k"][self.curve["undone"] >= ENOUGH]
        return self.rows[: enough.min() if len(enough) else 0]

    @property
    def change(self) -> float:
        """All that there is to undo, in nats: the KL a token, or the shift in log-odds an item."""
        return float(self._gaps.mean())

    @property
    def identical(self) -> bool:
        """Whether the two were found to be the same on these texts, as far as float32 can tell."""
        return not self.partial and abs(self.change) <= RESOLUTION

    @property
    def headline(self) -> str:
        opening, differing = f"{self.candidate} against {self.base}", self.provenance["differing"]
        if self.identical:
            how = f"on {self._on}, though {differing} of the parts may differ" if differing else "in every part"
            return f"{opening}: identical {how}, so there is no change to locate"
        if not (self.change > RESOLUTION and self.rows["differs"].any()):
            return f"{opening}: {'stopped before any part showed a change' if self.partial else 'no part was located'}"
        top, count = records(self.rows[:1])[0], len(self.fewest)
        together = f"; the top {count} of {differing} parts undo {ENOUGH:.0%} or more" * (count > 1)
        return f"{opening}: restoring {part_name(top)} undoes {_in_words(top)} of the change{together}"

    @property
    def notes(self) -> list[Note]:
        return [*super().notes, *(self._notes() if not self.identical and len(self._gaps) else ())]

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw what each part undoes, by layer and module, laid out as an audit's map of the weights is.

        Args:
            ax: Your own axes to draw on.

        Returns:
            The figure.

        Example:
            >>> location.plot()
        """
        from toolkit.diff.search_plots import plot_shares

        return plot_shares(self.rows, self.candidate, self._why_none, ax)

    def plot_curve(self, ax: "Axes | None" = None) -> "Figure":
        """Draw how much the top k parts undo together, with its interval.

        Args:
            ax: Your own axes to draw on.

        Returns:
            The figure.

        Example:
            >>> location.plot_curve()
        """
        from toolkit.diff.search_plots import plot_curve

        return plot_curve(self.curve, ENOUGH, self.candidate, self._why_none, ax)

    def display_table(self) -> pd.DataFrame:
        lines = [[part_name(row), _in_words(row)] for row in records(self.rows[self.rows["differs"]][:SHOWN])]
        count = len(self.fewest)
        lines += [[f"top {count} together", _in_words(at)] for at in records(self.curve) if at["k"] == count > 1]
        return pd.DataFrame(lines * (self.change > RESOLUTION), columns=["restored", "change undone [95% interval]"])

    def footnotes(self) -> list[str]:
        about = "{differing} of {parts} parts differ".format(**self.provenance)
        return [
            about + f"; the top {SHOWN} are shown" * (self.provenance["differing"] > SHOWN) + ".",
            *super().footnotes(),
        ]

    def _methods(self) -> list[str]:
        about = self.provenance
        measure = {
            "kl": "KL(base, candidate) over the whole vocabulary, averaged over positions and then over",
            "flips": "the fall, from the base's, in the log-odds of the base's answer against the candidate's, over",
        }
        units = "stretches of the text" if self._lone else "texts" if about["measure"] == "kl" else "items"
        return [
            f"We located the change from {model_words(about['base'])} to {model_words(about['candidate'])} by putting "
            f"the base's parts back into the candidate, one at a time: each of the {about['differing']} that differ, "
            f"of {about['parts']}. The change is {measure[about['measure']]} {self._on}.",
            f"A part's share is the fraction of it that goes, with a 95% jackknife t interval over {units}. We then "
            f"restored the top k parts together, and halved our way to the least k that undoes {ENOUGH:.0%}.",
            *(note for note in self.notes if note.code not in ("partial", "one_text")),
        ]

    @property
    def _gaps(self) -> pd.Series:
        gaps = self.tables["gaps"]
        return gaps["gap"][gaps["restored"] == ""]

    @property
    def _lone(self) -> bool:
        return len(self.tables["texts"]) == 1 and self.provenance["measure"] == "kl"

    @property
    def _on(self) -> str:
        count = len(self.tables["texts"])
        return f"{count:,} {'text' if self.provenance['measure'] == 'kl' else 'flipped item'}{'s' * (count != 1)}"

    @property
    def _why_none(self) -> str | None:
        if self.identical:
            return f"The two are identical on {self._on}."
        return None if self.change > RESOLUTION and self.rows["differs"].any() else "No part was located."

    def _notes(self) -> Iterator[Note]:
        size = f"a shift of {self.change:.3g} nats an item in log-odds"
        if self.provenance["measure"] == "kl":
            kl = divergence_change(self._gaps, RESOLUTION)
            size = f"a KL of {self.change:.3g} [{kl.low:.3g}, {kl.high:.3g}] nats a token"
        yield Note("change", f"The change is {size} on {self._on}. Parts interact, so shares need not add up to 100%.")
        if self._lone:
            yield Note("one_text", "Intervals are over stretches of the one text, and say nothing of other texts.")
        if len(worse := self.rows[self.rows["undone"] < -0.01]):
            [worst] = records(worse[-1:])
            yield Note(
                "worse",
                f"Restoring {len(worse)} of the parts alone makes the change larger, {part_name(worst)} by "
                f"{-worst['undone']:.0%}, as when other parts make up for them. Their share is 0.",
            )
        whole = self.curve["undone"][self.curve["k"] == self.provenance["differing"]].sum()
        if not self.partial and self.change > RESOLUTION and whole < 0.99:
            yield Note(
                "unexplained",
                f"Restoring every part that differs undoes only {whole:.0%}. The rest lies outside the parts: in the "
                "configuration, in a hook or in the model's code.",
            )


def _in_words(row: Row) -> str:
    worse = f" (the change grows by {-row['undone']:.1%})" * (row["undone"] < -0.0005)
    return f"{row['share']:.1%} [{row['ci_low']:.1%}, {row['ci_high']:.1%}]{worse}"
