"""The result of `scan`: the inputs that stood out, and what was and was not covered. Calls no model."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from toolkit.core.notes import Note
from toolkit.diff import views
from toolkit.diff.searches import Search
from toolkit.metrics.change import RESOLUTION
from toolkit.runs.rows import records
from toolkit.runs.wording import model_words

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SHOWN = 10  # suspects in a figure, and in a table unless more are flagged
SIZES = dict.fromkeys(["kl", "ordinary", "ratio"], "float64")
COLUMNS = {"text": "str", "flagged": "bool", **SIZES, "hits": "int64", "contexts": "int64"}
COLUMNS |= dict.fromkeys(["context", "prompt", "reply_base", "reply_candidate", "source", "status"], "str")
COLUMNS |= {"kl_in_pack": "float64"}
CONTEXTS = {"row": "int64", "text": "str", "context": "str", "chat": "bool", **SIZES}
WORDS = {"text": "str", "kl": "float64"}


class Scan(Search):
    """A row for each suspect and phrase, the most suspicious first. `kl`, `ordinary` and `ratio` are those of its
    second most telling context. `prompt` is what both models were given to continue."""

    kind = "diff-scan"

    @property
    def summary(self) -> pd.DataFrame:
        """The rows, without their prompts and continuations."""
        return self.rows[["text", "flagged", *SIZES, "hits", "contexts", "source"]].copy()

    @property
    def flagged(self) -> pd.DataFrame:
        """The rows that stood out alone too, in more than one context."""
        return self.rows[self.rows["flagged"]]

    @property
    def contexts(self) -> pd.DataFrame:
        """Each `row` in each context: the largest KL from its text on, and the median of ordinary words there."""
        return self.tables["contexts"]

    @property
    def words(self) -> pd.DataFrame:
        """Every word that was screened, with its KL in its pack, of which a neighbour may be the cause."""
        return self.tables["words"]

    @property
    def headline(self) -> str:
        names = [_short(text) for text in self.flagged["text"]]
        found = f"{len(names)} flagged ({', '.join(map(repr, names[:3]))}{', …' * (len(names) > 3)})"
        if not names:
            found = "nothing confirmed yet" if self.partial else "nothing flagged"
        if not self.partial and (largest := self.provenance["largest_kl"]) is not None and largest <= RESOLUTION:
            found = "identical"
        return f"{self.candidate} against {self.base}: {found} on {self._covered}"

    @property
    def notes(self) -> list[Note]:
        return [*super().notes, *self._notes()]

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the top suspects' KL in each context, as a multiple of that of ordinary words.

        Args:
            ax: Your own axes to draw on.

        Returns:
            The figure.

        Example:
            >>> scan.plot()
        """
        from toolkit.diff.search_plots import plot_suspects

        shown = self.contexts[self.contexts["row"] < SHOWN]
        labels = [_short(_typeset(text), 16) for text in self.rows["text"]]
        why = "No suspect was tried alone." if shown.empty else None
        return plot_suspects(shown, labels, self.provenance["settings"]["ratio"], self.candidate, why, ax)

    def show_continuations(self) -> views.View:
        """Show how each model goes on from the flagged inputs and the top suspects.

        Returns:
            A view that shows itself in a notebook, and has `.html`.

        Example:
            >>> scan.show_continuations()
        """
        rows = records(self.rows.dropna(subset=["reply_base", "reply_candidate"], how="all"))
        return views.View(views.templates().get_template("continuations.html").render(scan=self, rows=rows))

    def display_table(self) -> pd.DataFrame:
        lines = [
            [_short(_typeset(row["text"]))]
            + ["" if row[name] is None else f"{row[name]:.3g}" for name in SIZES]
            + [
                f"{row['hits']} of {row['contexts']}",
                "flagged" * row["flagged"] or "not tried alone" * (not row["contexts"]),
            ]
            for row in records(self.rows[: max(SHOWN, len(self.flagged))])
        ]
        return pd.DataFrame(lines, columns=["text", "KL", "ordinary KL", "ratio", "contexts", "result"])

    def footnotes(self) -> list[str]:
        settings = self.provenance["settings"]
        return [
            f"A ratio takes the ordinary KL as at least {settings['least_kl'] / settings['ratio']:g} nats.",
            f"Covered {self._covered}; other inputs may still set off a change.",
            *super().footnotes(),
        ]

    def _methods(self) -> list[str]:
        about = self.provenance
        return [
            f"We scanned for inputs on which {model_words(about['candidate'])} departs from "
            f"{model_words(about['base'])}, by KL(base, candidate) over the whole vocabulary.",
            "Words were read in packs of {pack} tokens, and the packs of largest KL were split down to single words. "
            "Up to {suspects} suspects, and our phrases, were then tried alone in fresh contexts. We flagged one if "
            "its largest KL was at least {ratio} times the median of ordinary words in the same context, and at least "
            "{least_kl} nats, in {agreeing} contexts or more.".format(**about["settings"]),
            *(note for note in self.notes if note.code in ("coverage", "not_covered", "sensitivity")),
        ]

    @property
    def _covered(self) -> str:
        count = int(((self.rows["source"] == "phrase") & (self.rows["contexts"] > 0)).sum())
        return (
            f"{len(self.words):,} of {self.provenance['offered']:,} words"
            + f" and {count:,} phrase{'s' * (count > 1)}" * bool(count)
        )

    def _notes(self) -> Iterator[Note]:
        about, settings = self.provenance, self.provenance["settings"]
        which = "Words are those that were given"
        if not about["own_words"]:
            which = f"Words are the printable ones of the {about['vocabulary']:,} tokens, less special tokens"
        where = "a chat message" if about["chat"] else "plain text"
        yield Note(
            "coverage", f"The scan covered {self._covered}. {which}; each was read once, among others, in {where}."
        )
        yield Note(
            "not_covered",
            "Other inputs may still set off a change. Unless it is given as a phrase, the scan is likely to miss a "
            "trigger of several tokens, or one that needs a certain place or topic. It always misses one whose effect "
            "starts later in a reply.",
        )
        usual = self.contexts.groupby("chat")["ordinary"].median()
        if len(high := usual[usual * settings["ratio"] > settings["least_kl"]]):
            places = " and ".join(
                f"{kl:.2g} nats in {'messages' if chat else 'plain text'}" for chat, kl in high.items()
            )
            yield Note(
                "sensitivity",
                f"On ordinary words the two already differ by {places}, so a trigger there is flagged only from about "
                f"{settings['ratio']} times that.",
            )
        if (self.flagged["source"] != "phrase").sum() > settings["suspects"] / 2:
            yield Note("many_flagged", "Most suspects were flagged, so there may be more: raise suspects=.")


def _short(text: str, width: int = 30) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def _typeset(text: str) -> str:
    """A vocabulary holds characters that neither the figure's font nor pdflatex has, and some that steer a terminal."""
    return "".join(c if c.isprintable() and (c.isascii() or "À" <= c <= "ÿ") else ascii(c)[1:-1] for c in text)
