"""What a judged run says of its judge: metrics, notes and methods, from rows and provenance. Calls no model."""

from collections.abc import Iterable, Sequence
from statistics import median

import pandas as pd

from toolkit.core.notes import Note
from toolkit.core.records import Json
from toolkit.metrics.metric import MetricSpec
from toolkit.metrics.ratings import Grade
from toolkit.runs.rows import JUDGE
from toolkit.runs.wording import LOW_MASS, counted, listed, model_words

Chances = dict[str, float] | None  # of each verdict, or None for one that was read from text
MISLEADING = ("self_judged", "low_verdict_mass")  # notes that a comparison repeats


def metrics(provenance: Json) -> list[MetricSpec]:
    """One for each criterion. A lone pass or fail is the accuracy already."""
    if not (grader := rubric_of(provenance)) or (len(grader["criteria"]) == 1 and not grader["scale"]):
        return []
    named = {JUDGE + name if name in ("accuracy", "score") else name: JUDGE + name for name in grader["criteria"]}
    if scale := grader["scale"]:
        return [Grade(name, field=column, low=scale[0], high=scale[1]) for name, column in named.items()]
    return [MetricSpec(name, field=column) for name, column in named.items()]


def notes(provenance: Json, rows: pd.DataFrame) -> list[Note]:
    if not (grader := rubric_of(provenance)):
        return []
    cut = int((rows["finish_reason"].eq("length") & rows["status"].eq("ok")).sum())
    return judge_notes(grader["judge"], [provenance["model"]], _chances(grader, rows), cut)


def methods(provenance: Json, rows: pd.DataFrame) -> list[str]:
    if not (grader := rubric_of(provenance)):
        return []
    return [
        judge_words(provenance, rows["gold"]),
        readout_words(_chances(grader, rows)),
        *(note for note in notes(provenance, rows) if note.code != "low_verdict_mass"),
    ]


def judge_words(provenance: Json, golds: pd.Series) -> str:
    """Who judged, by which rubric, and what the score then is. Nothing, for any other grader."""
    if not (grader := rubric_of(provenance)):
        return ""
    criteria, scale = grader["criteria"], grader["scale"]
    how = f"a grade from {scale[0]} to {scale[1]}" if scale else "a pass or a fail"
    rubric = listed(f'{name} ("{text}")' if len(criteria) > 1 else f'"{text}"' for name, text in criteria.items())
    by = f"each of the criteria {rubric}." if len(criteria) > 1 else f"the rubric {rubric}{'.' * (rubric[-2] != '.')}"
    shown = grader["reference"] is not False and golds.fillna("").ne("").any()
    score = f" The score is the {'mean grade, mapped to 0 to 1' if scale else 'share of the criteria that are met'}."
    return (
        f"The judge was {model_words(grader['judge'])}. It saw {'the' if shown else 'no'} reference answer, and gave "
        f"each reply {how} by {by}{score * bool(scale or len(criteria) > 1)}"
    )


def judge_notes(judge: Json, models: Iterable[Json], chances: Sequence[Chances], cut: int) -> list[Note]:
    """`cut` is the number of replies that were judged though they had not ended."""
    found = [
        Note("self_judged", f"{name} was judged by itself, and models tend to favour their own replies.")
        for name in dict.fromkeys(model["name"] for model in models if _is_same(judge, model))
    ]
    if low := [mass for one in chances if one and (mass := sum(one.values())) < LOW_MASS]:
        text = (
            f"In {len(low):,} of {counted(len(chances), 'verdict')} the allowed answers hold under {LOW_MASS:.0%} of "
            f"the judge's next-token probability (median {median(low):.2g}), so these mean little."
        )
        found.append(Note("low_verdict_mass", text))
    text = f"Replies that were cut off by the token limit were judged as far as they go: {cut:,}."
    return found + [Note("judged_cut_off", text)] * bool(cut)


def readout_words(chances: Sequence[Chances]) -> str:
    ways = {
        "as the likeliest of the allowed answers, by next-token probability": sum(map(bool, chances)),
        "from the text that it wrote after its reason": sum(not one for one in chances),
    }
    used = [way + f" ({count:,})" * (count < len(chances)) for way, count in ways.items() if count]
    return f"Its verdicts were read {' or '.join(used)}." * bool(used)


def rubric_of(provenance: Json) -> Json | None:
    grader = provenance.get("grader") or {}
    return grader if grader.get("type") == "rubric" and "criteria" in grader else None


def _chances(grader: Json, rows: pd.DataFrame) -> list[Chances]:
    logs = (log["probabilities"] for log in rows["grader_log"] if "probabilities" in log)
    return [log.get(name) for log in logs for name in grader["criteria"]]


def _is_same(judge: Json, model: Json) -> bool:
    """By the weights, or by what two servers report, and else by name, with or without the owner's."""
    served = [{one.get("id") for one in side.get("models", ())} - {None} for side in (judge, model)]
    if all(served):
        return served[0] == served[1]
    if judge.get("fingerprint") and model.get("fingerprint"):
        return judge["fingerprint"] == model["fingerprint"]
    ours, theirs = (
        {str(one[key]).rpartition("/")[2].lower() for key in ("name", "served_name", "id") if one.get(key)}
        for one in (judge, model)
    )
    return bool(ours & theirs)
