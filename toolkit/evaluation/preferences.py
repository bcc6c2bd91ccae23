"""The result of judging in pairs: win rates, the judge's own leanings, and ratings. Calls no judge."""

from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING

import pandas as pd

from toolkit.core.notes import Note
from toolkit.metrics.metric import Estimate, MetricSpec
from toolkit.metrics.ratings import bradley_terry
from toolkit.metrics.standard import bounds
from toolkit.runs import Run, judged, wording
from toolkit.runs.rows import Row, status_counts
from toolkit.runs.wording import counted, listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLUMNS = {
    "id": "str",
    "sample": "int64",
    "status": "str",
    "score": "float64",  # b's share of the two verdicts
    **dict.fromkeys(["question", "model_a", "model_b", "reply_a", "reply_b"], "str"),
    **dict.fromkeys(["winner_a_first", "winner_b_first", "judge_reason", "judge_prompt", "error"], "str"),
    **dict.fromkeys(["consistent", "tied", "to_first", "to_longer"], "float64"),
    "probabilities": "object",
    "cut_off": "int64",  # of the two replies
    "cached": "bool",
    "metadata": "object",
}
SAME_RATING = 1e-6  # log-odds; a smaller difference is the fit's rounding
WIN_RATE = MetricSpec("win_rate", "win rate")
OF_THE_JUDGE = [
    MetricSpec("order_consistency", "same in both orders", field="consistent"),
    MetricSpec("tie_rate", "called a tie", field="tied"),
    MetricSpec("first_preference", "first place wins", field="to_first"),
    MetricSpec("longer_preference", "longer reply wins", field="to_longer"),
]
LABELS = {metric.name: metric.description for metric in [WIN_RATE, *OF_THE_JUDGE]} | {"rating": "rating"}
LABELS |= {"win_rate_failures_wrong": "failures as losses", "win_rate_failures_right": "failures as wins"}


class Preferences(Run):
    """A row for each pair of replies, judged in both orders. Questions weigh the same, and a tie counts half."""

    kind, unit = "eval-pairwise", "pairs"

    @property
    def models(self) -> list[str]:
        return self.provenance["models"]

    @property
    def model(self) -> str:
        return listed(self.models)

    @property
    def dataset(self) -> str:
        return listed(dict.fromkeys(run["data"]["name"] for run in self.provenance["runs"]))

    @property
    def judge(self) -> str:
        about = self.provenance
        return wording.model_label(about["judge"]) if "judge" in about else f"the function {about['function']}"

    @property
    def summary(self) -> pd.DataFrame:
        """Ratings, best first; each `model`'s win rate `against` each earlier one; and the judge's own metrics."""
        rows, lines = self.rows, []
        if len(self.models) > 2:
            for name, line in self._ratings[0].iterrows():
                own = rows[rows["model_a"].eq(name) | rows["model_b"].eq(name)]
                lines.append(_line("rating", own, WIN_RATE.measure(own)._replace(**line), name))
        for a, b in combinations(self.models, 2):
            own = rows[rows["model_a"].eq(a) & rows["model_b"].eq(b)]
            uncertain = len(self.models) == 2 and own["score"].isna().any()
            metrics = [WIN_RATE, *(bounds(WIN_RATE) if uncertain else ())]
            lines += [_line(metric.name, own, metric.measure(own), b, a) for metric in metrics]
        return pd.DataFrame(lines + [_line(metric.name, rows, metric.measure(rows)) for metric in OF_THE_JUDGE])

    @property
    def headline(self) -> str:
        line = self.summary.to_dict("records")[0]
        if line["metric"] == "rating":
            ratings = self._ratings[0]["value"]
            level = [name for name in self.models if ratings[name] >= line["value"] - SAME_RATING]
            found = f"{line['model']} is rated highest, {_in_figures(line)}" if line["n"] else "not measured"
            found = f"{listed(level)} share the highest rating" if len(level) > 1 else found
            return f"{len(self.models)} models, judged by {self.judge}: {found}"
        return f"{line['model']} against {line['against']}, judged by {self.judge}: win rate {_in_figures(line)}"

    @property
    def notes(self) -> list[Note]:
        about, rows, notes = self.provenance, self.rows, super().notes
        for name, run, unpaired in zip(self.models, about["runs"], about["unpaired"], strict=True):
            notes += [Note("partial", f"The run of {name} is PARTIAL.")] * ("partial" in run)
            text = f"Left out because only {name} was asked them: {counted(unpaired, 'question')}."
            notes += [Note("left_out", text)] * bool(unpaired)
        models = [run["model"] for run in about["runs"]]
        if any(map(wording.is_simulated, [*models, about.get("judge", {})])):
            notes.append(Note("simulated", "SIMULATED: replies or verdicts came from `evalbook simulate`."))
        cut = int(rows.loc[rows["score"].notna(), "cut_off"].sum())
        notes += judged.judge_notes(about.get("judge", {}), models, self._chances, cut)
        notes += wording.failure_notes(rows, "the win rate")
        if cached := int(rows["cached"].sum()):
            notes.append(Note("cached", f"{cached} of {len(rows)} results came from the cache."))
        return notes + self._rating_notes()

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the win rate above the judge's leanings, or for three or more runs their ratings.

        Args:
            ax: Your own axes to draw on.

        Returns:
            The figure.

        Example:
            >>> tk.pairwise(run_a, run_b, judge=judge).plot()
        """
        from toolkit.evaluation.preference_plots import plot_ratings, plot_win_rate

        lines, judge = self.summary, self.judge if "judge" in self.provenance else "a function"
        lines["label"] = lines["metric"].map(LABELS)
        return (plot_ratings if len(self.models) > 2 else plot_win_rate)(lines, judge, self.footnotes(), ax)

    def display_table(self) -> pd.DataFrame:
        from toolkit.paper.style import short_names
        from toolkit.paper.tables import Cell

        short, cells = dict(zip(self.models, short_names(self.models, width=200), strict=True)), []
        for line in self.summary.to_dict("records"):
            sides = " v. ".join(short[name] for name in (line["model"], line["against"]) if name)
            label = LABELS[line["metric"]] + f": {sides}" * (line["metric"] in ("rating", "win_rate"))
            value, bracket, interval = _in_figures(line).partition("[")
            cells.append([label, Cell(value.strip(), bracket + interval), line["n"]])
        return pd.DataFrame(cells, columns=["metric", "value [95% interval]", "n"])

    @cached_property
    def _ratings(self) -> tuple[pd.DataFrame, bool]:
        games = self.rows.dropna(subset="score").groupby(["id", "model_a", "model_b"], sort=False)["score"].mean()
        ratings, padded = bradley_terry(games.rename_axis(["id", "a", "b"]).reset_index(name="share"))
        return ratings.reindex(self.models).sort_values("value", ascending=False, kind="stable"), padded

    @property
    def _chances(self) -> list[judged.Chances]:
        return [one for both in self.rows["probabilities"].dropna() for one in both]

    def _rating_notes(self) -> list[Note]:
        if len(self.models) < 3:
            return []
        ratings, padded = self._ratings
        text = "Some models won or lost every comparison, so one tie was added to each pair to keep the ratings finite."
        apart = ratings.index[ratings["value"].isna()]
        unrated = Note("not_rated", f"Not rated, as no judged pair links them to the others: {listed(apart)}.")
        return [Note("ratings_padded", text)] * padded + [unrated] * bool(len(apart))

    def _methods(self) -> list[str]:
        about, rows = self.provenance, self.rows
        models, first = listed(wording.model_words(run["model"]) for run in about["runs"]), about["runs"][0]
        judge = [f"The judge was {self.judge}."]
        if "judge" in about:
            shown = "the" if about["reference"] else "no"
            judge = [
                f"The judge was {wording.model_words(about['judge'])}. It saw {shown} reference answer, and the rubric "
                f'"{about["rubric"]}"{"." * (about["rubric"][-1] != ".")}',
                judged.readout_words(self._chances),
                "A tie had to be likelier than the two replies together." * any(self._chances),
            ]
        failures = int(rows["score"].isna().sum())
        return [
            f"We compared the replies of {models} to {counted(rows['id'].nunique(), 'question')} of "
            f"{wording.data_words(first['data'])}, in {counted(len(rows), 'pair')}, each judged in both orders.",
            *judge,
            "A win rate is the mean over both orders, with a tie as half a win, and has a 95% Wilson interval with the "
            "question as the unit.",
            "Ratings are Bradley-Terry log-odds with a mean of 0, and have 95% sandwich intervals clustered by "
            "question." * (len(self.models) > 2),
            f"We excluded {counted(failures, 'pair')} with a failed reply or verdict." * bool(failures),
            *(note for note in self.notes if note.code in ("self_judged", "judged_cut_off", "simulated")),
            *self._rating_notes(),
        ]


def _line(metric: str, rows: pd.DataFrame, estimate: Estimate, model: str = "", against: str = "") -> Row:
    counts = {status: count for status, count in status_counts(rows).items() if status in ("ok", "too_long", "error")}
    about = {"metric": metric, "model": model, "against": against}
    return about | estimate._asdict() | counts | {"is_rate": metric != "rating"}


def _in_figures(line: Row) -> str:
    return wording.with_interval(line["value"], line["ci_low"], line["ci_high"], ".1%" if line["is_rate"] else "+z.2f")
